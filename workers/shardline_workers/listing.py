"""Which files a path, a folder or a pattern names, in any storage."""

import fnmatch
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

from shardline_loader.errors import Error, NoFiles, Refused, printable
from shardline_loader.manifest import is_url

from .magic import starts_like_shard
from .storage import storage_of

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHARD_SUFFIX = re.compile(r"-[0-9]{5,}-of-([0-9]{5,})")
_WILDCARD = re.compile(r"[*?[]")
_SPLIT = re.compile(
    r"(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id|idation)?|eval|dev)(?![a-z])", re.IGNORECASE
)

# What tools leave beside shards. Checksums and indexes come one to a shard, so are never opened.
_COMPANION = re.compile(r"\.(crc|crc32c?|idx|index|md5|sha1|sha256|sha512)$", re.IGNORECASE)
_NOTE = re.compile(
    r"^[._]|^(readme|licen[sc]e|notice|(md5|sha1|sha256|sha512)sums|thumbs\.db)$|_\$folder\$$"
    r"|\.(csv|done|json|lock|log|md|pb|pbtxt|rst|spec|success|tsv|txt|yaml|yml)$",
    re.IGNORECASE,
)
_THREADS = 32
_LISTED = 8  # names in a message
_PROBED_FILES, _PROBED_DEPTH = 3, 3

_log = logging.getLogger("shardline")


def each(function: Callable[[Item], Result], items: Iterable[Item], remote: bool) -> list[Result]:
    """The results in order. Requests to remote storage overlap, since they mostly wait."""
    if not remote:
        return list(map(function, items))
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def expand(names: Iterable[str]) -> list[str]:
    """Absolute paths or URLs, sorted, each once. Every name must give at least one."""
    names = [os.path.expanduser(name) for name in names]
    found = each(_matches, names, any(map(is_url, names)))
    if not found:
        raise NoFiles("the list of files is empty. Give at least one path, folder or pattern.")
    return sorted({_absolute(path) for paths in found for path in paths})


def _absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def _matches(name: str) -> list[str]:
    kind = storage_of(name).kind(name)
    if kind == "file":
        return [name]
    paths = (_in_folder(name) if kind else _glob(name)) or _shard_set(name)
    if not paths:
        raise NoFiles(f"no shard matches '{printable(name)}': {_hint(name)}")
    return paths


def _entries(folder: str) -> dict[str, bool]:
    return storage_of(folder).entries(folder or os.curdir)


def _visible(folder: str) -> tuple[list[str], list[str]]:
    """The paths of its files and of its folders."""
    found: tuple[list[str], list[str]] = [], []
    for name, is_folder in sorted(_entries(folder).items()):
        if not name.startswith("."):
            found[is_folder].append(os.path.join(folder, name))
    return found


def _in_folder(folder: str) -> list[str]:
    """Its shards. It is refused if they are of several splits, or if a subfolder has some too."""
    paths, folders = _visible(folder)
    paths = _without_sidecars(paths)
    splits = {"*".join(_SPLIT.findall(os.path.basename(path))) for path in paths}
    choices = [f"*{split}*" for split in sorted(splits - {""})]
    folders = [path for path in folders if not _is_sidecar(path)]
    held = each(_holds_shards, folders, is_url(folder))
    inner = [os.path.basename(path) + "/" for path, has in zip(folders, held, strict=True) if has]
    if len(choices) < 2 and not inner:
        _warn_of_partial_sets(paths)
        return paths
    if len(choices) < 2:
        choices = ["*"] if paths else []
    options = [os.path.join(folder, choice) for choice in choices + inner]
    what = "several splits" if len(options) > 1 else "its shards in a subfolder"
    if choices == ["*"]:
        what, choices = "shards of its own, and more in subfolders", []
    raise Refused(
        printable(
            f"{folder} holds {what}: {_some(choices + inner)}. Name one, as '{options[0]}', "
            f"or take everything with '{os.path.join(folder, '**')}'."
        )
    )


def _warn_of_partial_sets(paths: list[str]) -> None:
    """It is no error, since each host may hold a part on purpose."""
    sets = Counter(
        (path[: suffix.start()], int(suffix[1]))
        for path in paths
        if (suffix := _SHARD_SUFFIX.search(path, path.rfind("/") + 1))
    )
    for (prefix, size), count in sets.items():
        if count < size:
            _log.warning(
                "the folder has only %d of the %d shards of a set. Copy the rest, or take what "
                "there is with the pattern '%s-*'.",
                count,
                size,
                printable(prefix),
            )


def is_split_name(name: str) -> bool:
    return bool(_SPLIT.fullmatch(name))


def _holds_shards(folder: str, depth: int = _PROBED_DEPTH) -> bool:
    try:
        paths, folders = _visible(folder)
    except Error:  # such as lost+found
        return False
    probed = islice((path for path in paths if not _is_sidecar(path)), _PROBED_FILES)
    deeper = (_holds_shards(inner, depth - 1) for inner in folders[:_PROBED_FILES] if depth > 1)
    return any(map(_might_be_shard, probed)) or any(deeper)


def _might_be_shard(path: str) -> bool:
    try:
        return starts_like_shard(storage_of(path).glance(path).head)
    except Error:
        return False


def _glob(pattern: str) -> list[str]:
    """Sidecars are left out, unless the pattern itself spells such a name."""
    parts = pattern.split("/")
    fixed = 3 if is_url(pattern) else 0
    root = "/".join(parts[:fixed]) or "/" * pattern.startswith("/")
    paths = list(_walk(root, parts[fixed:])) if _WILDCARD.search(pattern) and parts[fixed:] else []
    return paths if _is_sidecar(pattern) else _without_sidecars(paths)


def _walk(folder: str, parts: list[str]) -> Iterator[str]:
    part, *rest = parts
    if rest and not _WILDCARD.search(part):
        yield from _walk(os.path.join(folder, part), rest)
        return
    entries = _entries(folder)
    if part == "**":
        yield from _walk(folder, rest or ["*"])
        names, rest = _matching(entries, "*"), parts
    else:
        names = _matching(entries, part)
    paths = [os.path.join(folder, name) for name in names if entries[name] == bool(rest)]
    if not rest:
        yield from paths
        return
    for found in each(partial(_walked, rest), paths, is_url(folder)):
        yield from found


def _walked(parts: list[str], folder: str) -> list[str]:
    return list(_walk(folder, parts))


def _matching(entries: dict[str, bool], part: str) -> list[str]:
    """Brackets are taken literally where some name has them, and else as a set of characters."""
    names = [name for name in entries if part.startswith(".") or not name.startswith(".")]
    return fnmatch.filter(names, part.replace("[", "[[]")) or fnmatch.filter(names, part)


def _is_sidecar(path: str) -> bool:
    name = os.path.basename(path)
    return bool(_COMPANION.search(name) or _NOTE.search(name))


def _without_sidecars(paths: list[str]) -> list[str]:
    sidecars = set(filter(_is_sidecar, paths))
    notes = sorted(path for path in sidecars if not _COMPANION.search(path))
    likely = each(_might_be_shard, notes, any(map(is_url, notes)))
    if doubtful := [path for path, shard in zip(notes, likely, strict=True) if shard]:
        _log.warning(
            "passing over what is named like metadata, but may hold records: %s. "
            "To read such a file, give its path.",
            printable(_some(doubtful)),
        )
    return [path for path in paths if path not in sidecars]


def shards_named(prefix: str) -> dict[str, int]:
    """Each file `prefix-NNNNN-of-NNNNN`, with the size of the set that it belongs to."""
    folder, stem = os.path.split(prefix)
    if folder.endswith(":") and is_url(prefix):  # a bucket
        return {}
    return {
        os.path.join(folder, name): int(suffix[1])
        for name in _entries(folder)
        if name.startswith(stem) and (suffix := _SHARD_SUFFIX.fullmatch(name, len(stem)))
    }


def _shard_set(name: str) -> list[str]:
    """The shards that a Writer with this path makes."""
    found = shards_named(name)
    if found and set(found.values()) != {len(found)}:
        raise NoFiles(
            f"'{printable(name)}-NNNNN-of-NNNNN' is not one whole set of shards: it has "
            f"{printable(_some(sorted(map(os.path.basename, found))))}. Restore the set, or take "
            f"what there is with the pattern '{printable(name)}-*'."
        )
    return list(found)


def _hint(name: str) -> str:
    """What there is in the nearest folder that exists."""
    folder, storage = _absolute(name), storage_of(name)
    while storage.kind(folder) != "folder":
        if is_url(folder) and folder.count("/") == 2:
            return printable(f"{folder} does not exist, or can't be listed. Check the URL.")
        folder = folder.rpartition("/")[0] or "/"
    listed = _some(sorted(storage.entries(folder))) or "nothing"
    meant = "" if name == _absolute(name) else f"it stands for '{_absolute(name)}', and "
    return printable(f"{meant}{folder} holds {listed}. Check the path and the pattern.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (", ..." if len(names) > _LISTED else "")
