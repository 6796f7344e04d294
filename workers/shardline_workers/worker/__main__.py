"""Runs the process."""

from .main_loop import main

if __name__ == "__main__":
    main()
