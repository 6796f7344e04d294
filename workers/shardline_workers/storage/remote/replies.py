"""Reads the status and headers of an HTTP reply to a request for a range, from any HTTP client."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from shardline_loader.errors import Error, printable
from shardline_loader.shards import Shard

from ..base import changed_error
from .driver import Version
from .failures import BadStatus

_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+)")


def range_headers(offset: int, size: int) -> dict[str, str]:
    """A server that compresses a file on the way can't send a range of it."""
    return {"Range": f"bytes={offset}-{offset + size - 1}", "Accept-Encoding": "identity"}


def compressed_error(path: str) -> Error:
    return Error(
        f"{printable(path)}: the server sends this file with a Content-Encoding, and so not in "
        "ranges. Turn off its compression, or upload the file again without that header."
    )


class Reply(NamedTuple):
    """The start of a reply. Check it before reading the body, which may be the whole file."""

    path: str
    status: int
    headers: Mapping[str, str]  # that ignore case
    stamp: str

    def version(self) -> Version:
        """The version of the file. Raises if the request has failed."""
        if self.status == 416:  # the range starts after the file's end
            return Version(self._range()[1] or 0, self.stamp)
        if self.status not in (200, 206):
            raise BadStatus(self.status, self.headers)
        length = self.headers.get("Content-Length")
        if self.headers.get("Content-Encoding", "identity") not in ("identity", ""):
            # A range of a file that is stored compressed is fine: it is read as such a shard.
            span = re.match(r"bytes (\d+)-(\d+)", self.headers.get("Content-Range", ""))
            if not span or length != str(int(span[2]) + 1 - int(span[1])):
                raise compressed_error(self.path)
        if self.status == 206:
            return Version(self._range()[1], self.stamp)
        return Version(int(length) if length else None, self.stamp)

    def require(self, shard: Shard, offset: int, size: int) -> None:
        """Raise unless the body is this range of the listed version of the shard."""
        total, stamp = self.version()
        if self.status == 416 or stamp != shard.stamp or total not in (None, shard.size):
            raise changed_error(self.path)
        if self._range()[0] != offset if self.status == 206 else size != shard.size:
            raise ranges_ignored(self.path)

    def _range(self) -> tuple[int | None, int | None]:
        """The offset of the body, and the size of the file."""
        found = _CONTENT_RANGE.fullmatch(self.headers.get("Content-Range", ""))
        return (int(found[1] or 0), int(found[2])) if found else (None, None)


def ranges_ignored(path: str) -> Error:
    return Error(
        f"{printable(path)}: the server ignores requests for a range of bytes. "
        "Download the file, or use another server."
    )
