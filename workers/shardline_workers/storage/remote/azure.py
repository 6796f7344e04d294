"""The driver for Azure Blob Storage. Azure checks the blob's ETag as part of each read."""

import asyncio
from typing import Any

from shardline_loader.shards import Shard

from ...extras import require
from .driver import Driver, Version, version_in
from .replies import Reply, compressed_error, range_headers

_COPY_POLL_SECONDS = 0.2


class Azure(Driver):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        # adlfs has no setting for the SDK's retries, which pause for 15 s and more.
        self._fs.service_client._config.retry_policy.total_retries = 0

    async def look_up(self, path: str) -> Version | None:
        info = await self.call("info", path)
        if getattr(info.get("content_settings"), "content_encoding", None) in ("gzip", "deflate"):
            raise compressed_error(path)
        return version_in(info)

    async def read(self, shard: Shard, offset: int, size: int) -> bytes:
        """Send the request through the SDK's pipeline. `download_blob` has retries of its own."""
        blob, headers = self._blob(shard.path), range_headers(offset, size)
        headers["x-ms-range"] = headers.pop("Range")
        headers |= {"If-Match": shard.stamp, "x-ms-version": blob.api_version}
        request = require("azure.core.rest", "remote").HttpRequest("GET", blob.url, headers=headers)
        async with (await blob._pipeline.run(request, stream=True)).http_response as response:
            stamp = response.headers.get("ETag", "")
            Reply(shard.path, response.status_code, response.headers, stamp).require(
                shard, offset, size
            )
            return bytes(await response.read())

    async def copy(self, source: str, target: str) -> None:
        """Azure may finish a copy after it has answered, and needs the source until then."""
        await super().copy(source, target)
        blob = self._blob(target)
        while (copy := (await blob.get_blob_properties()).copy).status == "pending":
            await asyncio.sleep(_COPY_POLL_SECONDS)
        if copy.status not in ("success", None):
            raise ConnectionError(f"the copy has {copy.status}: {copy.status_description}")

    def _blob(self, path: str) -> Any:
        container, name, _ = self._fs.split_path(path)
        return self._fs.service_client.get_blob_client(container, name)
