"""The settings that decide the order within each of a loader's datasets, and how they may change.

A position holds only for the shuffle buffer's size that it was reached with, and for its Grouping:
the settings of `bucket_by` or `interleave`, with the batch size. When a restored state has others,
as after a Mix's weights have changed, the position starts a new segment, as for a new world size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shardline_loader.errors import Refused
from shardline_loader.plan import Grouping, Position, arcs
from shardline_workers.pipeline import Pipeline

from ._progress import Cursor
from ._state import Part, State
from ._stream import Listing, Session, Start

_LARGEST_GROUP = 2**31


class Buffer(NamedTuple):
    """A dataset's shuffle buffer."""

    rows: int
    weight: float  # the dataset's weight in the Mix when `rows` was chosen
    range_window: int  # the size that the ranges are cut for, which stays when `rows` changes


class Parts:
    """A loader's datasets with their weights, groupings and shuffle buffers."""

    def __init__(
        self,
        datasets: Sequence[tuple[Pipeline, float]],
        shuffle: bool | int,
        batch_size: int,
        bucket_by: str | None,
        interleave: bool,
    ) -> None:
        self.datasets, self._shuffle = datasets, shuffle
        self.weights = [weight for _, weight in datasets]
        self._buffers: list[Buffer | None] = [None] * len(datasets)
        self._groupings: list[Grouping | None] = [None] * len(datasets)
        size, own = min(batch_size, _LARGEST_GROUP), iter(arcs(list(filter(None, self.weights))))
        if interleave:  # a Mix takes a few rows of each dataset at a time
            self._groupings = [Grouping(size if p.in_mix is None else 1) for p, _ in datasets]
        elif bucket_by is not None:
            self._groupings = [
                Grouping(size, bucket_by, next(own)) if weight else None for weight in self.weights
            ]

    def buffers(self, session: Session) -> list[Buffer]:
        """Those whose size is not known yet are chosen now."""
        found = [known or self._new_buffer(session, n) for n, known in enumerate(self._buffers)]
        self._buffers = list(found)
        return found

    def _new_buffer(self, session: Session, number: int) -> Buffer:
        return Buffer(rows := session.window(number, self._shuffle), self.weights[number], rows)

    def saved(
        self, listings: Sequence[Listing], buffers: Sequence[Buffer], cursor: Cursor
    ) -> list[Part]:
        """Each dataset's part of a state."""
        return [
            Part(
                listing.files,
                weight,
                buffer.rows,
                position,
                listing.access,
                pipeline.row_settings,
                grouping,
                None if buffer.weight == weight else buffer.weight,
                None if buffer.range_window == buffer.rows else buffer.range_window,
            )
            for listing, (pipeline, weight), buffer, position, grouping in zip(
                listings, self.datasets, buffers, cursor.positions, self._groupings, strict=True
            )
        ]

    def restore(self, saved: State, session: Session) -> list[Position]:
        """Take on a state's buffers, and return its positions. Added datasets start afresh."""
        added = len(self.datasets) - len(saved.parts)
        found = [self._restored(number, saved, session) for number in range(len(saved.parts))]
        self._buffers = [buffer for _, buffer in found] + [None] * added
        return [position for position, _ in found] + [Position(0)] * added

    def _restored(
        self, number: int, saved: State, session: Session
    ) -> tuple[Position, Buffer | None]:
        part, weight = saved.parts[number], self.weights[number]
        position, grouping = part.position, _at_row(part.grouping, saved.repeat, saved.mixed)
        chosen_for = part.weight if part.window_weight is None else part.window_weight
        buffer = Buffer(part.window, chosen_for, part.range_window or part.window)
        fits = not (weight and part.window) or math.isclose(chosen_for, weight)
        if not position.begun:
            return position, buffer if fits else None
        # A position with a bookmark has no row counts from which a new segment could start.
        resizes, regroups = (
            not (fits or position.bookmark),
            part.grouping != self._groupings[number],
        )
        if regroups and saved.owner:
            raise Refused(
                "the state was saved with another bucket_by or interleave or, with one of those, "
                "another batch size or other weights. Where each rank has a state of its own, as "
                "with Filter, these can't change within an epoch. Make them the same, or start "
                "afresh with set_epoch()."
            )
        if resizes or regroups:
            position = position.with_new_segment(position.segment.world_size, grouping)
        if not resizes:
            return position, buffer
        resized = self._new_buffer(session, number)._replace(range_window=buffer.range_window)
        return position.with_old_window(buffer.rows), resized

    def starts(
        self, session: Session, cursor: Cursor, world_size: int, repeat: bool
    ) -> list[Start]:
        """Where and how each dataset's stream starts at this world size."""
        groupings = [_at_row(grouping, repeat, cursor.mixed) for grouping in self._groupings]
        return [
            Start(
                position.at_world_size(world_size, grouping),
                buffer.rows,
                buffer.range_window,
                max(buffer.weight, weight),
                grouping,
            )
            for position, buffer, weight, grouping in zip(
                cursor.positions, self.buffers(session), self.weights, groupings, strict=True
            )
        ]


def _at_row(grouping: Grouping | None, repeat: bool, row: int) -> Grouping | None:
    """With repeat=True, batches span epochs, so buckets must know how many rows came before."""
    if grouping and grouping.bucket_by is not None and repeat:
        return replace(grouping, row=row)
    return grouping
