"""The command `shardline demo`, with its data and its model."""

from . import command

__all__ = ["command"]
