"""Map, Filter and the other wrappers, which call a user's function and check its result."""

import inspect
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.errors import TransformError

from ..chunk import Records
from ..host_problems import HOST_ERRORS
from . import global_rngs
from .views import Row, Views

Call: TypeAlias = Callable[[Row], Any]


class _WrongResult(Exception):
    """A function returned the wrong type. The message follows the function's label."""

    def __init__(self, result: Any, wanted: str, remedy: str) -> None:
        found = "None" if result is None else type(result).__name__
        super().__init__(f"gave {found} where {wanted} belongs. {remedy}.")


class Function:
    """The base of the wrappers, whose type says what the function takes and returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"{type(self).__name__} takes a function, not {function!r}")
        self.function = function
        try:
            self._wants_rng = "rng" in inspect.signature(function).parameters
        except ValueError:  # some built-ins have no signature
            self._wants_rng = False

    @property
    def _name(self) -> str:
        function = self.function.func if isinstance(self.function, partial) else self.function
        return getattr(function, "__name__", type(function).__name__)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name})"

    def _bound(self, key: int, step: int = 0) -> Call:
        """The function, with `rng` bound if it takes one.

        `key` is the random key of the current range of records, and `step` is the function's
        position among consecutive row functions.
        """
        if self._wants_rng:
            return partial(self.function, rng=global_rngs.function_rng(key, step))
        return self.function


class RowFunction(Function, ABC):
    """A function that is called on one row at a time."""

    @abstractmethod
    def _rows(self, call: Call, row: Row, views: Views) -> Iterable[Row]:
        """The output rows for one input row. `call` is the result of `_bound`."""


class Map(RowFunction):
    """A function from one row to another. A bare function in `transform=` is wrapped in this."""

    def __repr__(self) -> str:
        return self._name

    def _rows(self, call: Call, row: Row, views: Views) -> Iterable[Row]:
        result = call(row)
        if type(result) is dict or isinstance(result, Mapping):  # the first test is much quicker
            # Drop the function's dict, so that `detached` can tell from the reference counts which
            # arrays the function still holds.
            result = {**result}
            return (views.detached(result),)
        if result is None:
            remedy = "Return the row; to leave rows out, use sl.Filter"
        elif isinstance(result, bool | np.bool_):
            remedy = "To leave rows out, wrap it in sl.Filter"
        elif isinstance(result, Iterator | list):
            remedy = "Return the columns by name; for several rows, wrap it in sl.FlatMap"
        else:
            remedy = "Return the columns by name"
        raise _WrongResult(result, "a dict", remedy)


class AfterShuffle(Map):
    """A transform that calls a row function after the shuffle, on the workers.

    Use it for a function that makes rows larger, as decoding does. The shuffle buffer then holds
    the small rows, so it can hold more of them. The function's random draws depend only on the
    seed, the epoch and the row. Only built-in ops and further AfterShuffle functions may follow it.

    Args:
        function: Takes a row as a dict, and returns a row. If it has a parameter named `rng`, that
            gets a seeded `numpy.random.Generator`.

    Example:
        >>> expand = sl.AfterShuffle(lambda row: {"x": np.full(1000, row["x"])})
        >>> dataset = sl.Dataset.from_arrays({"x": np.arange(6)}, transform=expand)
        >>> with sl.Loader(dataset, 4, shuffle=True, workers=0) as loader:
        ...     [batch["x"].shape for batch in loader]
        [(4, 1000), (2, 1000)]
    """

    __repr__ = Function.__repr__


class Filter(RowFunction):
    """A transform that keeps only the rows for which a function returns True.

    The number of rows is then unknown in advance, so the loader has no `len()`.

    Args:
        function: Takes a row as a dict, and returns whether to keep it. If it has a parameter named
            `rng`, that gets a seeded `numpy.random.Generator`.

    Example:
        >>> even = sl.Filter(lambda row: row["x"] % 2 == 0)
        >>> dataset = sl.Dataset.from_arrays({"x": np.arange(5)}, transform=even)
        >>> [int(row["x"]) for row in dataset.head()]
        [0, 2, 4]
    """

    def _rows(self, call: Call, row: Row, views: Views) -> Iterable[Row]:
        result = call(row)
        if isinstance(result, np.ndarray) and result.size != 1:
            raise _WrongResult(result, "True or False", "Reduce it with any() or all()")
        if isinstance(result, Mapping | Iterator):
            raise _WrongResult(result, "True or False", "Return whether to keep the row")
        return (row,) if result else ()


class FlatMap(RowFunction):
    """A transform that replaces each row with any number of rows.

    The number of rows is then unknown in advance, so the loader has no `len()`.

    Args:
        function: Takes a row as a dict, and yields rows or returns a list of them. If it has a
            parameter named `rng`, that gets a seeded `numpy.random.Generator`.

    Example:
        >>> both_signs = sl.FlatMap(lambda row: [row, {"x": -row["x"]}])
        >>> dataset = sl.Dataset.from_arrays({"x": [1, 2]}, transform=both_signs)
        >>> [int(row["x"]) for row in dataset.head()]
        [1, -1, 2, -2]
    """

    def _rows(self, call: Call, row: Row, views: Views) -> Iterable[Row]:
        result = call(row)
        if isinstance(result, Mapping) or not isinstance(result, Iterable):
            raise _WrongResult(result, "a list of rows", "Yield dicts, or return a list of them")
        return (views.detached({**as_dict(item)}) for item in result)


class Batched(Function):
    """A transform that calls a function on many rows at once, as a dict of columns.

    Each call gets records that are read together, not one of the loader's batches. That is some
    hundreds of them, or fewer if the function draws random numbers. If the function raises, it is
    called again on shorter runs, and all records of a run for which it raises count as bad.

    Args:
        function: Takes a dict of columns, and returns one with the same number of rows. If it has a
            parameter named `rng`, that gets a seeded `numpy.random.Generator`.

    Example:
        >>> square = sl.Batched(lambda columns: {"x": columns["x"] ** 2})
        >>> dataset = sl.Dataset.from_arrays({"x": [1, 2, 3]}, transform=square)
        >>> [int(row["x"]) for row in dataset.head()]
        [1, 4, 9]
    """


def as_dict(result: Any) -> Mapping[str, Any]:
    """Return a function's result, or raise if it is not a mapping."""
    if not isinstance(result, Mapping):
        raise _WrongResult(result, "a dict", "Return the columns by name")
    return result


def fail_records(
    label: str, error: Exception, records: Records, origins: Iterable[int], what: str = ""
) -> None:
    """Mark records as bad because a function raised, or returned the wrong type."""
    remedy = "Correct it; or if the record is at fault, let skip_errors= leave it out"
    message = describe_failure(label, error, what, remedy)
    for origin in origins:
        records.fail(origin, TransformError, message)
        if isinstance(error, HOST_ERRORS):
            records.faults[origin].__context__ = error.with_traceback(None)


def describe_failure(label: str, error: Exception, what: str, remedy: str) -> str:
    """The message for an error that the caller of a function has caught."""
    if isinstance(error, _WrongResult):
        return f"{label} {error}"
    assert error.__traceback__ is not None
    lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
    return f"{label} raised {type(error).__name__}{what}. {remedy}.\n\n{''.join(lines).rstrip()}"
