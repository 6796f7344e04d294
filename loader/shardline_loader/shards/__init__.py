"""A dataset's list of shards, and the ranges of records that they are cut into."""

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
