"""Describes a dataset's shards (files), without reading them.

manifest.py has the list of shards, and picks the size of their ranges. ranges.py cuts shards into
ranges: runs of consecutive records, which are the unit of shuffling and of reading.
"""

from .manifest import Access, Compression, Manifest, Shard, is_url
from .ranges import RANGE, Cut, Cutter, RangeTable

__all__ = [
    "RANGE",
    "Access",
    "Compression",
    "Cut",
    "Cutter",
    "Manifest",
    "RangeTable",
    "Shard",
    "is_url",
]
