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
from ..base import changed_error
from .blocking import Blocking
from .driver import Version, names_in
from .failures import BadStatus, status_of
from .replies import Reply, range_headers

_MAX_LOCATIONS = 2**14
_EXPIRED = (400, 401, 403, 404, 410)  # what a signed URL may answer once it is too old


class Hub(Blocking):
    requests_at_once = 16

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._hub, self._fs = require("huggingface_hub", "remote"), self._file_system()
        self._locations: dict[tuple[str, str], str] = {}  # by path and stamp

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
            url, version = self._locate(path)
        except Exception as error:
            if status_of(error) == 404 and self._entries(path):
                return None
            raise
        if version.size is not None:
            return version
        with self._get(path, url, version.stamp, 0, 1) as (_, reply):
            return reply.version()

    def _entries(self, folder: str) -> dict[str, bool]:
        """The instance would keep each listing for good."""
        self._resolve(folder)
        return names_in(self._fs.ls(folder, detail=True, refresh=True), self._fs, folder)

    def _read(self, shard: Shard, offset: int, size: int, _: object) -> bytes:
        if url := self._locations.get((shard.path, shard.stamp)):
            try:
                return self._download(shard, url, offset, size)
            except BadStatus as error:
                if error.status not in _EXPIRED or self._is_hub(url):
                    raise
        url, version = self._locate(shard.path)
        if version.stamp != shard.stamp:
            raise changed_error(shard.path)
        return self._download(shard, url, offset, size)

    def _locate(self, path: str) -> tuple[str, Version]:
        """Ask the Hub for the file's current version, and the URL of its contents."""
        found = self._hub.get_hf_file_metadata(self._resolve(path)[0], token=self._fs.token)
        if len(self._locations) >= _MAX_LOCATIONS:
            self._locations.clear()
        self._locations[path, found.etag or ""] = found.location
        return found.location, Version(found.size, found.etag or "")

    def _download(self, shard: Shard, url: str, offset: int, size: int) -> bytes:
        with self._get(shard.path, url, shard.stamp, offset, size) as (response, reply):
            reply.require(shard, offset, size)
            data: bytes = response.read() if hasattr(response, "read") else response.content
            return data

    @contextmanager
    def _get(
        self, path: str, url: str, stamp: str, offset: int, size: int
    ) -> Iterator[tuple[Any, Reply]]:
        """Request a range from the URL that `_locate` gave for this stamp."""
        headers = range_headers(offset, size)
        if self._is_hub(url):  # the token is for no other host
            headers |= self._hub.utils.build_hf_headers(token=self._fs.token)
        with self._request(url, headers) as response:
            # Any other URL names one version. This one names a branch, which may have moved.
            if self._is_hub(url) and "/resolve/" in url:
                first = (*response.history, response)[0].headers
                tag = first.get("X-Linked-ETag") or response.headers.get("ETag", "")
                stamp = tag.removeprefix("W/").strip('"')
            yield response, Reply(path, response.status_code, response.headers, stamp)

    def _is_hub(self, url: str) -> bool:
        return urlsplit(url)[:2] == urlsplit(str(self._fs.endpoint))[:2]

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
