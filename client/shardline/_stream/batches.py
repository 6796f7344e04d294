"""Cuts one dataset's rows into batches, several at a time, and says where the loader is after each.

This file picks the batch sizes, so that all ranks take the same number of steps, and keeps or drops
an epoch's last batch. Positions are worked out only when a state asks for one.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, islice, repeat

from shardline_loader.data import Refs
from shardline_loader.errors import Error, Refused
from shardline_loader.plan import Position

from .batch_plan import BatchPlan, Events, Reached
from .runs import Waiting, locate
from .stream import Batching, DatasetStream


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
    full = max(0, steps - 2)
    own -= full * size
    before_last = min(own, size - spread) if steps > 1 else 0
    ending = [before_last, min(own - before_last, size)][max(0, 2 - steps) :]
    return chain(repeat(size, full), ending)


def plans(
    stream: DatasetStream, rank: int, batching: Batching, most: Callable[[], int]
) -> Iterator[BatchPlan | Waiting]:
    """Plans of up to `most()` batches each, through all epochs."""
    start, rows = stream.start, stream.rows
    while True:
        if stream.counted:
            yield from _counted(stream, start, rank, batching, most)
        else:
            yield from _uncounted(stream, start.epoch, batching, most)
        while rows.fill(batching.batch_size) or not rows.ended:  # pass over the dropped rows
            if not len(rows.pop(rows.count)):
                yield rows.waiting()
        rows.ended = False
        start = stream.following(start)


def counting_rows(
    plans: Iterator[BatchPlan | Waiting], rows: int, size: int
) -> Iterator[BatchPlan | Waiting]:
    """Have endless plans count the rows delivered, from `rows` on, as a Mix's do."""

    def counting(plan: BatchPlan | Waiting) -> BatchPlan | Waiting:
        nonlocal rows
        if isinstance(plan, BatchPlan):
            reached, first, rows = plan.reached, rows, rows + size * len(plan.sizes)
            plan.reached = lambda batch: (reached(batch)[0], first + size * (batch + 1))
        return plan

    return map(counting, plans)


def _counted(
    stream: DatasetStream, start: Position, rank: int, batching: Batching, most: Callable[[], int]
) -> Iterator[BatchPlan | Waiting]:
    """One epoch or, with repeat, all of them."""
    segment, rows, total = start.segment, stream.rows, start.rows_in_segment(stream.records)
    own = segment.rows_for(rank, total) - segment.rows_for(rank, segment.rows)
    sizes: Iterator[int] = repeat(batching.batch_size)
    if not batching.repeat:
        sizes = step_sizes(total - segment.rows, own, segment.world_size, batching)
    upcoming: list[int] = []
    while True:
        count = most()
        upcoming += islice(sizes, max(0, count + 1 - len(upcoming)))
        ends = [0, *accumulate(upcoming[:count])]
        count = bisect_right(ends, rows.fill(ends[-1])) - 1
        if upcoming and not count:
            if rows.ended:
                raise Error(
                    "the shards hold fewer records than their indexes say, so one was changed in "
                    "place. Touch it, or run `shardline index --force` if its index is stored "
                    "with it."
                )
            yield rows.waiting()
            continue
        taken, upcoming, own = upcoming[:count], upcoming[count:], own - ends[count]
        yield _counted_plan(stream, start, taken, batching, None if upcoming else own)
        if not upcoming:
            return
        start = start.advanced(ends[count] * segment.world_size, stream.records)


def _counted_plan(
    stream: DatasetStream,
    start: Position,
    sizes: list[int],
    batching: Batching,
    dropped: int | None,
) -> BatchPlan:
    """Its positions assume that all ranks took as many rows. `dropped` is set if the epoch ends."""
    records, world_size = stream.records, start.segment.world_size

    def at(batch: int) -> Position:
        return start.advanced(sum(sizes[:batch]) * world_size, records)

    return _plan(
        stream, stream.rows.pop(sum(sizes)).refs, sizes, at, batching, start.epoch, dropped
    )


def _uncounted(
    stream: DatasetStream, epoch: int, batching: Batching, most: Callable[[], int]
) -> Iterator[BatchPlan | Waiting]:
    """It reads past each batch, since only that shows whether it is the epoch's last."""
    size, rows, drops = batching.batch_size, stream.rows, batching.last == "drop"
    beyond = size if drops and not batching.repeat else 1
    while True:
        count = most()
        have = rows.fill(count * size + beyond)
        if rows.ended:
            sizes, rest = [size] * (have // size), have % size
            sizes += [rest] if rest and not drops else []
            yield _uncounted_plan(stream, sizes, batching, epoch, have - sum(sizes))
            return
        count = min(count, (have if rows.failure else have - beyond) // size)
        if count > 0:
            yield _uncounted_plan(stream, [size] * count, batching, epoch, None)
        else:
            yield rows.waiting()


def _uncounted_plan(
    stream: DatasetStream, sizes: list[int], batching: Batching, epoch: int, dropped: int | None
) -> BatchPlan:
    run = stream.rows.pop(count := sum(sizes))
    following = stream.rows.runs[0].spans[:1] if stream.rows.runs else []
    spans = run.spans + following

    def at(batch: int) -> Position:
        row = sum(sizes[:batch])
        past = row == count and not following
        window, emitted = locate(spans, row - past)
        return window.position(emitted, past)

    return _plan(stream, run.refs, sizes, at, batching, epoch, dropped)


def _plan(
    stream: DatasetStream,
    refs: Refs,
    sizes: list[int],
    at: Callable[[int], Position],
    batching: Batching,
    epoch: int,
    dropped: int | None,
) -> BatchPlan:
    """`at` gives the position after any number of the batches."""
    last = None if dropped is None else max(0, len(sizes) - 1)

    def reached(batch: int) -> Reached:
        return [Position(epoch + 1) if batch == last else at(batch + 1)], 0

    def before(batch: int) -> tuple[int, ...]:
        position = at(batch)
        return position.epoch, len(position.history), position.segment.rows

    plan = BatchPlan(refs, sizes, sizes.copy(), None, reached, before)
    if last is not None:
        plan.events[last] = Events(ends_epoch=True, dropped=dropped or 0)
    return plan.remove_holes_and_pad(batching, stream.catalog)
