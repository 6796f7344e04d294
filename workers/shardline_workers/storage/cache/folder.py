"""The data cache's files: their names, their permissions and the version of their layout.

    FOLDER/shardline-data-v1/
        KEY.PART.data   the cached bytes of one part of an object (copies.py)
        HASH.dataset    the keys of a dataset's objects (datasets.py)
        usage           how many bytes these files take (room.py)

Any change of a file's format needs a new VERSION, and so gets a folder of its own.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

VERSION = 1
KEY_BYTES = 16
BLOCK_BYTES = 4096  # the unit in which most file systems allocate
DATA_NAME = re.compile(r"([0-9a-f]{32})\.[0-9]+\.data")
DATASET_NAME = re.compile(r"[0-9a-f]{32}\.dataset")

# Other users may write to the folder, so follow no link, and don't wait for a pipe's other end.
_CAREFULLY = os.O_NOFOLLOW | os.O_NONBLOCK


class Folder:
    """The cache within `root`, the folder that the user named. Methods raise plain OSErrors.

    Whoever may write to `root` may read and write the cache, whatever each one's umask, and nobody
    else may do either.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self.path = os.path.join(root, f"shardline-data-v{VERSION}")

    def open_to_read(self, name: str) -> int:
        return os.open(f"{self.path}/{name}", os.O_RDONLY | _CAREFULLY)

    def open_to_write(self, name: str) -> int:
        """Open a file for reading and writing. Creates it, and the folder, if they are missing."""
        path, flags = f"{self.path}/{name}", os.O_RDWR | _CAREFULLY
        with suppress(FileNotFoundError):
            try:
                return os.open(path, flags)
            except PermissionError:  # its maker was killed before sharing it, or `root` was private
                self.remove(name)
        os.makedirs(self.root, 0o700, exist_ok=True)
        root = os.stat(self.root)
        mode = _shared_mode(root.st_mode)
        with suppress(FileExistsError):
            os.mkdir(self.path, 0o700)
        with closing(os.open(self.path, os.O_DIRECTORY | _CAREFULLY)) as folder:
            _share(folder, root, mode | root.st_mode & stat.S_ISGID)
        try:
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            return os.open(path, flags)
        _share(descriptor, root, mode & 0o666)
        return descriptor

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.path}/{name}")

    def files(self, pattern: re.Pattern[str]) -> dict[str, os.stat_result]:
        """The regular files whose names match."""
        found = {}
        with os.scandir(self.path) as entries:
            for entry in entries:
                if pattern.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        found[entry.name] = entry.stat(follow_symlinks=False)
        return found


@contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def disk_bytes(status: os.stat_result) -> int:
    """The room that a file takes, which for a sparse one is less than its size."""
    return 512 * status.st_blocks


def _shared_mode(root_mode: int) -> int:
    if root_mode & stat.S_IWOTH:
        return 0o777
    return 0o770 if root_mode & stat.S_IWGRP else 0o700


def _share(descriptor: int, root: os.stat_result, mode: int) -> None:
    with suppress(OSError):  # only the owner may, and not on every file system
        if mode & stat.S_IWGRP and not mode & stat.S_IWOTH:
            os.fchown(descriptor, -1, root.st_gid)
        os.fchmod(descriptor, mode)
        if os.geteuid() == 0:  # as in a container, which must not lock the folder's owner out
            os.fchown(descriptor, root.st_uid, -1)
