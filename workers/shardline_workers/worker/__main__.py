"""The entry point of a worker process, which the supervisor starts."""

from .main_loop import main

if __name__ == "__main__":
    main()
