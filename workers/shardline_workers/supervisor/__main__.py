"""The entry point of a local service's supervisor, which a Loader starts."""

import sys

from .monitor import main

if __name__ == "__main__":
    main(*sys.argv[1:])
