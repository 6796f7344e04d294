"""Describes a dataset's shards (files), without reading them.

manifest.py has the list of shards, and picks the size of their ranges. ranges.py cuts shards into
ranges: runs of consecutive records, which are the unit of shuffling and of reading. narrowing.py
applies slices and random splits to a manifest, and subset.py says which records those keep.
"""

from .manifest import (
    Access,
    Compression,
    Manifest,
    Part,
    Shard,
    Term,
    is_costly,
    is_url,
    must_stream,
    require_cheap_count,
)
from .narrowing import Choice, RandomPart, describe, kept_in, narrowed
from .ranges import CHECKPOINT_CUT, RANGE, WIDE_CUT, Cut, Cutter, RangeTable
from .subset import kept_among, kept_before

__all__ = [
    "CHECKPOINT_CUT",
    "RANGE",
    "WIDE_CUT",
    "Access",
    "Choice",
    "Compression",
    "Cut",
    "Cutter",
    "Manifest",
    "Part",
    "RandomPart",
    "RangeTable",
    "Shard",
    "Term",
    "describe",
    "is_costly",
    "is_url",
    "kept_among",
    "kept_before",
    "kept_in",
    "must_stream",
    "narrowed",
    "require_cheap_count",
]
