"""Cuts one dataset's rows into batches, and records the loader's position after each.

A *step* is a batch together with that position. This file picks the batch sizes, so that all ranks
take the same number of steps, and keeps, drops or pads an epoch's last batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline_loader.errors import Error, Fault, Refused
from shardline_loader.plan import Position

from .shuffle import Taken
from .stream import Batching, DatasetStream

VALID = "_valid"


@dataclass(slots=True)
class Step:
    """A batch, and where the loader is once it has been handed over."""

    batch: dict[str, Any]
    rows: int
    holes: list[Fault]
    positions: Sequence[Position] = ()
    mixed: int = 0
    ends_epoch: bool = False
    dropped: int = 0


def step_count(left: int, own: int, world_size: int, batching: Batching) -> int:
    """For this rank, which has `own` of the `left` rows."""
    size = batching.batch_size
    rows, per_step = (left, world_size * size) if batching.even else (own, size)
    return rows // per_step if batching.last == "drop" else -(-rows // per_step)


def step_sizes(left: int, own: int, world_size: int, batching: Batching) -> Iterator[int]:
    """All ranks take the same number of rows in every step but the last."""
    size, steps = batching.batch_size, step_count(left, own, world_size, batching)
    # With fewer final rows than ranks, each rank saves one from the step before.
    spread = (
        batching.even and batching.last == "keep" and 0 < left % (world_size * size) < world_size
    )
    if spread and (size == 1 or steps == 1):
        raise Refused(
            f"{left:,} rows in batches of {size} leave some of the {world_size} ranks an empty "
            'last step. Use last="pad", or last="drop", or even=False.'
        )
    for step in range(steps):
        rows = min(own, size - (spread and step == steps - 2))
        own -= rows
        yield rows


def steps(reader: DatasetStream, batching: Batching) -> Iterator[Step]:
    """A rank with no step ends its epoch with one whose batch is an empty dict."""
    if not reader.counted:
        yield from _uncounted_steps(reader, batching)
        return
    while batching.repeat:
        step = _assemble(reader, reader.take(batching.batch_size), batching)
        step.positions = [reader.position()]
        yield step
    start, (left, own) = reader.position(), reader.left()
    sizes = step_sizes(left, own, start.segment.world_size, batching)
    step, size = Step({}, 0, []), next(sizes, None)
    while size is not None:
        step = _assemble(reader, reader.take(size), batching)
        own, size = own - size, next(sizes, None)
        if size is not None:
            step.positions = [reader.position()]
            yield step
    yield _ending(step, start, own)


def _ending(step: Step, start: Position, dropped: int) -> Step:
    step.positions, step.ends_epoch, step.dropped = [Position(start.epoch + 1)], True, dropped
    return step


def _uncounted_steps(reader: DatasetStream, batching: Batching) -> Iterator[Step]:
    """It reads one batch ahead, since only that shows which is the epoch's last."""
    start, step = reader.position(), Step({}, 0, [])
    while True:
        try:
            reader.buffer.more()
            step.positions = [reader.position()]
            taken = reader.take(batching.batch_size)
        except Error:
            if step.batch:
                yield step
            raise
        if not taken.size or (taken.size < batching.batch_size and batching.last == "drop"):
            yield _ending(step, start, taken.size)
            return
        previous, step = step, _assemble(reader, taken, batching)
        step.positions = [reader.position()]
        if previous.batch:
            yield previous


def _assemble(reader: DatasetStream, taken: Taken, batching: Batching) -> Step:
    rows, index, real = taken.rows, taken.index, len(taken.index)
    if batching.last == "pad" and real < batching.batch_size:
        if not real:
            rows, index = reader.catalog.sample(), np.zeros(1, np.int64)
        index = np.resize(index, batching.batch_size)
    batch = (reader.catalog.sample() if rows is None else rows).unpack(index)
    if batching.last == "pad":
        add_column(batch, VALID, np.arange(batching.batch_size) < real)
    return Step(batch, real, taken.holes)


def add_column(batch: dict[str, Any], name: str, column: Any) -> None:
    if name in batch:
        raise Refused(f"the loader adds a column {name!r}, and the dataset has one. Rename that.")
    batch[name] = column
