"""The types of users' `files` arguments, and their conversion to strings. Nothing is read here."""

import os
from collections.abc import Iterable
from typing import TypeAlias

from shardline_loader.errors import printable
from shardline_loader.shards import is_url

PathName: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathName | Iterable[PathName]


def as_patterns(files: Files) -> tuple[str, ...]:
    """Convert one or several paths, folders, patterns or URLs to a tuple of strings."""
    names = [files] if isinstance(files, str | bytes | os.PathLike) else files
    try:
        decoded = [os.fsdecode(name).removeprefix("file://") for name in names]
    except TypeError as error:
        raise TypeError(
            f"files are a path, a pattern or a list of them, not {printable(repr(files)):.200}"
        ) from error
    # A set's order differs from process to process.
    return tuple(sorted(decoded) if isinstance(names, set | frozenset) else decoded)


def is_relative(pattern: str) -> bool:
    """Whether the path or pattern depends on the working directory."""
    return not (is_url(pattern) or os.path.isabs(os.path.expanduser(pattern)))
