"""Names and finds the files that `shardline index` stores with a shard."""

import os
import zlib
from collections.abc import Collection, Sequence
from itertools import compress

from shardline_loader.shards import Shard, is_url

from ..storage import Forbidden, is_http, map_concurrently, split_query, storage_of

# They go in this subfolder. Beside its shard, an index would match `train-*` and be read as data.
_FOLDER = "_shardline"


class UnusableIndex(Exception):
    """The index or checkpoints are absent, damaged, in another format, or for another file."""


class Absent(UnusableIndex):
    """None is stored for this shard."""


def stored_path(shard: Shard) -> str:
    """The path of the shard's stored index.

    The name includes a hash of the shard's size and digest, so a listing shows whether it is stale.
    """
    folder, name = os.path.split(split_query(shard.path)[0])
    tag = zlib.crc32(b"%d %d" % (shard.size, shard.digest))
    return os.path.join(folder, _FOLDER, f"{name}.{tag:08x}.index")


def checkpoints_path(shard: Shard) -> str:
    """The same for its checkpoints. Every release skips names that end in .index, even for `**`."""
    return stored_path(shard).removesuffix(".index") + ".checkpoints.index"


def existing(paths: Sequence[str]) -> set[str]:
    """Those of these stored files that exist. Each folder is listed once, if it can be."""
    remote, split = any(map(is_url, paths)), list(map(os.path.split, paths))
    folders = list({folder for folder, _ in split})
    listings = map_concurrently(_listed, folders, remote and len(folders) > 1)
    names = dict(zip(folders, listings, strict=True))
    found, unlisted = set(), []
    for path, (folder, name) in zip(paths, split, strict=True):
        if (listed := names[folder]) is None:
            unlisted.append(path)
        elif name in listed:
            found.add(path)
    answered = _files_among(unlisted, remote)
    # Some web servers answer every path with a page, which is no index.
    controls = {path: os.path.join(os.path.dirname(path), "absent") for path in answered}
    pages = _files_among(set(filter(is_http, controls.values())), remote)
    return found | {path for path, control in controls.items() if control not in pages}


def _files_among(paths: Collection[str], remote: bool) -> list[str]:
    return list(compress(paths, map_concurrently(_is_file, paths, remote)))


def _listed(folder: str) -> dict[str, bool] | None:
    if is_http(folder):  # few servers have listing pages, and those need not be complete
        return None
    try:
        return storage_of(folder).entries(folder)
    except Forbidden:  # the credentials may allow reading objects but not listing them
        return None


def _is_file(path: str) -> bool:
    try:
        return storage_of(path).kind(path) == "file"
    except Forbidden:  # as stores answer for a missing object, to those who may not list
        return False
