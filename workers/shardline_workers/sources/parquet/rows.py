"""A chunk's Parquet rows, which give each leaf's values as NumPy arrays without Python objects."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from shardline_loader.data import Array, Ints, Spans, offsets_of, runs, take
from shardline_workers.features import KeyedRecords, Level, Stored

from . import partitions
from .columns import Leaf, is_list, numpy_dtype
from .file import arrow


@dataclass(frozen=True)
class ParquetRows(KeyedRecords):
    """Rows of one file. `rows` has their numbers in the Arrow `table`, which is never changed."""

    table: Any
    rows: Ints
    leaves: Mapping[str, Leaf]  # those that were read
    folders: Mapping[str, str | None]  # the partitions' values

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Ints) -> Self:
        return replace(self, rows=self.rows[rows])

    def keys(self) -> dict[str, None]:
        filled = (key for key, leaf in self.leaves.items() if leaf.dtype)
        return dict.fromkeys([*filled, *self.folders])

    def stored(self, key: str, numbers: bool) -> Stored:
        if key not in self.leaves:
            return _repeated(self.folders.get(key), len(self), numbers)
        column, *fields = self.leaves[key].path
        pieces = self.table[column]
        while arrow().types.is_struct(pieces.type):  # so that no other field is copied
            pieces, fields = _field(pieces, fields[0]), fields[1:]
        # The pieces are copied into one array, which the result then owns.
        array = arrow().concat_arrays([_decoded(each) for each in pieces.chunks])
        found = _flattened(array, fields, numbers)
        return found if len(self) == self.table.num_rows else _taken(found, self.rows)

    def describe_null(self, key: str) -> Callable[[int], str]:
        if key in self.leaves and self.leaves[key].encodes:
            return lambda _: f"is null, or is not embedded and has only a name in {key + '/path'!r}"
        if key in self.leaves or key in self.folders:
            return lambda _: "is null"
        close = [own for own in self.leaves if own.startswith(f"{key}/")]
        close = close or difflib.get_close_matches(key, self.leaves, 1)
        return lambda _: "is no column of this file" + f", which has {close!r:.200}" * bool(close)


def _decoded(array: Any) -> Any:
    return array.dictionary_decode() if arrow().types.is_dictionary(array.type) else array


def _field(structs: Any, name: str) -> Any:
    """One field's values, which are null where their struct is."""
    return arrow("compute").struct_field(structs, [structs.type.get_field_index(name)])


def _flattened(array: Any, fields: list[str], numbers: bool) -> Stored:
    """Follow these fields of structs to a leaf, through any lists. Nulls pass on inwards."""
    pa, levels = arrow(), []
    while True:
        kind = (array := _decoded(array)).type
        if isinstance(kind, pa.BaseExtensionType):
            array = array.storage
        elif pa.types.is_map(kind):
            entry = pa.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")])
            array = array.cast(pa.list_(entry))
        elif is_list(kind):
            lengths = _numbers(array.value_lengths().fill_null(0))
            levels.append(Level(offsets_of(lengths), _nulls(array)))
            array = array.flatten()
        elif pa.types.is_struct(kind):
            array, fields = _field(array, fields[0]), fields[1:]
        else:
            return Stored(_values(array, numbers), _nulls(array), tuple(levels))


def _nulls(array: Any) -> Array | None:
    return _numbers(array.is_null()) if array.null_count else None


def _values(array: Any, numbers: bool) -> Array | Spans:
    pa = arrow()
    if pa.types.is_null(array.type):
        array = array.cast(pa.int64() if numbers else pa.large_binary())
    elif pa.types.is_decimal(array.type):  # through text, since a direct cast rounds twice
        array = array.cast(pa.large_string())
        array = array.cast(pa.float64()) if numbers else array
    if pa.types.is_primitive(array.type):
        return _numbers(array)
    _, ends, data = (array := array.cast(pa.large_binary())).buffers()
    offsets = np.frombuffer(ends, np.int64, len(array) + 1, 8 * array.offset)
    return Spans(
        np.require(np.frombuffer(data or b"", np.uint8), None, "W"), offsets[:-1], offsets[1:]
    )


def _numbers(array: Any) -> Array:
    dtype = numpy_dtype(array.type)
    if dtype == "bool":
        array = array.cast(arrow().uint8())
    data = array.buffers()[1] or b""
    return np.require(
        np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize), None, "W"
    )


def _repeated(value: str | None, count: int, numbers: bool) -> Stored:
    """A partition's value, or a null, in each of `count` rows."""
    nulls = np.ones(count, bool) if value is None else None
    if numbers and partitions.dtype_of([value]) == "int64":
        return Stored(np.full(count, int(value or 0)), nulls)
    data = np.frombuffer(bytearray((value or "").encode(errors="surrogateescape")), np.uint8)
    return Stored(Spans(data, np.zeros(count, np.int64), np.full(count, len(data))), nulls)


def _taken(stored: Stored, rows: Ints) -> Stored:
    levels = []
    for offsets, nulls in stored.levels:
        lengths = np.diff(offsets)[rows]
        levels.append(Level(offsets_of(lengths), None if nulls is None else nulls[rows]))
        rows = runs(offsets[rows], lengths)
    nulls = None if stored.nulls is None else stored.nulls[rows]
    return Stored(take(stored.values, rows), nulls, tuple(levels))
