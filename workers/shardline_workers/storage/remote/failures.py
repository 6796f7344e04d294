"""Tells transient failures from final ones, and turns those into `sl.Error`s.

The errors come from libraries that only some drivers import, so they are known by their names and
attributes.
"""

import errno
import re
from collections.abc import Iterator, Mapping
from typing import Any

from shardline_loader.errors import Error, NoFiles, printable

from ..base import Forbidden, changed_error

_NETWORK_ERRORS = {
    *("ConnectionError", "TimeoutError"),  # Python's, botocore's and requests'
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("HTTPClientError", "IncompleteReadError", "ResponseParserError"),  # botocore
    *("ServiceRequestError", "ServiceResponseError"),  # Azure
    *("NetworkError", "RemoteProtocolError", "TimeoutException"),  # httpx
    *("ChunkedEncodingError", "Timeout"),  # requests
}
_TRANSIENT_ERRNOS = {errno.EAGAIN, errno.EBUSY, errno.EIO}
# S3 and its imitators send some of these with the status 400 or 403.
_TRANSIENT_CODE = re.compile(
    r".*Throttl.*|SlowDown.*|TooManyRequests.*|(Request|Bandwidth)LimitExceeded"
    r"|RequestTimeout.*|PriorRequestNotComplete|OperationAborted|InternalError"
)
_EXPIRED_CODES = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}  # with the status 400


class BadStatus(Exception):
    """An HTTP reply that reports a failure, with the `code` in its body if there is one."""

    def __init__(self, status: int, headers: Mapping[str, str], code: str = "") -> None:
        super().__init__(f"HTTP status {status} {code}".rstrip())
        self.status, self.headers, self.code = status, headers, code


class ShortRead(ConnectionError):
    """The server sent fewer bytes than were requested."""


class Missing(NoFiles):
    """The storage says that there is no such file."""


def is_transient(error: Exception) -> bool:
    if any(_TRANSIENT_CODE.fullmatch(_code(cause)) for cause in causes(error)):
        return True
    if (status := status_of(error)) is not None:
        return status in (408, 429) or (status >= 500 and status != 501)
    return any(
        getattr(cause, "errno", None) in _TRANSIENT_ERRNOS or _is_network_error(cause)
        for cause in causes(error)
    )


def requested_pause(error: Exception) -> float:
    """The seconds that the server asks to wait, by `Retry-After` or by the Hub's `RateLimit`."""
    for cause in causes(error):
        headers = getattr(getattr(cause, "response", cause), "headers", None) or {}
        if (seconds := headers.get("Retry-After", "")).isdecimal():
            return float(seconds)
        if used_up := re.search(r"\br=0; *t=(\d+)", headers.get("RateLimit", "")):
            return float(used_up[1])
    return 0.0


def final_error(url: str, error: Exception) -> Error:
    status, where = status_of(error), printable(url)
    if isinstance(error, AttributeError):  # some drivers here use their libraries' private parts
        return Error(
            f"{where}: the installed version of this storage's driver does not work with Shardline "
            f"({describe(error)}). Install an earlier version of it, or upgrade Shardline."
        )
    if status in (412, 416):
        return changed_error(url)
    expired = any(_code(cause) in _EXPIRED_CODES for cause in causes(error))
    if status in (401, 403) or expired or isinstance(error, PermissionError):
        return Forbidden(
            f"{where}: access is forbidden ({describe(error)}). Check the credentials in the "
            "workers' environment and what they permit, or whether a signed URL has expired."
        )
    if status in (404, 410) or isinstance(error, FileNotFoundError | NotADirectoryError):
        return Missing(f"there is no file '{where}'. Check the URL.")
    return Error(f"{where}: {describe(error)}. Check the URL, the endpoint and the credentials.")


def describe(error: Exception) -> str:
    name = "" if isinstance(error, BadStatus) else f"{type(error).__name__}: "
    return printable(" ".join(f"{name}{error}".split()).rstrip("."))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def status_of(error: Exception) -> int | None:
    """The HTTP status of the reply that caused the error, if one did."""
    for cause in causes(error):
        if _is_network_error(cause):
            break  # deeper causes have codes that are not HTTP statuses
        response: Any = getattr(cause, "response", None)
        if isinstance(response, dict):  # botocore
            found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
        else:  # Azure and the Hub, then aiohttp, then gcsfs
            found = [getattr(response, "status_code", None)]
            found += [getattr(cause, "status", None) or getattr(cause, "code", None)]
        for status in found:
            if isinstance(status, int) and 300 <= status < 600:
                return status
    return None


def _code(error: BaseException) -> str:
    """S3's name for the failure."""
    if isinstance(response := getattr(error, "response", None), dict):
        return str(response.get("Error", {}).get("Code"))
    return error.code if isinstance(error, BadStatus) else ""


def _is_network_error(error: BaseException) -> bool:
    return any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__)
