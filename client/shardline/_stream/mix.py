"""Builds the batches of a Mix, taking each row from the dataset that the MixSchedule names."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from shardline_loader.data import (
    Array,
    ColumnLayout,
    Layout,
    concatenate,
    difference,
    object_codec,
    take,
)
from shardline_loader.errors import SchemaError, TransformError
from shardline_loader.plan import MixSchedule

from .batches import VALID, Step, add_column
from .stream import Batching, DatasetStream

SOURCE = "_source"


def mixed_steps(
    readers: Sequence[DatasetStream],
    schedule: MixSchedule,
    rank: int,
    mixed: int,
    batching: Batching,
) -> Iterator[Step]:
    size = batching.batch_size
    layouts = [reader.catalog.sample().layout for reader in readers]
    for number, layout in enumerate(layouts):
        if problem := difference(layouts[0], layout):
            raise SchemaError(
                f"datasets 0 and {number} of the Mix can't share a batch: {problem}. "
                "Give them the same columns, with features= or a transform."
            )
    for start in count(mixed, size):
        sources = schedule.sources(rank, start, start + size)
        parts, places, holes = [], [], []
        for number, reader in enumerate(readers):
            wanted = np.flatnonzero(sources == number)
            taken = reader.take(len(wanted))
            if taken.rows:
                _require_unchanged(number, layouts[number], taken.rows.layout)
            parts.append((taken.rows or reader.catalog.sample()).unpack(taken.index))
            places.append(wanted[: len(taken.index)])
            holes += taken.holes
        order, sources = np.argsort(np.concatenate(places)), sources[np.concatenate(places)]
        real = len(order)
        if batching.last == "pad":
            if not real:
                parts[0] = readers[0].catalog.sample().unpack(order := np.zeros(1, np.int64))
                sources = order
            order = np.resize(order, size)
        batch = {name: take(_joined(name, parts, layouts), order) for name in parts[0]}
        add_column(batch, SOURCE, sources[order])
        if batching.last == "pad":
            add_column(batch, VALID, np.arange(size) < real)
        counts = schedule.counts(start, start + size).tolist()
        positions = list(map(DatasetStream.position_after, readers, counts))
        yield Step(batch, real, holes, positions, start + size)


def _require_unchanged(number: int, first: Layout, now: Layout) -> None:
    if now != first and (problem := difference(first, now)):
        raise TransformError(
            f"the rows of dataset {number} of the Mix can't share a batch: {problem}. "
            "Make the transform's results alike, or declare them with outputs=."
        )


def _joined(name: str, parts: Sequence[dict[str, Any]], layouts: Sequence[Layout]) -> Any:
    columns = [part[name] for part in parts]
    forms = [next(form for form in layout if form.name == name) for layout in layouts]
    if forms[0].kind == "padded" and forms[0].length is None:
        longest = max(column.shape[1] for column in columns)
        columns = [_padded(c, form, longest) for c, form in zip(columns, forms, strict=True)]
    return concatenate(columns)


def _padded(column: Array, form: ColumnLayout, length: int) -> Array:
    padded = np.empty((len(column), length, *form.shape), column.dtype)
    boxed = form.dtype == "object"
    padded.fill(object_codec.decode(form.pad) if boxed else np.frombuffer(form.pad, form.dtype)[0])
    padded[:, : column.shape[1]] = column
    return padded
