"""Looks at a few of a folder's files, to tell what it holds without listing all of it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from shardline_loader.errors import Error

from ..storage import FileInfo, storage_of
from . import matching
from .shard_names import is_companion, is_metadata

DEEPEST = 6  # enough for partition folders
_FILES, _DEPTH = 3, 3


def some_files(folder: str, depth: int = _DEPTH) -> Iterator[tuple[str, FileInfo]]:
    """The first few readable files in the folder, and then in its first few subfolders."""
    try:
        entries = matching.entries_of(folder)
    except Error:  # such as lost+found
        return
    names = matching.files_in(folder, entries, matching.matcher(entries, "*")).names
    paths = (os.path.join(folder, n) for n in names if not (is_metadata(n) or is_companion(n)))
    for path in islice(paths, _FILES):
        with suppress(Error):
            yield path, storage_of(path).file_info(path)
    for inner in matching.folders_in(folder, entries, "*", [])[:_FILES] if depth > 1 else []:
        yield from some_files(inner, depth - 1)
