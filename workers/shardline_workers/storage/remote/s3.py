"""The driver for S3, which checks the object's ETag as part of each read."""

from typing import Any

from shardline_loader.errors import NoFiles, printable
from shardline_loader.shards import Shard

from ...extras import require
from ..base import changed_error
from .driver import Driver, Version


class S3(Driver):
    def _file_system(self, **options: Any) -> Any:
        # The drivers' own retries would multiply ours, and they pause for whole seconds.
        config = {
            "max_pool_connections": self.requests_at_once,
            "retries": {"total_max_attempts": 1},
        }
        config |= require("fsspec", "remote").config.conf.get("s3", {}).get("config_kwargs", {})
        fs = super()._file_system(config_kwargs=config, **{"version_aware": False} | options)
        fs.retries = 1
        return fs

    async def make_folder(self, folder: str) -> None:
        """Do nothing: S3 has no folders, and s3fs would try to create the bucket."""

    async def read(self, shard: Shard, offset: int, size: int) -> bytes:
        bucket, key, version = self._fs.split_path(shard.path)
        response = await self.call(
            "call_s3",  # unlike cat_file, it takes a condition
            "get_object",
            Bucket=bucket,
            Key=key,
            Range=f"bytes={offset}-{offset + size - 1}",
            IfMatch=shard.stamp,
            **({"VersionId": version} if version else {}),
            **self._fs.req_kw,
        )
        try:
            if response["ETag"] != shard.stamp:  # some servers ignore the condition
                raise changed_error(shard.path)
            return bytes(await response["Body"].read())
        finally:
            response["Body"].close()


class VersionedS3(S3):
    """For URLs with `?versionId=` alone, since its listings need more permissions."""

    def _file_system(self, **options: Any) -> Any:
        return super()._file_system(version_aware=True)

    async def look_up(self, path: str) -> Version | None:
        try:
            if version := await super().look_up(path):
                return version
        except FileNotFoundError:
            pass
        raise NoFiles(
            f"there is no such version of an object: '{printable(path)}'. Check the key and "
            "the version. A folder or a pattern has no version: list the objects instead."
        )
