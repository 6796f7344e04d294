"""The command `shardline loadtest`: many real clients on one service, timed and checked."""

from . import command

__all__ = ["command"]
