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
    rank: int,
    mixed: int,
    batching: Batching,
    most: Callable[[], int],
) -> Iterator[BatchPlan | Waiting]:
    """Plans of up to `most()` batches each, from the Mix's row number `mixed` on."""
    size = batching.batch_size
    positions: Sequence[Position] = [stream.start for stream in streams]
    layouts = [stream.catalog.sample().layouts()[0] for stream in streams]
    for first, number in combinations(sorted(set(map(layouts.index, layouts))), 2):
        if problem := difference(layouts[first], layouts[number]):
            raise SchemaError(
                f"datasets {first} and {number} of the Mix can't share a batch: {problem}. "
                "Give them the same columns, with features= or a transform."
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


def _plan(
    streams: Sequence[DatasetStream],
    layouts: Sequence[Layout],
    schedule: MixSchedule,
    starts: Sequence[Position],
    mixed: int,
    sources: Ints,
    batching: Batching,
) -> BatchPlan:
    size, refs = batching.batch_size, Refs(np.empty(len(sources), np.int64))
    (first,) = streams[0].catalog.sample().chunks.values()
    counted = [stream.records if stream.counted else None for stream in streams]
    spans = []
    for number, stream in enumerate(streams):
        places = np.flatnonzero(sources == number)
        run = stream.rows.pop(len(places))
        for layout in run.refs.layouts():
            _require_unchanged(number, layouts[number], layout)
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
        return [position(number, rows, own) for number, own in enumerate(counts)], mixed + rows

    def before(batch: int) -> tuple[int, ...]:
        positions, rows = reached(batch - 1)
        return min(each.epoch for each in positions), rows

    sizes = [size] * (len(sources) // size)
    plan = BatchPlan(refs, sizes, sizes.copy(), sources, reached, before)
    return plan.remove_holes_and_pad(batching, streams[0].catalog)


def _require_unchanged(number: int, first: Layout, now: Layout) -> None:
    if now != first and (problem := difference(first, now)):
        raise TransformError(
            f"the rows of dataset {number} of the Mix can't share a batch: {problem}. "
            "Make the transform's results alike, or declare them with outputs=."
        )
