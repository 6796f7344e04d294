"""Finds the shard files that paths, folders and patterns name, and checks that none is missing.

A *set* is the shards of one name and count, such as `train-00000-of-00004` and its three siblings.

- `search.py` is the entry point. It expands names with `matching.py`, then drops files that are
  not shards (`non_shards.py`), and copies and unfinished downloads (`copies.py`).
- `shard_sets.py` checks that each set is complete.
- `shard_names.py` parses file names for the other modules.
- `peeking.py` looks at a few of a folder's files.
- `diagnostics.py` holds the errors and notes that listing reports.
"""

from . import search
from .diagnostics import PARTIAL_HINT, Diagnostic, join_first, raise_errors, skipped_note
from .matching import shards_named
from .peeking import DEEPEST, some_files
from .search import expand
from .shard_names import MAX_SHARDS, is_companion, is_metadata, name_pattern, parse_shard_name
from .shard_sets import check_empty

__all__ = [
    "DEEPEST",
    "MAX_SHARDS",
    "PARTIAL_HINT",
    "Diagnostic",
    "check_empty",
    "expand",
    "is_companion",
    "is_metadata",
    "join_first",
    "name_pattern",
    "parse_shard_name",
    "raise_errors",
    "search",
    "shards_named",
    "skipped_note",
    "some_files",
]
