"""Storage for URLs (S3, Google Cloud Storage, Azure, HTTP, the Hub and others), through fsspec.

- `storage.py` is the `Storage` for one bucket or host. It schedules requests and prefetches.
- `driver.py` makes single attempts through an fsspec file system, and `blocking.py` does so for
  file systems without coroutines.
- `s3.py`, `gcs.py`, `azure.py`, `web.py`, `hub.py` and `ftp.py` are the drivers that know more
  about one store: how it reads a range of one version in one request, and how it reports failures.
- `replies.py` checks an HTTP reply to a request for a range.
- `retries.py` repeats attempts, and `failures.py` says which ones are worth it.
"""

import os
import re
import threading
from functools import cache

from shardline_loader.errors import Error, Refused, printable

from ...extras import require
from ..base import Storage, is_http, split_version
from .azure import Azure
from .blocking import Blocking
from .driver import Driver
from .failures import final_error
from .ftp import Ftp
from .gcs import Gcs
from .hub import Hub
from .s3 import S3, VersionedS3
from .storage import RemoteStorage
from .web import Web

__all__ = ["connect"]

# By the package or module of fsspec's file system, so that every name of a protocol is covered.
_DRIVERS: dict[str, type[Driver]] = {
    "s3fs": S3,
    "gcsfs": Gcs,
    "adlfs": Azure,
    "huggingface_hub": Hub,
    "fsspec.implementations.http": Web,
    "fsspec.implementations.ftp": Ftp,
}
# How S3, Azure and Google URLs name a version. Some drivers ignore it unless they are configured
# for versions.
_VERSIONED = re.compile(r"[?&](versionid|generation)=", re.IGNORECASE)

_connecting = threading.Lock()


def connect(url: str) -> Storage:
    """The storage for this URL. Each process keeps one connection per bucket or host."""
    version = split_version(url)[1]
    if not version and _VERSIONED.search(url) and not is_http(url):
        raise Refused(
            f"{printable(url)}: a version can be named only as s3://BUCKET/KEY?versionId=ID. "
            "Copy that version to a name of its own, or leave the version out to read the latest."
        )
    with _connecting:
        return _connection("/".join(url.split("/")[:3]), bool(version), os.getpid())


@cache
def _connection(root: str, versioned: bool, pid: int) -> Storage:
    """`pid` is in the cache key because a forked child lacks the event loop's thread."""
    fsspec = require("fsspec", "remote")
    try:
        kind = fsspec.get_filesystem_class(root.partition("://")[0])
        known = _DRIVERS.get(kind.__module__) or _DRIVERS.get(kind.__module__.partition(".")[0])
        driver = VersionedS3 if versioned else known or (Driver if kind.async_impl else Blocking)
        return RemoteStorage(driver(root))
    except AttributeError as error:
        raise final_error(root, error) from error
    except (ImportError, ValueError, OSError) as error:
        raise Error(
            f"{printable(root)}: fsspec can't open this ({printable(str(error))}). Check the URL, "
            "and install its driver, such as s3fs, gcsfs, adlfs, huggingface_hub or aiohttp."
        ) from error
