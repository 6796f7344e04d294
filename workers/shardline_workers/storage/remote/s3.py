"""The driver for S3, which checks the object's ETag as part of each read.

botocore spends more CPU on building a request and parsing its reply than a megabyte costs to
receive. So it builds only one HEAD request for a bucket, which settles all that the user's
configuration and the bucket's region decide. Each read repeats that as a GET with its own key and
range, and botocore still signs and sends it.
"""

import asyncio
import re
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import quote

from shardline_loader.errors import NoFiles, printable
from shardline_loader.shards import Shard

from ...extras import require
from .driver import Driver, Version
from .failures import BadStatus
from .replies import Reply, range_headers

_CODE = re.compile(rb"<Code>(\w+)</Code>")
# Collects the requests that botocore is about to sign for the current asyncio task.
_signed: ContextVar[list[tuple[Any, ...]]] = ContextVar("signed")


class _Model(NamedTuple):
    """What the requests to one bucket have in common."""

    url: str  # up to the key
    auth_path: str | None  # likewise, for the older kind of signature
    headers: dict[str, str]
    context: dict[str, Any]
    signer: Any
    session: Any


class S3(Driver):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._model: _Model | None = None
        self._modelling = asyncio.Lock()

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
        async with self._modelling:
            self._model = self._model or await self._find_model(bucket, key, version)
        model, key = self._model, quote(key, safe="/~")
        request = require("botocore.awsrequest", "remote").AWSRequest(
            "GET",
            model.url + key + (f"?versionId={quote(version, safe='')}" if version else ""),
            model.headers | range_headers(offset, size) | {"If-Match": shard.stamp},
            auth_path=model.auth_path and model.auth_path + key,
            stream_output=True,
        )
        request.context.update(model.context)
        await model.signer.sign("GetObject", request)
        response = await model.session.send(request.prepare())
        async with response.raw as body:
            if body.status >= 300:
                code = _CODE.search(await body.read())
                raise BadStatus(body.status, body.headers, code[1].decode() if code else "")
            reply = Reply(shard.path, body.status, body.headers, body.headers.get("ETag", ""))
            reply.require(shard, offset, size)
            data: bytes = await body.read()
            return data

    async def _find_model(self, bucket: str, key: str, version: str | None) -> _Model:
        await self._fs.set_session()
        client = await self._fs.get_s3(bucket)
        client.meta.events.register("before-sign.s3.HeadObject", _note, unique_id=__name__)
        signed: list[tuple[Any, ...]] = []
        _signed.set(signed)
        pinned = {"VersionId": version} if version else {}
        await self.call(
            "call_s3", "head_object", Bucket=bucket, Key=key, **pinned | self._fs.req_kw
        )
        request, headers, signer = signed[-1]  # the last, after any redirect to another region
        url, key = request.url.partition("?")[0], quote(key, safe="/~")
        auth_path = request.auth_path and request.auth_path.partition("?")[0].removesuffix(key)
        session = client._endpoint.http_session  # which has the user's proxy and certificates
        return _Model(url.removesuffix(key), auth_path, headers, request.context, signer, session)


def _note(request: Any, request_signer: Any, **_: Any) -> None:
    if (signed := _signed.get(None)) is not None:
        # The others identify this one request and its attempt.
        headers = {k: v for k, v in request.headers.items() if not k.startswith("amz-sdk-")}
        signed.append((request, headers, request_signer))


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
