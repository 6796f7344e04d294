"""What sources need of files, whether they are given as paths or as URLs."""

import os
from collections.abc import Iterable
from typing import TypeAlias

from shardline_loader.errors import NoFiles, printable
from shardline_loader.shards import is_url

from .dispatch import storage_of

PathName: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathName | Iterable[PathName]


def as_patterns(files: Files) -> tuple[str, ...]:
    names = [files] if isinstance(files, str | bytes | os.PathLike) else files
    if not isinstance(names, Iterable):
        raise TypeError(f"files are a path, a pattern or a list of them, not {files!r}")
    decoded = [os.fsdecode(name).removeprefix("file://") for name in names]
    # A set's order differs from process to process.
    return tuple(sorted(decoded) if isinstance(names, set | frozenset) else decoded)


def read_bytes(path: str) -> bytes:
    """A whole file. Raises NoFiles if there is none."""
    return storage_of(path).read_bytes(path)


def list_folder(folder: str) -> list[str]:
    """The full paths of a folder's files and folders, sorted."""
    names = storage_of(folder).entries(folder)
    if not names and not is_folder(folder):
        raise NoFiles(f"there is no folder '{printable(folder)}'. Check the path.")
    return sorted(os.path.join(folder, name) for name in names)


def is_folder(path: str) -> bool:
    return storage_of(path).kind(path) == "folder"


def is_relative(pattern: str) -> bool:
    """Whether what it names depends on the working folder."""
    return not (is_url(pattern) or os.path.isabs(os.path.expanduser(pattern)))
