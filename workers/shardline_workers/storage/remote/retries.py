"""Repeats a remote request after transient failures, with exponential backoff."""

import asyncio
import random
import traceback
from collections.abc import Awaitable, Callable
from typing import TypeVar

from shardline_loader.credentials import hide_credentials
from shardline_loader.errors import Error, printable

from .failures import describe, final_error, is_transient, requested_pause

Result = TypeVar("Result")

_ATTEMPTS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 15.0
_MAX_REQUESTED_SECONDS = 300.0  # for all of one request's pauses: the Hub's limits last that long
_ATTEMPT_SECONDS = 20.0
_SLOWEST_BYTES_PER_SECOND = 2**16

_jitter = random.Random()  # the global generator belongs to the transforms


async def with_retries(
    url: str, request: Callable[[], Awaitable[Result]], size: int, slots: asyncio.Semaphore
) -> Result:
    """Run `request`, and retry it after transient errors. Raises only `sl.Error`s.

    Each attempt holds one of the `slots`, and has a timeout long enough to transfer `size` bytes.
    """
    seconds = _ATTEMPT_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
    attempt, patience = 0, _MAX_REQUESTED_SECONDS
    while True:
        try:
            async with slots, asyncio.timeout(seconds):
                return await request()
        except Error:
            raise
        except Exception as error:
            attempt += 1
            if not is_transient(error):
                raise final_error(url, error) from _unless_secret(error)
            if attempt == _ATTEMPTS:
                why = describe(error) if str(error) else f"no answer in {seconds:.0f} s"
                raise Error(
                    f"{printable(url)}: {attempt} attempts have failed, the last with: {why}. "
                    "Check the endpoint and the network, then resume from a saved state."
                ) from _unless_secret(error)
            requested = min(requested_pause(error), patience)
        patience -= requested
        pause = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** (attempt - 1))
        await asyncio.sleep(requested + pause * _jitter.uniform(0.5, 1))


def _unless_secret(error: Exception) -> Exception | None:
    """The error as another's cause, or None if a traceback would then show a URL's credentials."""
    text = "".join(traceback.format_exception(error, limit=0))
    return error if hide_credentials(text) == text else None
