"""The command `shardline loadtest`. The test itself is in `shardline._loadtest`."""

from . import command

__all__ = ["command"]
