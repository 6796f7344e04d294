"""The driver for HTTP. It sends only GETs to read, since a presigned URL is valid for no HEAD."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from shardline_loader.credentials import is_signed
from shardline_loader.shards import Shard

from ...extras import require
from .driver import Driver, Version
from .failures import BadStatus, status_of
from .replies import Reply, range_headers

# Statuses that mean the same everywhere. With any other of 4xx, a server just declines to answer:
# for an expired signature, or for a folder.
_PLAIN = (404, 408, 410, 429)


class Web(Driver):
    async def look_up(self, path: str) -> Version | None:
        async with self._get(path, 0, 1) as (response, reply):
            # A folder is a page of links. Servers add a slash to its URL by a redirect.
            folder = self._url(path).path.rstrip("/") + "/"
            if response.ok and response.url.path == folder and response.content_type == "text/html":
                return None
            version = reply.version()
            if response.status == 206:
                await response.read()  # so that the connection can be used again
            return version

    async def entries(self, folder: str) -> dict[str, bool]:
        async with _declined():
            return await super().entries(folder)

    async def read(self, shard: Shard, offset: int, size: int) -> bytes:
        async with self._get(shard.path, offset, size) as (response, reply):
            reply.require(shard, offset, size)
            data: bytes = await response.read()
            return data

    @asynccontextmanager
    async def _get(self, path: str, offset: int, size: int) -> AsyncIterator[tuple[Any, Reply]]:
        session, options = await self._fs.set_session(), dict(self._fs.kwargs)
        options["headers"] = {**options.get("headers", {}), **range_headers(offset, size)}
        options["auto_decompress"] = False
        async with _declined(), session.get(self._url(path), **options) as response:
            headers = response.headers
            stamp = headers.get("ETag", "").removeprefix("W/") or headers.get("Last-Modified", "")
            yield response, Reply(path, response.status, headers, stamp)

    def _url(self, path: str) -> Any:
        """A signature may cover the URL's exact spelling, so a signed one is not quoted anew."""
        if is_signed(path) and re.fullmatch(r"[!-~]+", path):
            return require("yarl", "remote").URL(path, encoded=True)
        return self._fs.encode_url(path)


@asynccontextmanager
async def _declined() -> AsyncIterator[None]:
    try:
        yield
    except (BadStatus, require("aiohttp", "remote").ClientResponseError) as error:
        if (status := status_of(error)) and 400 <= status < 500 and status not in _PLAIN:
            raise PermissionError(f"HTTP status {status}") from None
        raise
