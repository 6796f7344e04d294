"""Commands that read or write data files."""

from . import bench, cat, convert, index, inspect, preview, verify

__all__ = ["bench", "cat", "convert", "index", "inspect", "preview", "verify"]
