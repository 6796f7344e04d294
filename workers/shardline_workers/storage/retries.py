"""Trying a request again: which failures may pass, for how long, and what the others mean."""

import asyncio
import errno
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from shardline_loader.errors import Error, NoFiles, printable

from .base import Forbidden, changed

Result = TypeVar("Result")

_ATTEMPTS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 15.0
_ATTEMPT_SECONDS = 20.0
_SLOWEST_BYTES_PER_SECOND = 2**16

# By name, since each is from a library that only some storages load.
_NETWORK_ERRORS = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
}
_PASSING_CODES = {errno.EAGAIN, errno.EBUSY, errno.EIO}
_jitter = random.Random()  # the global generator belongs to the transforms


class ShortRead(ConnectionError):
    """Fewer bytes came than were asked for."""


async def persist(
    url: str, request: Callable[[], Awaitable[Result]], size: int, slots: asyncio.Semaphore
) -> Result:
    """Each attempt takes a slot, and has a deadline that allows for `size` bytes."""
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
            if not _may_pass(error):
                raise _lasting(url, error) from error
            if attempt == _ATTEMPTS:
                why = _words(error) if str(error) else f"no answer in {seconds:.0f} s"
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
    """The HTTP status, from where botocore, aiohttp or gcsfs keep it."""
    for cause in _causes(error):
        if _is_network_error(cause):
            break  # what lies beneath has codes of its own, which no server sent
        if isinstance(response := getattr(cause, "response", None), dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(cause, "status", None) or getattr(cause, "code", None)
        if isinstance(status, int) and 300 <= status < 600:
            return status
    return None


def _is_network_error(error: BaseException) -> bool:
    return any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__)


def _may_pass(error: Exception) -> bool:
    if (status := _status(error)) is not None:
        return status in (408, 429) or (status >= 500 and status != 501)
    return any(
        getattr(cause, "errno", None) in _PASSING_CODES or _is_network_error(cause)
        for cause in _causes(error)
    )


def _lasting(url: str, error: Exception) -> Error:
    status, where = _status(error), printable(url)
    if status in (412, 416):
        return changed(url)
    if status in (401, 403) or isinstance(error, PermissionError):
        return Forbidden(
            f"{where}: access is forbidden ({_words(error)}). "
            "Check the credentials in the workers' environment, and what they permit."
        )
    if status == 404 or isinstance(error, FileNotFoundError | NotADirectoryError):
        return NoFiles(f"there is no file '{where}'. Check the URL.")
    return Error(f"{where}: {_words(error)}. Check the URL, the endpoint and the credentials.")


def _words(error: Exception) -> str:
    return printable(f"{type(error).__name__}: {error}".rstrip("."))
