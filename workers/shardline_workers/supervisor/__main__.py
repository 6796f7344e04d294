"""Runs the process."""

import sys

from .monitor import main

if __name__ == "__main__":
    main(*sys.argv[1:])
