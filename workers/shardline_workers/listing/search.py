"""Which shards a list of paths, folders and patterns names, in any storage, and in what order."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeAlias

from shardline_loader.errors import Error, NoFiles, Refused, printable
from shardline_loader.shards import is_url

from ..storage import Content, FileInfo, each, file_types, storage_of
from . import copies, matching, shard_names
from .diagnostics import Notice, raise_errors, some
from .non_shards import Family, without_strays
from .shard_names import is_companion, is_metadata, mark_of
from .shard_sets import FolderMatch, check_sets

# What a file holds, for the reader of one format.
Sniffer: TypeAlias = Callable[[FileInfo], Content]

_SPLIT = re.compile(
    r"(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id|idate|idation)?|eval(?:uation)?|dev"
    r"|holdout)(?![a-z])",
    re.IGNORECASE,
)
_PROBED_FILES, _PROBED_DEPTH = 3, 3
_INDEXES = "_shardline"  # the folder of stored indexes, which is not worth a listing


@dataclass
class Found:
    """`paths` are absolute, in the dataset's order. `listed` are those that were given as such."""

    paths: list[str]
    listed: set[str] = field(default_factory=set)
    notices: list[Notice] = field(default_factory=list)


def expand(names: Iterable[str], sniff: Sniffer = file_types.any_content) -> list[str]:
    """The paths that `find` gives. It raises if a shard is missing or in doubt."""
    found = find(names, sniff)
    raise_errors(found.notices, partial=False)
    return found.paths


def find(names: Iterable[str], sniff: Sniffer, only: re.Pattern[str] | None = None) -> Found:
    """Each name's matches sorted, in the order of the names, and each file at its first place.

    Every name must match something. With `only`, a folder gives its files whose names have that.
    """
    names = [os.path.expanduser(name) for name in names]
    if not names:
        raise NoFiles("the list of files is empty. Give at least one path, folder or pattern.")
    name, times = Counter(_absolute(name).rstrip("/") for name in names).most_common(1)[0]
    if times > 1:
        raise Refused(
            f"the list of files has '{printable(name)}' {times:,} times, but each file is read "
            "once. Remove the repeats. To draw from some files more often, use sl.Mix."
        )
    searches = each(partial(_Search, sniff, only), names, any(map(is_url, names)))
    _merge_links(searches)
    paths = list(dict.fromkeys(path for search in searches for path in search.paths))
    notices = [notice for search in searches for notice in sorted(search.notices)]
    notices += check_sets([each for search in searches for each in search.selections], paths)
    listed = {search.paths[0] for search in searches if not search.selections}
    return Found(paths, listed, list(dict.fromkeys(notices)))


def _absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


class _Search:
    """The shards that one name gives. A file's own path is taken as it is."""

    def __init__(self, sniff: Sniffer, only: re.Pattern[str] | None, name: str) -> None:
        self._sniff = sniff
        self.notices: list[Notice] = []
        self.selections: list[FolderMatch] = []
        if (kind := storage_of(name).kind(name)) == "file":
            self.paths = [_absolute(name)]
            return
        if kind and only:
            visible = matching.matcher(entries := matching.entries_of(name), "*")
            words = matching.files_in(name, entries, lambda n: visible(n) and only.search(n))
            found = self._shards([words])
        else:
            found = self._in_folders([name]) if kind else self._in_pattern(name)
        self.selections = found or self._shards([matching.set_named(name)], name)
        if not self.selections:
            raise_errors(self.notices, partial=False)
            said = [_hint(name), *map(str, self.notices)]
            raise NoFiles(f"no shard matches '{printable(name)}': {' '.join(said)}")
        self.selections, notices = copies.without_copied_folders(self.selections)
        self.notices += notices
        self.paths = sorted(_paths(self.selections))

    def _in_folders(self, folders: list[str]) -> list[FolderMatch]:
        """A folder is refused if its shards are of several splits, or if a subfolder has some."""
        listings = each(matching.entries_of, folders, any(map(is_url, folders)))
        entries = dict(zip(folders, listings, strict=True))
        found = self._shards(
            [matching.files_in(f, e, matching.matcher(e, "*")) for f, e in entries.items()]
        )
        names = {selection.folder: selection.names for selection in found}
        for folder in folders:
            inner = matching.folders_in(folder, entries[folder], "*", self.notices)
            _refuse_mixture(folder, names.get(_absolute(folder), []), _holding_shards(inner))
        return found

    def _in_pattern(self, pattern: str) -> list[FolderMatch]:
        """The shards that it matches, or else those in the folders that it matches."""
        if not matching.WILDCARD.search(pattern):
            return []
        files_too, last = not pattern.endswith("/"), os.path.basename(pattern.rstrip("/"))
        walked, part = matching.walk(pattern.rstrip("/"), self.notices), last.replace("**", "*")
        found = []
        if files_too or last == "**":
            matched = [
                matching.files_in(f, e, matching.matcher(e, part)) for f, e in walked.items()
            ]
            found = self._shards(matched, part)
        if last == "**" or (found and part == "*"):  # `data/*` is how to leave out subfolders
            return found
        folders = [
            inner
            for folder, entries in walked.items()
            for inner in matching.folders_in(folder, entries, part, self.notices)
        ]
        if not found:
            return self._in_folders(folders)
        if "**" not in pattern and (held := _holding_shards(folders)):
            raise Refused(
                printable(
                    f"'{pattern}' matches shards, and also folders of shards: {some(held)}. "
                    f"Narrow it to the files, or take the folders alone with '{pattern}/'."
                )
            )
        return found

    def _shards(self, matched: list[FolderMatch], part: str = "") -> list[FolderMatch]:
        """Leaves out strays and copies, unless `part` asks for such names, as `*.pb` does."""
        matched = [each._replace(folder=_absolute(each.folder)) for each in matched if each.names]
        as_they_are = mark_of(part.replace("*", ""))
        marks = {m.folder: {} if as_they_are else shard_names.marks_among(m.names) for m in matched}
        leftovers = {
            folder: {name: mark for name, mark in marked.items() if copies.is_leftover(*mark)}
            for folder, marked in marks.items()
        }
        paths = _paths(
            m._replace(names=[n for n in m.names if n not in leftovers[m.folder]]) for m in matched
        )
        if not (is_metadata(part) or is_companion(part)):
            paths, notices = without_strays(paths, self._probe)
            self.notices += notices
        kept = defaultdict(list)
        for folder, _, name in (path.rpartition("/") for path in paths):
            kept[folder].append(name)
        family, found = Family(paths if any(leftovers.values()) else ()), []
        for selection in matched:
            folder, entries = selection.folder, selection.entries
            names, notices = copies.without_copies(folder, kept[folder.rstrip("/")], marks[folder])
            notices += copies.check_leftovers(
                folder, entries, leftovers[folder], family, self._probe
            )
            self.notices += notices
            found += [selection._replace(names=names)] if names else []
        return found

    def _probe(self, paths: list[str]) -> dict[str, Content]:
        contents = each(partial(_content, self._sniff), paths, any(map(is_url, paths)))
        return dict(zip(paths, contents, strict=True))


def _paths(selections: Iterable[FolderMatch]) -> list[str]:
    folders = ((each.folder.rstrip("/"), each.names) for each in selections)
    return [f"{folder}/{name}" for folder, names in folders for name in names]


def _content(sniff: Sniffer, path: str) -> Content:
    try:
        return sniff(storage_of(path).file_info(path))
    except Error:  # if it is kept, reading it raises this again
        return "damaged"


def _merge_links(searches: list[_Search]) -> None:
    """Gives a folder that is reached by several paths one of them, without links if possible."""
    folders = [s.folder for search in searches for s in search.selections if not is_url(s.folder)]
    if len({os.stat(folder).st_ino for folder in folders}) == len(set(folders)):
        return
    real = {folder: os.path.realpath(folder) for folder in folders}
    chosen: dict[str, str] = {}
    for folder in sorted(real, key=lambda folder: real[folder] != folder):
        chosen.setdefault(real[folder], folder)
    merged = {folder: chosen[target] for folder, target in real.items()}
    for search in searches:
        if search.selections:
            search.selections = [
                s._replace(folder=merged.get(s.folder, s.folder)) for s in search.selections
            ]
            search.paths = sorted(_paths(search.selections))


def _refuse_mixture(folder: str, names: list[str], inner: list[str]) -> None:
    splits = {"*".join(_SPLIT.findall(name)) for name in names}
    choices = [f"*{split}*" for split in sorted(splits - {""})]
    if len(choices) < 2 and not inner:
        return
    if len(choices) < 2:
        choices = ["*"] if names else []
    options = [os.path.join(folder, choice) for choice in choices + inner]
    what = "several splits" if len(options) > 1 else "its shards in a subfolder"
    if choices == ["*"]:
        what, choices = "shards of its own, and more in subfolders", []
    raise Refused(
        printable(
            f"{folder} holds {what}: {some(choices + inner)}. Name one, as '{options[0]}', "
            f"or take everything with '{os.path.join(folder, '**')}'."
        )
    )


def _holding_shards(folders: list[str]) -> list[str]:
    """The names of those that hold shards."""
    folders = [path for path in folders if os.path.basename(path) != _INDEXES]
    held = each(partial(_holds, _is_shard), folders, any(map(is_url, folders)))
    return [os.path.basename(path) + "/" for path, has in zip(folders, held, strict=True) if has]


def _is_shard(path: str, head: bytes) -> bool:
    name = os.path.basename(path)
    named = shard_names.has_tfrecord_extension(name) or shard_names.member_of(name)
    return file_types.starts_like_shard(head) or bool(named and file_types.stand_in(head))


def _holds(test: Callable[[str, bytes], bool], folder: str, depth: int = _PROBED_DEPTH) -> bool:
    """Whether the path and the start of one of its first files pass the test."""

    def passes(path: str) -> bool:
        try:
            return test(path, storage_of(path).file_info(path).head)
        except Error:
            return False

    try:
        entries = matching.entries_of(folder)
    except Error:  # such as lost+found
        return False
    names = matching.files_in(folder, entries, matching.matcher(entries, "*")).names
    paths = (os.path.join(folder, n) for n in names if not (is_metadata(n) or is_companion(n)))
    folders = matching.folders_in(folder, entries, "*", [])[:_PROBED_FILES] if depth > 1 else []
    deeper = (_holds(test, inner, depth - 1) for inner in folders)
    return any(map(passes, islice(paths, _PROBED_FILES))) or any(deeper)


def _hint(name: str) -> str:
    """What there is in the nearest folder that exists."""
    folder = _absolute(name)
    while storage_of(folder).kind(folder) != "folder":
        if is_url(folder) and folder.count("/") == 2:
            return printable(f"{folder} does not exist, or can't be listed. Check the URL.")
        folder = folder.rpartition("/")[0] or "/"
    listed = some(sorted(matching.entries_of(folder))) or "nothing"
    meant = "" if name == _absolute(name) else f"it stands for '{_absolute(name)}', and "
    remedy = "Check the path and the pattern."
    if folder == _absolute(name) and _holds(lambda _, head: file_types.is_image(head), folder):
        remedy = file_types.FROM_IMAGES
    return printable(f"{meant}{folder} holds {listed}. {remedy}")
