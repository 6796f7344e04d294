"""The inputs of `shardline convert`: detects their format, and reads them as serialized records.

Each format (images, .npz, idx or shards) becomes an `Input`. To support another, add it to `KINDS`,
`_detect_kind` and `open_input`.
"""

import math
import mimetypes
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import click
import numpy as np

import shardline as sl
from shardline_loader.data import Array
from shardline_loader.errors import NoFiles, Refused, printable
from shardline_loader.shards import Manifest, Shard, is_url
from shardline_workers.features import FeatureSpec
from shardline_workers.listing import expand, search
from shardline_workers.sources import ShardFiles, framing, list_images, payloads
from shardline_workers.storage import as_patterns, file_types, read_bytes
from shardline_workers.writing import to_example

from ._array_files import StoredArray, idx_array, npz_arrays
from ._keyed_examples import example_spec, examples
from ._records import records_of
from ._shards import find_source, kept_bytes, shards_of

KINDS = ("images", "npz", "idx", "shards")

_SAMPLED = 64  # how many files are examined to detect the format


@dataclass(frozen=True)
class Input:
    """The records to write, and the feature specs that read them back."""

    paths: list[str]
    size: int  # approximate total of the records' bytes
    count: int | None  # of records, if known
    payloads: Iterable[bytes]
    features: Mapping[str, FeatureSpec]  # empty if the records are not Examples
    label_names: dict[str, list[str]] = field(default_factory=dict)


def open_input(
    names: tuple[str, ...],
    kind: str | None,
    keys: tuple[str, ...],
    split: str | None,
    partial: bool,
) -> Input:
    """Opens the files `names` as the format `kind`, which is detected if it is None."""
    names = as_patterns(names)
    kind = kind or ("shards" if split else _detect_kind(names))
    source = find_source(names, split, partial) if kind == "shards" else None
    if keys and kind != "npz" and not (source and source.keyed):
        raise click.UsageError(
            f"--key chooses arrays of a .npz file, or columns of Parquet or tar files, but the "
            f"input is {kind}."
        )
    if split and kind != "shards":
        raise click.UsageError(f"--split goes with a TFDS folder, but the input is {kind}.")
    if source:
        return _shards_input(source, split, keys)
    if kind == "images":
        return _images_input(names)
    paths = expand(names)
    return _arrays_input(
        paths, _chosen_npz_arrays(paths, keys) if kind == "npz" else _idx_arrays(paths)
    )


def _detect_kind(names: tuple[str, ...]) -> str:
    """Detects the format. Shards come first, by content, as a few images may lie among them."""
    try:
        paths = search.find(names[:_SAMPLED], file_types.any_content).paths
        found = [framing.identify(path) for path in paths[:_SAMPLED]]
    except sl.Error:
        found = []
    if any(map(_has_a_record, found)) or find_source(names, None, False).keyed:
        return "shards"
    if any(shard.path.lower().endswith(".npz") for shard in found):
        return "npz"
    if any(map(idx_array, found)):
        return "idx"
    if _has_images(names[0]):
        return "images"
    if arrays := [shard.path for shard in found if shard.path.lower().endswith(".npy")]:
        raise Refused(
            f"{printable(arrays[0])} is a .npy file, and arrays are read from a .npz file, which "
            "names them. Make one with numpy.savez('arrays.npz', x=numpy.load(...), y=...)."
        )
    return "shards"  # the shard reader gives the most useful error


def _has_images(name: str) -> bool:
    if is_url(name):
        return False
    if os.path.isfile(name):
        return (mimetypes.guess_type(name, strict=False)[0] or "").startswith("image/")
    try:
        return bool(list_images(name, None).paths)
    except NoFiles:
        return False


def _has_a_record(shard: Shard) -> bool:
    try:
        return next(payloads(shard), None) is not None
    except sl.Error:
        return False


def _shards_input(source: ShardFiles, split: str | None, keys: tuple[str, ...]) -> Input:
    shards = shards_of(source := source.reading(keys) if keys else source)
    try:
        summary = sl.inspect(source.patterns, split, count=False, partial=source.partial)
    except sl.CorruptRecord as error:
        if error.offset:
            raise
        raise Refused(
            f"{error}\nOnly shards, Parquet, tar, images, .npz and idx files are converted. "
            "Write other data with sl.Writer."
        ) from None
    records, features = records_of(source, shards), summary.features
    written: Iterable[Any] = (record.stored for record in records)
    if schema := source.schema(Manifest(shards, streamed=True)):
        if schema.conflicts:
            raise Refused(f"{' '.join(schema.conflicts)} Choose the other columns with --key.")
        if missing := [key for key in keys if not any(_names(key, own) for own in features)]:
            raise Refused(f"the input has no column {missing[0]!r}. It has {list(features)}.")
        chosen = (key for key in features if not keys or any(_names(own, key) for own in keys))
        features = {key: example_spec(key, features[key]) for key in chosen}
        written = examples(records, features, all_keys=not keys)
    size = sum(kept_bytes(source, shard) for shard in shards)
    paths = [shard.path for shard in shards]
    labels = source.label_names() if keys else summary.label_names
    return Input(paths, size, summary.records, written, features, labels)


def _names(given: str, key: str) -> bool:
    """Whether the user's key names this column, or a struct that has it."""
    return f"{key}/".startswith(f"{given}/")


def _images_input(names: tuple[str, ...]) -> Input:
    paths, labels, classes = list_images(names, None)
    root = os.path.commonpath([os.path.dirname(path) for path in paths])

    def record(number: int, path: str) -> bytes:
        row: dict[str, Any] = {"image": read_bytes(path)}
        row["path"] = os.fsencode(os.path.relpath(path, root))
        if labels is not None:
            row |= {"label": labels[number], "label_name": os.fsencode(classes[labels[number]])}
        return to_example(row)

    features: dict[str, FeatureSpec] = {"image": sl.Image(), "path": sl.Fixed("bytes")}
    if labels is not None:
        features |= {"label": sl.Fixed("int64"), "label_name": sl.Fixed("bytes")}
    records = map(record, range(len(paths)), paths)
    size = sum(map(os.path.getsize, paths))
    return Input(paths, size, len(paths), records, features, {"label": classes} if classes else {})


def _chosen_npz_arrays(paths: list[str], keys: tuple[str, ...]) -> dict[str, StoredArray]:
    if len(paths) > 1:
        raise click.UsageError(f"give one .npz file at a time, not {len(paths):,} files.")
    if is_url(paths[0]):
        raise Refused(f"{printable(paths[0])}: a .npz file must be local. Copy it here.")
    arrays = npz_arrays(paths[0])
    if missing := [key for key in keys if key not in arrays]:
        raise Refused(
            f"{printable(paths[0])} has no array {missing[0]!r}. It has {_describe(arrays)}."
        )
    return {key: arrays[key] for key in keys or arrays}


def _idx_arrays(paths: list[str]) -> dict[str, StoredArray]:
    arrays = {}
    for path in paths:
        if (array := idx_array(framing.identify(path))) is None:
            raise Refused(f"{printable(path)} is no idx file. Leave it out.")
        if (key := "label" if len(array.shape) == 1 else "image") in arrays:
            raise Refused(
                f"{printable(path)} is a second idx file of {key}s. Give one file of images, and "
                "the one with their labels."
            )
        arrays[key] = array
    return dict(sorted(arrays.items()))


def _arrays_input(paths: list[str], arrays: dict[str, StoredArray]) -> Input:
    """Makes one Example from each row of the arrays."""
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) != 1 or () in lengths:
        raise Refused(
            f"each array must have a row for each record, but these are {_describe(arrays)}. "
            "Give those that belong together; from a .npz file, choose them with --key."
        )
    specs = {key: _spec(key, array) for key, array in arrays.items()}
    columns = [_values(array, specs[key]) for key, array in arrays.items()]
    records = (
        to_example(dict(zip(arrays, row, strict=True))) for row in zip(*columns, strict=True)
    )
    size = sum(array.dtype.itemsize * math.prod(array.shape) for array in arrays.values())
    return Input(paths, size, lengths.pop()[0], records, specs)


def _describe(arrays: dict[str, StoredArray]) -> str:
    return ", ".join(f"{key!r} {array.shape}" for key, array in arrays.items()) or "none"


def _spec(key: str, array: StoredArray) -> sl.Fixed | sl.Raw:
    """Picks an array's feature spec.

    An Example's lists hold only int64 and float32, so scalars that fit neither, and rows of several
    numbers, are stored as raw bytes.
    """
    dtype, shape = array.dtype, array.shape[1:]
    if dtype.kind not in "biufSU" or 0 in shape or not dtype.itemsize:
        raise Refused(
            f"the array {key!r} is {dtype} {array.shape}, and only rows of real numbers or strings "
            "can be converted. Save it as such, or choose the other arrays with --key."
        )
    if dtype.kind in "SU":
        return sl.Fixed("bytes" if dtype.kind == "S" else "str", shape)
    if not shape and (dtype.name == "float32" or np.can_cast(dtype, np.int64)):
        return sl.Fixed(dtype.name)
    return sl.Raw(dtype.name, shape)


def _values(array: StoredArray, spec: sl.Fixed | sl.Raw) -> Iterator[Array | bytes]:
    for block in array.blocks:
        if isinstance(spec, sl.Raw):
            yield from (row.tobytes() for row in block.astype(spec.dtype)[:, None])
        else:
            yield from block
