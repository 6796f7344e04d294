"""Reports rows or batches whose bytes don't fit their header as an error of the service."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from msgspec import DecodeError

from ..errors import Error, ServiceError, printable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def garbled(why: object) -> ServiceError:
    return ServiceError(
        f"a worker's result is garbled ({printable(str(why))[:200]}). Check that the workers have "
        "this build of Shardline, and that no transform writes to memory that it doesn't own."
    )


def decodes_result(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a function whose only errors are those of bad bytes."""

    @wraps(function)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except Error:
            raise
        except (ValueError, TypeError, IndexError, DecodeError, RecursionError) as error:
            raise garbled(error) from error

    return checked
