"""Where files are kept: on this machine, or behind a URL."""

from shardline_loader.manifest import is_url

from .base import Storage
from .local import LOCAL


def storage_of(path: str) -> Storage:
    if not is_url(path):
        return LOCAL
    from .remote import connect  # asyncio alone would slow every start

    return connect(path)
