"""Writes TFRecord shards.

`writer.py` has `Writer` and encodes dicts as Examples. `path_lock.py` coordinates the Writers that
share a path, such as the ranks of a distributed job.
"""

from .writer import Writer, to_example

__all__ = ["Writer", "to_example"]
