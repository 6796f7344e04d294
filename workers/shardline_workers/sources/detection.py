"""Picks the source for files of unknown format, as `sl.inspect` and the commands are given."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from shardline_loader.errors import Error

from ..listing import DEEPEST, search, some_files
from ..storage import file_types, is_folder, storage_of
from .examples import Examples
from .file_source import ShardFiles
from .parquet import Parquet

_EXAMINED = 16


def source_of(patterns: tuple[str, ...], split: str | None, partial: bool) -> ShardFiles:
    """The source for the first format that the files show. Examples, if none does."""
    with suppress(Error):  # the source will meet it too
        for head in islice(_heads(patterns[0]), _EXAMINED) if patterns and split is None else ():
            match file_types.format_of(head):
                case "Parquet":
                    return Parquet(patterns, partial=partial)
                case "TFRecord" | "ArrayRecord":
                    break
    return Examples(patterns, split, partial=partial)


def _heads(name: str) -> Iterator[bytes]:
    """The first bytes of the files that a name stands for, or of some in and below its folder."""
    if is_folder(folder := os.path.expanduser(name)):
        return (file_info.head for _, file_info in some_files(folder, DEEPEST))
    paths = search.find([name], file_types.any_content).paths
    return (storage_of(path).file_info(path).head for path in paths)
