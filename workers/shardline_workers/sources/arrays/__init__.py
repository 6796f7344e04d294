"""`Dataset.from_arrays`: arrays in memory or in memory maps."""

from .source import Arrays

__all__ = ["Arrays"]
