"""The kinds of users' functions, and what each may return."""

import inspect
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.errors import TransformError

from ..chunk import Records
from . import global_generators
from .views import Row, Views

Call: TypeAlias = Callable[[Row], Any]


class _WrongResult(Exception):
    def __init__(self, result: Any, wanted: str, remedy: str) -> None:
        found = "None" if result is None else type(result).__name__
        super().__init__(f"gave {found} where {wanted} belongs. {remedy}.")


class Function:
    """A user's function, wrapped to say what it is given and what it returns."""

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
        """For the range with this key. `step` is its place in a run of row functions."""
        if self._wants_rng:
            return partial(self.function, rng=global_generators.function_rng(key, step))
        return self.function


class RowFunction(Function, ABC):
    @abstractmethod
    def _rows(self, call: Call, row: Row, views: Views) -> Iterable[Row]:
        """What becomes of the row. `call` is the bound function."""


class Map(RowFunction):
    """What a bare function in `transform=` becomes."""

    def __repr__(self) -> str:
        return self._name

    def _rows(self, call: Call, row: Row, views: Views) -> Iterable[Row]:
        result = call(row)
        if type(result) is dict or isinstance(result, Mapping):  # the first test is much quicker
            # Letting go of the function's dict shows `detached` which arrays it has not kept.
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


class Filter(RowFunction):
    """Keeps the rows for which the function is true."""

    def _rows(self, call: Call, row: Row, views: Views) -> Iterable[Row]:
        result = call(row)
        if isinstance(result, np.ndarray) and result.size != 1:
            raise _WrongResult(result, "True or False", "Reduce it with any() or all()")
        if isinstance(result, Mapping | Iterator):
            raise _WrongResult(result, "True or False", "Return whether to keep the row")
        return (row,) if result else ()


class FlatMap(RowFunction):
    """Replaces each row with the rows that the function returns or yields."""

    def _rows(self, call: Call, row: Row, views: Views) -> Iterable[Row]:
        result = call(row)
        if isinstance(result, Mapping) or not isinstance(result, Iterable):
            raise _WrongResult(result, "a list of rows", "Yield dicts, or return a list of them")
        return (views.detached({**as_dict(item)}) for item in result)


class Batched(Function):
    """A function from a dict of columns to another with as many rows, called per range."""


def as_dict(result: Any) -> Mapping[str, Any]:
    if not isinstance(result, Mapping):
        raise _WrongResult(result, "a dict", "Return the columns by name")
    return result


def fail_records(
    label: str, error: Exception, records: Records, origins: Iterable[int], what: str = ""
) -> None:
    """Mark the records for which a function raised, or gave the wrong kind of result."""
    if isinstance(error, _WrongResult):
        message = f"{label} {error}"
    else:
        assert error.__traceback__ is not None
        lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
        message = (
            f"{label} raised {type(error).__name__}{what}. Correct it; or if the record is at "
            f"fault, let skip_errors= leave it out.\n\n{''.join(lines).rstrip()}"
        )
    for origin in origins:
        records.fail(origin, TransformError, message)
