"""Reads and writes the bytes of files, on the local file system or behind a URL.

- `base.py` is the `Storage` interface. `local.py` and `remote/` implement it,
  and `dispatch.py` picks the implementation for a path.
- `cache/` keeps copies of remote bytes on a local disk.
- `open_object.py` reads an open remote shard, for both `remote/` and `cache/`.
- `shard_file.py` reads parts of a shard, and `decompress.py` reads a whole shard, decompressed.
  `snappy.py` has TensorFlow's and Hadoop's framings of that codec.
- `checkpoint_finder.py` finds where inflating can start within a shard, through `system_zlib.py`.
- `file_types.py` recognises a file's format by its first bytes.
- `paths.py` normalises the paths that users give, and `atomic_file.py` writes a file atomically.

Choosing which files to read belongs in `listing/`, and finding records in them in `sources/`.
"""

from . import cache, decompress, file_types, snappy
from .atomic_file import PendingFile
from .base import FileInfo, Forbidden, is_http, split_query, split_version
from .cache import DataCache, listing_hash
from .checkpoint_finder import Checkpoint, CheckpointFinder, span_crc
from .decompress import REMEDY, Decompressed, Entry, compressor, inflate_into
from .dispatch import is_folder, list_folder, map_concurrently, read_bytes, storage_of
from .file_types import (
    Content,
    compression_of,
    download_placeholder,
    is_image,
    is_text_or_image,
    starts_like_shard,
)
from .local import LOCAL, copied_part, is_unchanged, reading, save, writing
from .paths import Files, PathName, as_patterns, is_relative
from .shard_file import ShardFile, describe_file

__all__ = [
    "LOCAL",
    "REMEDY",
    "Checkpoint",
    "CheckpointFinder",
    "Content",
    "DataCache",
    "Decompressed",
    "Entry",
    "FileInfo",
    "Files",
    "Forbidden",
    "PathName",
    "PendingFile",
    "ShardFile",
    "as_patterns",
    "cache",
    "compression_of",
    "compressor",
    "copied_part",
    "decompress",
    "describe_file",
    "download_placeholder",
    "file_types",
    "inflate_into",
    "is_folder",
    "is_http",
    "is_image",
    "is_relative",
    "is_text_or_image",
    "is_unchanged",
    "list_folder",
    "listing_hash",
    "map_concurrently",
    "read_bytes",
    "reading",
    "save",
    "snappy",
    "span_crc",
    "split_query",
    "split_version",
    "starts_like_shard",
    "storage_of",
    "writing",
]
