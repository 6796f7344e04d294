"""The entry point of a local service's broker, which the supervisor starts."""

import sys

from .server import main

if __name__ == "__main__":
    main(*sys.argv[1:])
