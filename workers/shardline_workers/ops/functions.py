"""Users' functions as ops.

They run on one range at a time, with the generators seeded for it. Seeding costs too much to do for
each row, and a range is the same whichever task, rank or run it falls to.
"""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.columns import Array, Column, Ragged, concatenate, take
from shardline_loader.errors import TransformError
from shardline_loader.seeds import derive

from ..chunk import Chunk, Records
from ..features import VarLen
from . import generators, stacking
from .base import Op
from .stacking import Outputs

Row: TypeAlias = dict[str, Any]


class Function:
    """A user's function, and what to make of its results."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"a transform must be a function or an op, not {function!r}")
        self.function = function
        try:
            self._wants_rng = "rng" in inspect.signature(function).parameters
        except ValueError:  # some built-ins have no signature
            self._wants_rng = False

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"

    def bound(self, key: int) -> Callable[[Row], Any]:
        if self._wants_rng:
            return partial(self.function, rng=generators.own(key))
        return self.function

    def blame(
        self, records: Records, origins: Iterable[int], error: Exception, what: str = ""
    ) -> None:
        if isinstance(error, _NoDict):
            message = f"the transform {self!r} {error}"
        else:
            assert error.__traceback__ is not None
            lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
            message = (
                f"the transform {self!r} raised {type(error).__name__}{what}. Correct it, or let "
                f"skip_errors= leave such records out.\n\n{''.join(lines).rstrip()}"
            )
        for origin in origins:
            records.fail(origin, TransformError, message)


class _NoDict(Exception):
    pass


def _as_dict(result: Any) -> Row:
    if type(result) is dict or isinstance(result, Mapping):
        return dict(result)  # the function may go on to change its own
    raise _NoDict(f"gave {type(result).__name__} where a dict belongs. Return the columns by name.")


class RowFunction(Function):
    def rows(self, row: Row, result: Any) -> Iterable[Row]:
        return (_as_dict(result),)


class Map(RowFunction):
    """What a bare function in `transform=` becomes."""

    def __repr__(self) -> str:
        return self.name


class Filter(RowFunction):
    """Keeps the rows for which the function is true."""

    def rows(self, row: Row, result: Any) -> Iterable[Row]:
        return (row,) if result else ()


class FlatMap(RowFunction):
    """Replaces each row with the rows that the function returns or yields."""

    def rows(self, row: Row, result: Any) -> Iterable[Row]:
        if isinstance(result, Mapping) or not isinstance(result, Iterable):
            raise _NoDict(f"gave a {type(result).__name__}. Yield rows, or return a list of them.")
        return map(_as_dict, result)


class Batched(Function):
    """A function from a dict of columns to another with as many rows, called per range."""


def _ranges(chunk: Chunk, stage: int) -> Iterator[tuple[int, int, int]]:
    """Each range's first row, last row plus one, and key, with the global generators seeded."""
    records = chunk.records
    ranges = records.range_of[chunk.origins]
    bounds = [0, *(np.flatnonzero(np.diff(ranges)) + 1).tolist(), len(chunk)]
    for start, stop in pairwise(bounds):
        shard, record, *_ = records.ranges[ranges[start]].tolist()
        key = derive(records.key, shard, record, stage)
        generators.seed_globals(key)
        yield start, stop, key


def _names(results: Sequence[Row], where: stacking.Where) -> list[str]:
    names = results[0].keys()
    for number, result in enumerate(results):
        if result.keys() != names:
            raise TransformError(
                f"{where(number)}: a transform gives the columns {list(result)}, but "
                f"{list(names)} for {where(0)}. Return the same ones for every row."
            )
    if not names or not all(isinstance(name, str) for name in names):
        raise TransformError(
            f"{where(0)}: a transform gives the keys {list(names)}. Return named columns."
        )
    return list(names)


def _whereabouts(records: Records) -> list[list[int]]:
    """What a breadcrumb says of each record."""
    table: list[list[int]] = np.column_stack(
        [records.shard_of, records.numbers, records.offsets]
    ).tolist()
    return table


def rows_of(chunk: Chunk) -> tuple[list[Row], dict[int, Column], list[list[Any]]]:
    """The rows; what stacking.stack calls their sources; and what keeps those ids alive."""
    values = []
    sources: dict[int, Column] = {}
    for column in chunk.columns.values():
        shown = stacking.shown(column)
        values.append(list(shown))
        if stacking.holds_arrays(shown):
            sources |= dict.fromkeys(map(id, values[-1]), column)
    names = list(chunk.columns)
    return (
        [dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)],
        sources,
        values,
    )


@dataclass(frozen=True)
class RowFunctions(Op):
    """Consecutive row functions. What passes between them need not fit in a column."""

    functions: tuple[RowFunction, ...]
    outputs: Outputs

    @property
    def label(self) -> str:
        return "rows to and from dicts"

    def apply(self, chunk: Chunk, stage: int) -> Chunk:
        records, whereabouts = chunk.records, _whereabouts(chunk.records)
        rows, sources, _alive = rows_of(chunk)
        numbered = list(zip(chunk.origins.tolist(), rows, strict=True))
        done: list[tuple[int, Row]] = []
        with generators.preserved():
            for start, stop, key in _ranges(chunk, stage):
                items = numbered[start:stop]
                for step, function in enumerate(self.functions):
                    items = _run(function, derive(key, 4 + step), items, records, whereabouts)
                done += items
        records.breadcrumb.at_record(-1, -1, -1)
        origins = np.array([origin for origin, _ in done], np.int64)
        results = [row for _, row in done]

        def where(row: int) -> str:
            return records.place(origins[row])

        columns = {
            name: stacking.stack(name, [row[name] for row in results], sources, self.outputs, where)
            for name in (_names(results, where) if results else ())
        }
        return Chunk(columns, origins, records)


def _run(
    function: RowFunction,
    key: int,
    items: list[tuple[int, Row]],
    records: Records,
    whereabouts: list[list[int]],
) -> list[tuple[int, Row]]:
    began = perf_counter()
    call, rows, at_record = function.bound(key), function.rows, records.breadcrumb.at_record
    results = []
    for origin, row in items:
        at_record(*whereabouts[origin])
        try:
            for result in rows(row, call(row)):
                results.append((origin, result))
        except Exception as error:
            function.blame(records, [origin], error)
    records.spend(repr(function), perf_counter() - began)
    return (
        [item for item in results if item[0] not in records.faults] if records.faults else results
    )


@dataclass(frozen=True)
class ColumnFunction(Op):
    function: Batched
    outputs: Outputs

    @property
    def label(self) -> str:
        return repr(self.function)

    def apply(self, chunk: Chunk, stage: int) -> Chunk:
        records, whereabouts = chunk.records, _whereabouts(chunk.records)
        results, parts = [], []
        with generators.preserved():
            for start, stop, key in _ranges(chunk, stage):
                origins = chunk.origins[start:stop]
                records.breadcrumb.at_record(*whereabouts[origins[0]])
                rows = np.arange(start, stop)
                columns = {name: take(column, rows) for name, column in chunk.columns.items()}
                if (result := self._call(columns, origins, records, key)) is not None:
                    results.append(result)
                    parts.append(origins)
        records.breadcrumb.at_record(-1, -1, -1)
        if not results:
            return Chunk({}, chunk.origins[:0], records)

        def where(part: int) -> str:
            return records.place(parts[part][0])

        joined = {
            name: self._join(name, [result[name] for result in results], where)
            for name in _names(results, where)
        }
        return Chunk(joined, np.concatenate(parts), records)

    def _call(self, columns: Row, origins: Array, records: Records, key: int) -> Row | None:
        shown = {name: stacking.shown(column) for name, column in columns.items()}
        try:
            result = _as_dict(self.function.bound(derive(key, 4))(dict(shown)))
        except Exception as error:
            what = f" on the {len(origins):,} rows from {records.place(origins[0])}"
            self.function.blame(records, origins.tolist(), error, what)
            return None
        untouched = {id(shown[n]): c for n, c in columns.items() if stacking.holds_arrays(shown[n])}

        def where(_: int) -> str:
            return records.place(origins[0])

        for name, value in result.items():
            if id(value) in untouched:
                value = untouched[id(value)]
            elif isinstance(value, Ragged):
                values = stacking.checked(name, value.values, where, 0)
                value = take(Ragged(values, np.asarray(value.offsets)), np.arange(len(value)))
            else:
                value = stacking.checked(name, value, where, 0).copy()
            if getattr(value, "shape", None) == () or len(value) != len(origins):
                raise TransformError(
                    f"{where(0)}: {self.function!r} was given {len(origins)} rows, and column "
                    f"{name!r} has another number. Use sl.Filter or sl.FlatMap to change it."
                )
            result[name] = value
        return result

    def _join(self, name: str, parts: list[Any], where: stacking.Where) -> Column:
        spec, first = self.outputs.get(name), parts[0]
        parts = [stacking.shown(part) for part in parts]
        if isinstance(spec, VarLen) or any(isinstance(part, Ragged) for part in parts):
            parts = [p if isinstance(p, Ragged) else stacking.ragged_of(p) for p in parts]
        values = [part.values if isinstance(part, Ragged) else part for part in parts]
        stacking.require_alike(name, values, 1, spec is not None, where)
        joined: Column = concatenate(parts)
        return stacking.contained_like(first, joined) if isinstance(joined, Ragged) else joined
