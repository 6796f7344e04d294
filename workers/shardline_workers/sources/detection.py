"""Picks the source for files of unknown format, as `sl.inspect` and the commands are given."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from shardline_loader.errors import Error

from ..listing import DEEPEST, search, some_files
from ..storage import Decompressed, file_types, is_folder, storage_of
from .examples import Examples
from .file_source import ShardFiles
from .parquet import Parquet
from .tar import Tars
from .tfrecord import framing

_EXAMINED = 16


def source_of(patterns: tuple[str, ...], split: str | None, partial: bool) -> ShardFiles:
    """The source for the first format that the files show. Examples, if none does."""
    with suppress(Error):  # the source will meet it too
        for path, head in islice(_files(patterns[0]), _EXAMINED) if patterns and not split else ():
            match _format(path, head):
                case "Parquet":
                    return Parquet(patterns, partial=partial)
                case "tar":
                    return Tars(patterns, partial=partial)
                case "TFRecord" | "ArrayRecord":
                    break
    return Examples(patterns, split, partial=partial)


def _files(name: str) -> Iterator[tuple[str, bytes]]:
    """The files that a name stands for, or some in and below its folder, with their first bytes."""
    if is_folder(folder := os.path.expanduser(name)):
        return ((path, file_info.head) for path, file_info in some_files(folder, DEEPEST))
    paths = search.find([name], file_types.any_content).paths
    return ((path, storage_of(path).file_info(path).head) for path in paths)


def _format(path: str, head: bytes) -> file_types.Format | None:
    if (found := file_types.format_of(head)) or file_types.compression_of(head) == "none":
        return found
    # Some codecs give nothing until they have had far more than the head.
    return file_types.format_of(
        bytes(next(filter(None, Decompressed(framing.identify(path))), b""))
    )
