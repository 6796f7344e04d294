"""The driver for Google Cloud Storage.

An object's version is its generation. Its ETag would also change with its metadata.
"""

from contextlib import suppress
from functools import partial
from typing import Any

from shardline_loader.shards import Shard

from ..base import changed_error
from .driver import Driver, Version
from .replies import compressed_error, range_headers

# Marks the stamp of an object in a zonal bucket. Only gcsfs can read one, over gRPC.
_ZONAL = "zonal "


class Gcs(Driver):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        # gcsfs has no setting for its retries, which a decorator adds to this method.
        request = type(self._fs)._request
        once = partial(getattr(request, "__wrapped__", request), self._fs)
        self._fs._request = partial(_request, once)

    async def look_up(self, path: str) -> Version | None:
        """gcsfs's `info` lists as well, which costs more and needs another permission."""
        bucket, key, _ = self._fs.split_path(path)
        if key and not path.endswith("/"):
            with suppress(FileNotFoundError):
                found = await self.call("call", "GET", "b/{}/o/{}", bucket, key, json_out=True)
                if found.get("contentEncoding") == "gzip":
                    raise compressed_error(path)
                zonal = _ZONAL if found.get("storageClass") == "RAPID" else ""
                return Version(int(found["size"]), f"{zonal}{found['generation']}")
        return await super().look_up(path)

    async def read(self, shard: Shard, offset: int, size: int) -> bytes:
        if shard.stamp.startswith(_ZONAL):
            return await super().read(shard, offset, size)
        try:
            headers, data = await self.call(
                "call",  # unlike cat_file, it takes a condition
                "GET",
                self._fs.url(shard.path),
                headers=range_headers(offset, size),
                ifGenerationMatch=shard.stamp,
            )
        except FileExistsError:  # gcsfs's error for a condition that fails
            raise changed_error(shard.path) from None
        if headers.get("x-goog-generation", shard.stamp) != shard.stamp:
            raise changed_error(shard.path)
        return bytes(data)


async def _request(once: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        return await once(*arguments, **keywords)
    except OSError as error:
        if str(error).startswith("Forbidden"):  # gcsfs relies on this text too
            raise PermissionError(str(error)) from None
        raise
