"""Retries remote requests with exponential backoff, and turns final failures into `sl.Error`s."""

import asyncio
import errno
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from shardline_loader.errors import Error, NoFiles, printable

from .base import Forbidden, changed_error

Result = TypeVar("Result")

_ATTEMPTS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 15.0
_ATTEMPT_SECONDS = 20.0
_SLOWEST_BYTES_PER_SECOND = 2**16

# Matched by class name, since they come from libraries that only some drivers import.
_NETWORK_ERRORS = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
}
_TRANSIENT_ERRNOS = {errno.EAGAIN, errno.EBUSY, errno.EIO}
_jitter = random.Random()  # the global generator belongs to the transforms


class ShortRead(ConnectionError):
    """The server sent fewer bytes than were requested."""


async def with_retries(
    url: str, request: Callable[[], Awaitable[Result]], size: int, slots: asyncio.Semaphore
) -> Result:
    """Run `request`, and retry it after transient errors.

    Each attempt holds one of the `slots`, and has a timeout long enough to transfer `size` bytes.
    """
    seconds = _ATTEMPT_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
    attempt = 0
    while True:
        try:
            async with slots, asyncio.timeout(seconds):
                return await request()
        except Error:
            raise
        except Exception as error:
            attempt += 1
            if not _is_transient(error):
                raise _permanent_error(url, error) from error
            if attempt == _ATTEMPTS:
                why = _describe(error) if str(error) else f"no answer in {seconds:.0f} s"
                raise Error(
                    f"{printable(url)}: {attempt} attempts have failed, the last with: {why}. "
                    "Check the endpoint and the network, then resume from a saved state."
                ) from error
        pause = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** (attempt - 1))
        await asyncio.sleep(pause * _jitter.uniform(0.5, 1))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: Exception) -> int | None:
    """The HTTP status of a botocore, aiohttp or gcsfs error, if it has one."""
    for cause in _causes(error):
        if _is_network_error(cause):
            break  # deeper causes have codes that are not HTTP statuses
        if isinstance(response := getattr(cause, "response", None), dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(cause, "status", None) or getattr(cause, "code", None)
        if isinstance(status, int) and 300 <= status < 600:
            return status
    return None


def _is_network_error(error: BaseException) -> bool:
    return any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__)


def _is_transient(error: Exception) -> bool:
    if (status := _status(error)) is not None:
        return status in (408, 429) or (status >= 500 and status != 501)
    return any(
        getattr(cause, "errno", None) in _TRANSIENT_ERRNOS or _is_network_error(cause)
        for cause in _causes(error)
    )


def _permanent_error(url: str, error: Exception) -> Error:
    status, where = _status(error), printable(url)
    if status in (412, 416):
        return changed_error(url)
    if status in (401, 403) or isinstance(error, PermissionError):
        return Forbidden(
            f"{where}: access is forbidden ({_describe(error)}). "
            "Check the credentials in the workers' environment, and what they permit."
        )
    if status == 404 or isinstance(error, FileNotFoundError | NotADirectoryError):
        return NoFiles(f"there is no file '{where}'. Check the URL.")
    return Error(f"{where}: {_describe(error)}. Check the URL, the endpoint and the credentials.")


def _describe(error: Exception) -> str:
    return printable(f"{type(error).__name__}: {error}".rstrip("."))
