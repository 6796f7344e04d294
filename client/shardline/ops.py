"""Built-in transforms. Each takes a column's name, then keywords."""

from shardline_workers.ops.values import Cast, Scale

__all__ = ["Cast", "Scale"]
