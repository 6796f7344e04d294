"""Turns the user's paths, folders and patterns into an ordered list of shard files.

`find` is the entry point. It runs one `_Search` for each name, which matches files and drops those
that are not shards or are copies. Then it checks that every `-of-N` set is complete.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import TypeAlias

from shardline_loader.credentials import is_signed
from shardline_loader.errors import Error, NoFiles, Refused, printable
from shardline_loader.shards import is_url

from ..storage import (
    Content,
    FileInfo,
    Forbidden,
    file_types,
    is_http,
    map_concurrently,
    storage_of,
)
from . import copies, matching, shard_names
from .diagnostics import Diagnostic, join_first, raise_errors
from .non_shards import KnownShards, only_shards
from .peeking import DEEPEST, some_files
from .shard_names import is_companion, is_metadata, mark_of
from .shard_sets import FolderMatch, check_sets

# Classifies a file by its first bytes, for the reader of one format.
Classifier: TypeAlias = Callable[[FileInfo], Content]

_SPLIT = re.compile(
    r"(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id|idate|idation)?|eval(?:uation)?|dev"
    r"|holdout)(?![a-z])",
    re.IGNORECASE,
)
_INDEXES = "_shardline"  # the folder of stored indexes, which never holds shards


@dataclass
class SearchResult:
    """The shards that `find` found, and its errors and notes."""

    paths: list[str]
    explicit: set[str] = field(default_factory=set)  # the paths that the user named one by one
    diagnostics: list[Diagnostic] = field(default_factory=list)


def expand(names: Iterable[str], classify: Classifier = file_types.any_content) -> list[str]:
    """The paths that `find` returns. Raises if a shard is missing or a file is ambiguous."""
    found = find(names, classify)
    raise_errors(found.diagnostics, partial=False)
    return found.paths


def find(
    names: Iterable[str],
    classify: Classifier,
    only: re.Pattern[str] | None = None,
    partitioned: bool = False,
) -> SearchResult:
    """Find the shards for each of the `names`, which are paths, folders, patterns or URLs.

    The result has absolute paths, in the order of the names, with each name's matches sorted. A
    file that matches twice keeps its first position. Every name must match something. If `only` is
    given, a folder contributes only the files whose names contain that regular expression. If
    `partitioned`, folders' names are part of the data, so no folder is taken for another's copy.
    """
    search = partial(_Search, classify, only, partitioned)
    names = [own for name in names for own in _without_braces(search, os.path.expanduser(name))]
    if not names:
        raise NoFiles("the list of files is empty. Give at least one path, folder or pattern.")
    name, times = Counter(_absolute(name).rstrip("/") for name in names).most_common(1)[0]
    if times > 1:
        raise Refused(
            f"the list of files has '{printable(name)}' {times:,} times, but each file is read "
            "once. Remove the repeats. To draw from some files more often, use sl.Mix."
        )
    searches = map_concurrently(search, names, any(map(is_url, names)))
    _merge_links(searches)
    paths = list(dict.fromkeys(path for search in searches for path in search.paths))
    diagnostics = [diagnostic for search in searches for diagnostic in sorted(search.diagnostics)]
    diagnostics += check_sets([match for search in searches for match in search.matches], paths)
    explicit = {search.paths[0] for search in searches if not search.matches}
    return SearchResult(paths, explicit, list(dict.fromkeys(diagnostics)))


def _without_braces(search: Callable[[str], object], name: str) -> list[str]:
    """The names that this one's braces stand for, unless it matches files as it is."""
    if (names := matching.expand_braces(name)) != [name]:
        with suppress(NoFiles, Forbidden):
            search(name)
            return [name]
    return names


def _absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


class _Search:
    """Finds the shards for one name. The path of an existing file is accepted without checks."""

    def __init__(
        self, classify: Classifier, only: re.Pattern[str] | None, partitioned: bool, name: str
    ) -> None:
        self._classify = classify
        self.diagnostics: list[Diagnostic] = []
        self.matches: list[FolderMatch] = []
        if (kind := storage_of(name).kind(name)) == "file":
            self.paths = [_absolute(name)]
            return
        if not kind and is_http(name):
            _require_listing(name)
        if kind and only:
            visible = matching.matcher(entries := matching.entries_of(name), "*")
            words = matching.files_in(name, entries, lambda n: visible(n) and only.search(n))
            found = self._shards([words])
        else:
            found = self._in_folders([name]) if kind else self._in_pattern(name)
        self.matches = found or self._shards([matching.set_named(name)], name)
        if not self.matches:
            raise_errors(self.diagnostics, partial=False)
            said = [_hint(name), *map(str, self.diagnostics)]
            raise NoFiles(f"no shard matches '{printable(name)}': {' '.join(said)}")
        if not (partitioned and all("=" in os.path.basename(m.folder) for m in self.matches)):
            self.matches, diagnostics = copies.without_copied_folders(self.matches)
            self.diagnostics += diagnostics
        self.paths = sorted(_paths(self.matches))

    def _in_folders(self, folders: list[str]) -> list[FolderMatch]:
        """The shards in these folders. Raises if one mixes splits, or has shards in a subfolder."""
        listings = map_concurrently(matching.entries_of, folders, any(map(is_url, folders)))
        entries = dict(zip(folders, listings, strict=True))
        found = self._shards(
            [matching.files_in(f, e, matching.matcher(e, "*")) for f, e in entries.items()]
        )
        names = {match.folder: match.names for match in found}
        for folder in folders:
            inner = matching.folders_in(folder, entries[folder], "*", self.diagnostics)
            held = self._holding_shards(inner)
            _refuse_mixed_folder(folder, names.get(_absolute(folder), []), held)
        return found

    def _in_pattern(self, pattern: str) -> list[FolderMatch]:
        """The shards that the pattern matches, or else those in the folders that it matches."""
        if not matching.WILDCARD.search(pattern):
            return []
        files_too, last = not pattern.endswith("/"), os.path.basename(pattern.rstrip("/"))
        walked, part = matching.walk(pattern.rstrip("/"), self.diagnostics), last.replace("**", "*")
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
            for inner in matching.folders_in(folder, entries, part, self.diagnostics)
        ]
        if not found:
            return self._in_folders(folders)
        if "**" not in pattern and (held := self._holding_shards(folders)):
            raise Refused(
                printable(
                    f"'{pattern}' matches shards, and also folders of shards: {join_first(held)}. "
                    f"Narrow it to the files, or take the folders alone with '{pattern}/'."
                )
            )
        return found

    def _shards(self, matched: list[FolderMatch], part: str = "") -> list[FolderMatch]:
        """Drop non-shards and copies, unless the pattern's last `part` names such, like `*.pb`."""
        matched = [m._replace(folder=_absolute(m.folder)) for m in matched if m.names]
        wants_copies = mark_of(part.replace("*", ""))
        marks = {
            m.folder: {} if wants_copies else shard_names.marks_among(m.names) for m in matched
        }
        leftovers = {
            folder: {name: mark for name, mark in marked.items() if copies.is_leftover(*mark)}
            for folder, marked in marks.items()
        }
        paths = _paths(
            m._replace(names=[n for n in m.names if n not in leftovers[m.folder]]) for m in matched
        )
        if not (is_metadata(part) or is_companion(part)):
            paths, diagnostics = only_shards(paths, self._probe)
            self.diagnostics += diagnostics
        kept = defaultdict(list)
        for folder, _, name in (path.rpartition("/") for path in paths):
            kept[folder].append(name)
        known, found = KnownShards(paths if any(leftovers.values()) else ()), []
        for match in matched:
            folder, entries = match.folder, match.entries
            names, diagnostics = copies.without_copies(
                folder, kept[folder.rstrip("/")], marks[folder]
            )
            diagnostics += copies.check_leftovers(
                folder, entries, leftovers[folder], known, self._probe
            )
            self.diagnostics += diagnostics
            found += [match._replace(names=names)] if names else []
        return found

    def _holding_shards(self, folders: list[str]) -> list[str]:
        """The names of the folders that hold shards."""

        def holds_shards(folder: str) -> bool:
            return any(_is_shard(self._classify, *file) for file in some_files(folder))

        folders = [path for path in folders if os.path.basename(path) != _INDEXES]
        held = map_concurrently(holds_shards, folders, any(map(is_url, folders)))
        return [os.path.basename(path) + "/" for path in compress(folders, held)]

    def _probe(self, paths: list[str]) -> dict[str, Content]:
        contents = map_concurrently(
            partial(_content, self._classify), paths, any(map(is_url, paths))
        )
        return dict(zip(paths, contents, strict=True))


def _require_listing(url: str) -> None:
    """For an HTTP URL that is no file: raise, unless it can be matched against a page of links."""
    if is_signed(url):  # its query is no pattern
        raise NoFiles(f"there is no file '{printable(url)}'. Check the URL.")
    folder = os.path.dirname(matching.WILDCARD.split(url)[0])
    with suppress(Forbidden):
        if matching.entries_of(folder):
            return
    raise NoFiles(
        f"there is no file '{printable(url)}', and the server has no page that lists its folder. "
        "Check the URL, and give each file's own."
    )


def _paths(matches: Iterable[FolderMatch]) -> list[str]:
    folders = ((match.folder.rstrip("/"), match.names) for match in matches)
    return [f"{folder}/{name}" for folder, names in folders for name in names]


def _content(classify: Classifier, path: str) -> Content:
    try:
        return classify(storage_of(path).file_info(path))
    except Error:  # if it is kept, reading it raises this again
        return "damaged"


def _merge_links(searches: list[_Search]) -> None:
    """If symlinks lead to one folder by several paths, use only one, preferably the real path."""
    folders = [s.folder for search in searches for s in search.matches if not is_url(s.folder)]
    if len({os.stat(folder).st_ino for folder in folders}) == len(set(folders)):
        return
    real = {folder: os.path.realpath(folder) for folder in folders}
    chosen: dict[str, str] = {}
    for folder in sorted(real, key=lambda folder: real[folder] != folder):
        chosen.setdefault(real[folder], folder)
    merged = {folder: chosen[target] for folder, target in real.items()}
    for search in searches:
        if search.matches:
            search.matches = [
                s._replace(folder=merged.get(s.folder, s.folder)) for s in search.matches
            ]
            search.paths = sorted(_paths(search.matches))


def _refuse_mixed_folder(folder: str, names: list[str], inner: list[str]) -> None:
    """Raise if the shards' `names` show several splits, or if subfolders (`inner`) hold shards."""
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
            f"{folder} holds {what}: {join_first(choices + inner)}. Name one, as '{options[0]}', "
            f"or take everything with '{os.path.join(folder, '**')}'."
        )
    )


def _is_shard(classify: Classifier, path: str, file_info: FileInfo) -> bool:
    name = os.path.basename(path)
    named = shard_names.has_tfrecord_extension(name) or shard_names.parse_shard_name(name)
    placeholder = named and file_types.download_placeholder(file_info.head)
    return classify(file_info) == "shard" or bool(placeholder)


def _hint(name: str) -> str:
    """For the error when nothing matches: say what the nearest existing folder holds."""
    folder = _absolute(name)
    while storage_of(folder).kind(folder) != "folder":
        if is_url(folder) and folder.count("/") == 2:
            return printable(f"{folder} does not exist, or can't be listed. Check the URL.")
        folder = folder.rpartition("/")[0] or "/"
    listed = join_first(sorted(matching.entries_of(folder))) or "nothing"
    meant = "" if name == _absolute(name) else f"it stands for '{_absolute(name)}', and "
    remedy = "Check the path and the pattern."
    for _, file_info in some_files(folder, DEEPEST) if folder == _absolute(name) else ():
        if (held := file_types.format_of(file_info.head)) in ("Parquet", "tar"):
            remedy = f"Read {held} files with Dataset.from_{str(held).lower()}."
            break
        if file_types.is_image(file_info.head):
            remedy = file_types.FROM_IMAGES
            break
    return printable(f"{meant}{folder} holds {listed}. {remedy}")
