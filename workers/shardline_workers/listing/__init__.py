"""Finds the shards that paths, folders and patterns name, and checks that none is missing."""

from . import search
from .diagnostics import PARTIAL, Notice, passed_over, raise_errors, some
from .matching import shards_named
from .search import expand
from .shard_names import MAX_SHARDS, is_companion, is_metadata, member_of, shape
from .shard_sets import check_empty

__all__ = [
    "MAX_SHARDS",
    "PARTIAL",
    "Notice",
    "check_empty",
    "expand",
    "is_companion",
    "is_metadata",
    "member_of",
    "passed_over",
    "raise_errors",
    "search",
    "shape",
    "shards_named",
    "some",
]
