"""The driver for the Hugging Face Hub. Files are read over HTTP, with the Hub's own client.

The Hub redirects to a signed URL for the contents of a large file, and limits how often it does.
So that URL is kept, and used until it expires.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

from shardline_loader.shards import Shard

from ...extras import require
from .blocking import Blocking
from .driver import Version, names_in
from .failures import BadStatus
from .replies import Reply, range_headers

_MAX_REDIRECTS_KEPT = 2**14


class Hub(Blocking):
    requests_at_once = 16

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._hub, self._fs = require("huggingface_hub", "remote"), self._file_system()
        self._redirects: dict[tuple[str, str], str] = {}  # by path and stamp

    @contextmanager
    def _borrowed(self) -> Iterator[Any]:
        """Threads can share one instance, and each new one would look up the repository again."""
        yield self._fs

    async def look_up(self, path: str) -> Version | None:
        return await self._in_thread(lambda _: self._look_up(path))

    async def entries(self, folder: str) -> dict[str, bool]:
        return await self._in_thread(lambda _: self._entries(folder))

    async def read(self, shard: Shard, offset: int, size: int) -> bytes:
        return await self._in_thread(partial(self._read, shard, offset, size))

    async def remove_empty_folder(self, folder: str) -> None:
        """Do nothing: a repository has no empty folders."""

    def _look_up(self, path: str) -> Version | None:
        if not self._resolve(path)[1]:
            return None
        try:
            with self._get(path, 0, 1) as (response, reply):
                version = reply.version()
                if reply.status == 206:
                    _body(response)  # so that the connection can be used again
                return version
        except BadStatus as error:
            if error.status == 404 and self._entries(path):
                return None
            raise

    def _entries(self, folder: str) -> dict[str, bool]:
        """The instance would keep each listing for good."""
        self._resolve(folder)
        return names_in(self._fs.ls(folder, detail=True, refresh=True), self._fs, folder)

    def _read(self, shard: Shard, offset: int, size: int, _: object) -> bytes:
        if url := self._redirects.get(key := (shard.path, shard.stamp)):
            with self._request(url, range_headers(offset, size)) as response:
                if response.status_code not in (400, 401, 403, 404, 410):
                    reply = Reply(shard.path, response.status_code, response.headers, shard.stamp)
                    reply.require(shard, offset, size)
                    return _body(response)
            self._redirects.pop(key, None)
        with self._get(shard.path, offset, size) as (response, reply):
            reply.require(shard, offset, size)
            return _body(response)

    @contextmanager
    def _get(self, path: str, offset: int, size: int) -> Iterator[tuple[Any, Reply]]:
        """Request a range from the Hub itself, and keep the URL that it redirects to."""
        url = self._resolve(path)[0]
        headers = self._hub.utils.build_hf_headers(token=self._fs.token)
        with self._request(url, headers | range_headers(offset, size)) as response:
            linked = [each.headers.get("X-Linked-ETag") for each in (*response.history, response)]
            stamp = next(filter(None, linked), response.headers.get("ETag", "")).removeprefix("W/")
            final = str(response.url)
            if any(linked) and urlsplit(final).netloc != urlsplit(url).netloc:
                if len(self._redirects) >= _MAX_REDIRECTS_KEPT:
                    self._redirects.clear()
                self._redirects[path, stamp] = final
            yield response, Reply(path, response.status_code, response.headers, stamp)

    def _request(self, url: str, headers: dict[str, str]) -> Any:
        """A context for a reply whose body is not yet read. Before 1.0, the client was requests."""
        client = self._hub.get_session()
        options = {"headers": headers, "timeout": self._hub.constants.HF_HUB_DOWNLOAD_TIMEOUT}
        if callable(client.stream):
            return client.stream("GET", url, follow_redirects=True, **options)
        return client.get(url, stream=True, **options)

    def _resolve(self, path: str) -> tuple[str, str]:
        """The path's HTTP URL, and its part within the repository or bucket."""
        try:
            found = self._fs.resolve_path(path)
        except (FileNotFoundError, NotImplementedError, ValueError) as error:
            self._fs = self._file_system()  # the instance would remember that it is missing
            raise FileNotFoundError(errno.ENOENT, str(error)) from None
        if bucket := getattr(found, "bucket_id", None):
            return f"{self._fs.endpoint}/buckets/{bucket}/resolve/{quote(found.path)}", found.path
        url = self._hub.hf_hub_url(
            found.repo_id,
            found.path_in_repo,
            repo_type=found.repo_type,
            revision=found.revision,
            endpoint=self._fs.endpoint,
        )
        return url, found.path_in_repo


def _body(response: Any) -> bytes:
    data: bytes = response.read() if hasattr(response, "read") else response.content
    return data
