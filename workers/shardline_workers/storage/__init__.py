"""Where files are kept: on this machine, or behind a URL."""

from . import decompress, file_types
from .atomic_file import PendingFile
from .base import FileInfo, Forbidden, split_version
from .decompress import REMEDY, Decompressed
from .dispatch import each, storage_of
from .file_types import (
    Content,
    compression_of,
    is_image,
    is_text_or_image,
    stand_in,
    starts_like_shard,
)
from .local import LOCAL, is_unchanged, reading, save, writing
from .paths import Files, PathName, as_patterns, is_folder, is_relative, list_folder, read_bytes
from .shard_file import ShardFile, describe_file

__all__ = [
    "LOCAL",
    "REMEDY",
    "Content",
    "Decompressed",
    "FileInfo",
    "Files",
    "Forbidden",
    "PathName",
    "PendingFile",
    "ShardFile",
    "as_patterns",
    "compression_of",
    "decompress",
    "describe_file",
    "each",
    "file_types",
    "is_folder",
    "is_image",
    "is_relative",
    "is_text_or_image",
    "is_unchanged",
    "list_folder",
    "read_bytes",
    "reading",
    "save",
    "split_version",
    "stand_in",
    "starts_like_shard",
    "storage_of",
    "writing",
]
