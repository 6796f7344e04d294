"""`shardline demo`: `command` runs it, `_digits` makes its data, and `_classifier` is its model."""

from . import command

__all__ = ["command"]
