"""The source behind `sl.Dataset`: TFRecord or ArrayRecord shards of Examples.

It extends `RecordFiles` with `split=`, and with folders that TensorFlow Datasets (TFDS) prepared,
whose metadata lists the shards and their record counts.
"""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from msgspec.structs import replace

from shardline_loader.errors import NoFiles, Refused, printable
from shardline_loader.shards import Manifest, Shard, Term, is_url

from ..listing import Diagnostic, join_first, raise_errors, search
from ..storage import is_folder, list_folder
from .record_files import RecordFiles
from .tfds import folder, schema, splits


@dataclass(frozen=True)
class Examples(RecordFiles):
    """Files of Examples, or a `split` of a plain or TFDS folder.

    A split with slices lists its terms' whole splits, and leaves the slicing to `narrowed`.
    """

    split: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split is None:
            return
        if not isinstance(self.split, str):
            raise TypeError(f"split must be text, such as 'train[:90%]', not {self.split!r}")
        splits.terms(self.split)

    @property
    def sliced_split(self) -> str:
        if self.split is None or "[" not in self.split:
            return ""
        return "+".join(term.text for _, term in splits.terms(self.split))

    def _terms(self) -> list[tuple["Examples", Term]]:
        """Each term with the source of its whole split, or none if `split` is just one name."""
        terms = splits.terms(self.split) if self.split else []
        is_name = [name for name, _ in terms] == [self.split]
        if not terms or (is_name and self.split != "all"):
            return []
        if prepared := self.named_tfds():
            terms = splits.in_folder(terms, prepared)
        elif is_name:
            return []
        return [(dataclasses.replace(self, split=name), term) for name, term in terms]

    def manifest_and_notes(self, all_splits: bool = False) -> tuple[Manifest, list[Diagnostic]]:
        if not (terms := self._terms()):
            return super().manifest_and_notes(all_splits)
        listed = {source: source.list_shards() for source in dict(terms)}
        raise_errors(diagnostics := _diagnostics_in(listed.values()), self.partial)
        manifest = self.manifest_of([shard for source, _ in terms for shard in listed[source][0]])
        sized = [replace(term, shards=len(listed[source][0])) for source, term in terms]
        sized = list(_in_parts(sized, manifest.shards))
        return replace(manifest, terms=sized if self.sliced_split else []), diagnostics

    def _folder(self) -> str | None:
        """The folder that the user gave, or None if the files are not one folder."""
        if len(self.patterns) != 1 or not is_folder(path := os.path.expanduser(self.patterns[0])):
            return None
        return path.rstrip("/") if is_url(path) else os.path.abspath(path)

    def named_tfds(self) -> folder.Folder | None:
        """The TFDS folder, if the user gave that folder rather than its shards."""
        return folder.find(path) if (path := self._folder()) else None

    def tfds(self, manifest: Manifest | None = None) -> folder.Folder | None:
        """The TFDS folder that describes all the shards, whether it or its shards were given.

        Pass the `manifest` to avoid listing the shards again.
        """
        if prepared := self.named_tfds():
            return prepared
        if manifest is None:
            sources = dict(self._terms()) or [self]
            paths = [path for source in sources for path in source._find().paths]
        elif all(s.records is not None or ".tfrecord-" in s.path for s in manifest.shards):
            paths = list(dict.fromkeys(shard.path for shard in manifest.shards))
        else:  # not TFDS: even its oldest folders, which lack counts, use ".tfrecord-"
            return None
        described = folder.folders_of_shards(paths)
        if len(described) < len(paths):
            return None
        first, *others = {found.path: found for found, _ in described.values()}.values()
        return first if all(_columns(other) == _columns(first) for other in others) else None

    def label_names(self) -> dict[str, list[str]]:
        return schema.label_names(prepared) if (prepared := self.tfds()) else {}

    def list_shards(self, all_splits: bool = False) -> tuple[list[Shard], list[Diagnostic]]:
        """The shards and diagnostics. With `all_splits`, a TFDS folder needs no `split`.

        For a slice or a sum, these are the whole splits that it names.
        """
        if listed := [source.list_shards() for source in dict(self._terms())]:
            return [s for own, _ in listed for s in own], _diagnostics_in(listed)
        if not (prepared := self.named_tfds()):
            return super().list_shards()
        paths, diagnostics = [], []
        for split in list(prepared.splits) if all_splits and not self.split else [self.split]:
            present, reported = prepared.present(split)
            paths += present
            diagnostics += [diagnostic for diagnostic in reported if diagnostic not in diagnostics]
        if not paths:
            raise_errors(diagnostics, partial=False)
            raise NoFiles(printable(f"the split of {prepared.path} is empty. Choose another."))
        shards = _counted(super()._shards(sorted(paths)), prepared.all_shards())
        return self._checked(shards, search.SearchResult(paths, diagnostics=diagnostics))

    def _shards(self, paths: list[str]) -> list[Shard]:
        with ThreadPoolExecutor(1) as pool:  # read the TFDS metadata concurrently
            described = pool.submit(folder.folders_of_shards, paths)
            shards = super()._shards(paths)
        return _counted(shards, {path: n for path, (_, n) in described.result().items()})

    def _find(self) -> search.SearchResult:
        """With a split, take the subfolder of that name, or else the files named with that word."""
        if (split := self.split) is None:
            return super()._find()
        if (path := self._folder()) is None:
            if len(self.patterns) == 1:
                super()._find()  # a mistyped folder is reported as missing
            raise Refused(
                f"split={split!r} chooses within one folder, but the files are "
                f"{list(map(printable, self.patterns[:3]))}. "
                "Give their folder, or leave split= out."
            )
        children = list_folder(path)
        if (inner := os.path.join(path, split)) in children and is_folder(inner):
            return search.find([inner], self._content)
        word = re.compile(rf"(?<![^\W_]){re.escape(split)}(?![^\W\d_]|_[^\W\d])")
        names = list(map(os.path.basename, children))
        if any(map(word.search, names)):
            return search.find([path], self._content, only=word)
        raise NoFiles(
            printable(
                f"{path} has no subfolder or shard named for the split {split!r}: it holds "
                f"{join_first(names) or 'nothing'}. Check the name, or leave split= out."
            )
        )


def _diagnostics_in(listings: Iterable[tuple[list[Shard], list[Diagnostic]]]) -> list[Diagnostic]:
    """Each one once, since the splits of one folder report the same stray files."""
    found: list[Diagnostic] = []
    for _, diagnostics in listings:
        found += [diagnostic for diagnostic in diagnostics if diagnostic not in found]
    return found


def _in_parts(terms: list[Term], shards: list[Shard]) -> Iterator[Term]:
    """Terms that count files, changed to count the manifest's shards, which may be files' parts."""
    starts = [number for number, shard in enumerate(shards) if not shard.first_record]
    starts.append(len(shards))
    for term in terms:
        own, starts = (
            [start - starts[0] for start in starts[: term.shards + 1]],
            starts[term.shards :],
        )
        if term.unit == "shard" and own[-1] != term.shards:
            stop = int(term.stop or 0)  # as in `narrowed`, 0 counts from the end too
            files = range(term.shards)[int(term.start or 0) : stop + term.shards * (stop <= 0)]
            first, last = (own[files.start], own[files.stop]) if files else (own[-1], own[-1])
            term = replace(term, start=first, stop=last)
        yield replace(term, shards=own[-1])


def _columns(prepared: folder.Folder) -> object:
    return schema.declared(prepared), schema.label_names(prepared)


def _counted(shards: list[Shard], counts: Mapping[str, int | None]) -> list[Shard]:
    """The shards, with the record counts that TFDS lists for them."""
    return [replace(s, records=counts.get(s.path)) for s in shards] if counts else shards
