"""Names a Parquet file's columns, and picks their specs from its schema.

A *leaf* is a column of plain values, within any structs and lists. Its key joins the names of its
structs with "/". The metadata that Hugging Face `datasets` stores tells images, sound and labels.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from shardline_loader.checks import is_addressable
from shardline_loader.shards import Shard
from shardline_workers.features import Audio, FeatureSpec, Fixed, Image, Steps, VarLen

from .file import arrow, footer

_EXACT_DIGITS = 15  # that a float64 keeps of a decimal
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_IMAGE_NAME = re.compile(r"image|img|jpe?g|png|photo|picture", re.IGNORECASE)


@dataclass(frozen=True)
class Leaf:
    """One of a file's columns. `dtype` is None for Arrow's null type, which has no values."""

    key: str
    path: tuple[str, ...]  # the names of its column and its structs' fields
    axes: tuple[int | None, ...]  # for each level of lists, their length if that is fixed
    dtype: str | None
    encodes: str = ""  # "Image" or "Audio", if its values are such files
    label_names: tuple[str, ...] = ()
    unit: str = ""  # what its integers count, if they are dates, times or durations
    usual: bool = True  # whether it is read without being named
    with_previous: bool = False  # whether it can't be read without the leaf before, as a map's key

    def spec(self) -> FeatureSpec:
        """The spec that gives its values as they are."""
        axes = list(self.axes)
        shape: tuple[int, ...] = ()
        spec: FeatureSpec
        if self.encodes:
            spec = Image() if self.encodes == "Image" else Audio()
        else:
            while axes and (length := axes[-1]):
                shape, axes = (length, *shape), axes[:-1]
            spec, axes = (VarLen if axes else Fixed)(self.dtype, shape), axes[:-1]
        for _ in axes:
            spec = Steps(spec)
        return spec


@lru_cache(maxsize=2**16)
def leaves_of(file: Shard) -> tuple[Leaf, ...]:
    """A file's leaves, in the order of its Parquet columns."""
    return _shared(tuple(_all_leaves(footer(file)[1]))) if file.size else ()


@lru_cache(maxsize=64)
def _shared(leaves: tuple[Leaf, ...]) -> tuple[Leaf, ...]:
    """One object for all the files that have these leaves."""
    return leaves


def chosen(leaves: Sequence[Leaf], keys: Iterable[str] | None) -> list[int]:
    """The numbers of the leaves that these keys name, in their order. A struct names its leaves."""
    if keys is None:
        return [number for number, leaf in enumerate(leaves) if leaf.usual]
    numbers: dict[str, list[int]] = {}
    for number, leaf in enumerate(leaves):
        numbers.setdefault(leaf.key, []).append(number)

    def within(key: str) -> list[int]:
        return [n for n, leaf in enumerate(leaves) if leaf.usual and leaf.key.startswith(f"{key}/")]

    return list(dict.fromkeys(n for key in keys for n in numbers.get(key) or within(key)))


def is_list(kind: Any) -> bool:
    """Whether this Arrow type is one of the kinds of list, other than a map."""
    return hasattr(kind, "value_field")


def _all_leaves(schema: Any) -> Iterator[Leaf]:
    try:
        declared = msgspec.json.decode((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError, msgspec.DecodeError):
        declared = {}
    for field in schema:
        yield from _leaves(field.type, (field.name,), (), _child(declared, field.name))


def _child(declared: Any, name: str) -> Any:
    return declared.get(name) if isinstance(declared, Mapping) else None


def _leaves(
    kind: Any, path: tuple[str, ...], axes: tuple[int | None, ...], declared: Any
) -> Iterator[Leaf]:
    """`declared` is what Hugging Face's metadata says of this type."""
    types, shape = arrow().types, getattr(kind, "shape", None) or _child(declared, "shape")
    if isinstance(shape, list) and _is_in_order(kind):  # a tensor
        (leaf, *others) = _leaves(getattr(kind, "storage_type", kind), path, axes, None)
        sizes = [size for size in shape if size is not None]
        fits = all(isinstance(size, int) and size >= 0 for size in sizes) and is_addressable(sizes)
        yield from (replace(leaf, axes=(*axes, *shape)) if fits else leaf, *others)
    elif isinstance(kind, arrow().BaseExtensionType):
        yield from _leaves(kind.storage_type, path, axes, declared)
    elif types.is_dictionary(kind):
        yield from _leaves(kind.value_type, path, axes, declared)
    elif types.is_map(kind):
        yield from _leaves(kind.key_type, (*path, "key"), (*axes, None), None)
        for leaf in _leaves(kind.item_type, (*path, "value"), (*axes, None), None):
            yield replace(leaf, with_previous=True)
    elif is_list(kind):
        inner = declared[0] if isinstance(declared, list) and declared else None
        inner = inner or _child(declared, "feature")
        yield from _leaves(kind.value_type, path, (*axes, getattr(kind, "list_size", None)), inner)
    elif types.is_struct(kind):
        fields = _child(declared, "feature") if _child(declared, "_type") else declared
        leaves = [
            leaf
            for field in kind
            for leaf in _leaves(field.type, (*path, field.name), axes, _child(fields, field.name))
        ]
        is_file = sorted(leaf.path[len(path) :] for leaf in leaves) == [("bytes",), ("path",)]
        yield from (_of_file(leaf, declared) for leaf in leaves) if is_file else leaves
    else:
        names = _child(declared, "names")
        labels = tuple(map(str, names)) if isinstance(names, list) else ()
        yield Leaf("/".join(path), path, axes, _dtype(kind), label_names=labels, unit=_unit(kind))


def _is_in_order(tensor: Any) -> bool:
    axes = getattr(tensor, "permutation", None) or []
    return axes == sorted(axes)


def _of_file(leaf: Leaf, declared: Any) -> Leaf:
    """Hugging Face stores a file as its bytes and its path. The bytes get the struct's own key."""
    if leaf.path[-1] == "path":
        return replace(leaf, usual=False)
    # Other tools drop the metadata when they write a file again, and then only the name is left.
    kind = _child(declared, "_type") or ("Image" if _IMAGE_NAME.search(leaf.path[-2]) else "")
    encodes = kind if kind in ("Image", "Audio") and leaf.dtype == "bytes" else ""
    return replace(leaf, key="/".join(leaf.path[:-1]), encodes=encodes)


def _dtype(kind: Any) -> str | None:
    types = arrow().types
    if types.is_null(kind):
        return None
    if types.is_temporal(kind):
        return "int64"
    if types.is_decimal(kind):
        return "float64" if kind.precision <= _EXACT_DIGITS else "str"
    if types.is_primitive(kind):
        return numpy_dtype(kind).name
    is_text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    return "str" if is_text else "bytes"


def _unit(kind: Any) -> str:
    if arrow().types.is_date(kind):
        return "days" if kind.bit_width == 32 else _UNITS["ms"]
    return _UNITS.get(getattr(kind, "unit", ""), "")


def numpy_dtype(kind: Any) -> np.dtype:
    """The dtype of a primitive Arrow type's values. Dates and times are signed integers."""
    types = arrow().types
    if types.is_boolean(kind):
        return np.dtype(bool)
    letter = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "i"
    return np.dtype(f"<{letter}{kind.bit_width // 8}")
