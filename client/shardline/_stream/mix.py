"""Cuts the batches of a Mix, taking each row from the dataset that the MixSchedule names."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np

from shardline_loader.data import Ints, Layout, Refs, difference
from shardline_loader.errors import SchemaError, TransformError
from shardline_loader.plan import MixSchedule, Position

from .batch_plan import BatchPlan, Reached
from .runs import Waiting, locate
from .stream import Batching, DatasetStream


def mixed_plans(
    streams: Sequence[DatasetStream],
    schedule: MixSchedule,
    positions: Sequence[Position],
    rank: int,
    mixed: int,
    batching: Batching,
    most: Callable[[], int],
) -> Iterator[BatchPlan | Waiting]:
    """Plans of up to `most()` batches each, from the Mix's row number `mixed` on.

    `positions` has those of all datasets. Only those whose weight is not 0 have a stream, and a
    place in the schedule.
    """
    size, numbers = batching.batch_size, _numbers(streams)
    positions = _updated(positions, numbers, [stream.start for stream in streams])
    layouts = [stream.catalog.sample(batching.origin).layouts()[0] for stream in streams]
    for one, other in combinations(sorted(set(map(layouts.index, layouts))), 2):
        if problem := difference(layouts[one], layouts[other]):
            raise SchemaError(
                f"datasets {numbers[one]} and {numbers[other]} of the Mix can't share a batch: "
                f"{problem}. Give them the same columns, with features= or a transform, "
                "and any Pack the same length."
            )
    while True:
        sources = schedule.sources(rank, mixed, mixed + most() * size)
        rows, short = len(sources), None
        for number, wanted in enumerate(np.bincount(sources, minlength=len(streams)).tolist()):
            if (have := streams[number].rows.fill(wanted)) < wanted:
                first_lacking = int(np.flatnonzero(sources == number)[have])
                if first_lacking < rows:
                    rows, short = first_lacking, streams[number]
        if short and rows < size:
            yield short.rows.waiting()
            continue
        sources = sources[: rows - rows % size]
        plans = [_plan(streams, layouts, schedule, positions, mixed, sources, batching)]
        positions, mixed = plans[0].reached(len(sources) // size - 1)
        yield plans.pop()  # so that this frame doesn't keep its rows alive


def _numbers(streams: Sequence[DatasetStream]) -> list[int]:
    """Their datasets' numbers in the Mix."""
    return [stream.catalog.pipeline.in_mix or 0 for stream in streams]


def _updated(
    positions: Sequence[Position], numbers: Sequence[int], changed: Sequence[Position]
) -> list[Position]:
    return list((dict(enumerate(positions)) | dict(zip(numbers, changed, strict=True))).values())


def _plan(
    streams: Sequence[DatasetStream],
    layouts: Sequence[Layout],
    schedule: MixSchedule,
    all_starts: Sequence[Position],
    mixed: int,
    sources: Ints,
    batching: Batching,
) -> BatchPlan:
    size, refs = batching.batch_size, Refs(np.empty(len(sources), np.int64))
    numbers = _numbers(streams)
    starts = [all_starts[number] for number in numbers]
    (first,) = streams[0].catalog.sample(batching.origin).chunks.values()
    counted = [stream.records if stream.counted else None for stream in streams]
    spans = []
    for number, stream in enumerate(streams):
        places = np.flatnonzero(sources == number)
        run = stream.rows.pop(len(places))
        for layout in run.refs.layouts():
            _require_unchanged(numbers[number], layouts[number], layout)
        for chunk in run.refs.chunks.values():
            chunk.names = first.names
        refs.index[places] = run.refs.index
        refs.chunks |= run.refs.chunks
        refs.faults |= run.refs.faults
        spans.append(run.spans)

    def position(number: int, rows: int, counts: list[int]) -> Position:
        if (records := counted[number]) is not None:
            return starts[number].advanced_by_rank(counts, records)
        if not (taken := np.count_nonzero(sources[:rows] == number)):
            return starts[number]
        window, emitted = locate(spans[number], int(taken) - 1)
        return window.position(emitted, past=True)

    def reached(batch: int) -> Reached:
        rows = (batch + 1) * size
        counts = schedule.counts(mixed, mixed + rows).tolist()
        moved = [position(number, rows, own) for number, own in enumerate(counts)]
        return _updated(all_starts, numbers, moved), mixed + rows

    def before(batch: int) -> tuple[int, ...]:
        positions, rows = reached(batch - 1)
        return min(positions[number].epoch for number in numbers), rows

    sizes = [size] * (len(sources) // size)
    plan = BatchPlan(refs, sizes, sizes.copy(), np.array(numbers)[sources], reached, before)
    return plan.remove_holes_and_pad(batching, streams[0].catalog)


def _require_unchanged(number: int, first: Layout, now: Layout) -> None:
    if now != first and (problem := difference(first, now)):
        raise TransformError(
            f"the rows of dataset {number} of the Mix can't share a batch: {problem}. "
            "Make the transform's results alike, or declare them with outputs=."
        )
