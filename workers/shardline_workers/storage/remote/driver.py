"""Single attempts at the operations on one bucket or host, through any fsspec file system.

The coroutines run on fsspec's event loop. They raise the file system's own errors, or `sl.Error`s
that are final.
"""

from typing import Any, NamedTuple

from shardline_loader.shards import Shard

from ...extras import require
from ..base import changed_error

# The keys under which file systems report an object's version. The first one present is used.
_VERSION_KEYS = ("ETag", "etag", "last_modified", "modify", "mtime", "created")


class Version(NamedTuple):
    """A file's size, if the server tells it, and a token that changes whenever the file does."""

    size: int | None
    stamp: str


class Driver:
    """For a file system with coroutines. Subclasses replace what their store can do better."""

    requests_at_once = 64

    def __init__(self, root: str) -> None:
        self._root = root
        self._fs = self._file_system()

    def _file_system(self, **options: Any) -> Any:
        """A new instance, with the user's fsspec configuration."""
        return require("fsspec", "remote").url_to_fs(
            self._root, skip_instance_cache=True, use_listings_cache=False, **options
        )[0]

    async def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Call a public method of the file system. Its coroutine's name has an underscore."""
        return await getattr(self._fs, f"_{method}")(*arguments, **keywords)

    async def look_up(self, path: str) -> Version | None:
        """The file's current version, or None for a folder. Raises if there is neither."""
        return version_in(await self.call("info", path))

    async def entries(self, folder: str) -> dict[str, bool]:
        return names_in(await self.call("ls", folder, detail=True), self._fs, folder)

    async def read(self, shard: Shard, offset: int, size: int) -> bytes:
        """Read a range, then check the version, since fsspec has no conditional read."""
        data = await self._cat(shard.path, offset, offset + size)
        if await self.look_up(shard.path) != (shard.size, shard.stamp):
            raise changed_error(shard.path)
        return data

    async def _cat(self, path: str, start: int, end: int) -> bytes:
        return bytes(await self.call("cat_file", path, start=start, end=end))

    async def make_folder(self, folder: str) -> None:
        await self.call("makedirs", folder, exist_ok=True)

    async def remove_empty_folder(self, folder: str) -> None:
        """Do nothing: these are object stores, whose rmdir is for buckets."""

    async def can_rename(self) -> bool:
        """Whether the file system's `mv` is a rename, and not a copy of what a pattern matches."""
        return False

    async def copy(self, source: str, target: str) -> None:
        await self.call("cp_file", source, target)


def version_in(info: dict[str, Any]) -> Version | None:
    """The version in the result of a file system's `info`, or None for a folder."""
    if info["type"] == "directory":
        return None
    return Version(info["size"], next((str(info[k]) for k in _VERSION_KEYS if info.get(k)), ""))


def names_in(listed: list[dict[str, Any]], fs: Any, folder: str) -> dict[str, bool]:
    """Map each name in the result of a file system's `ls` to whether it is a folder."""
    # Skip the path itself. A listing includes it if it is a file, or the empty object that some
    # tools create to mark a folder.
    itself = fs._strip_protocol(folder).rstrip("/")
    return {
        name.rpartition("/")[2]: entry["type"] == "directory"
        for entry in listed
        if (name := entry["name"].rstrip("/")) != itself
    }
