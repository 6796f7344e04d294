"""The file in which `sl.save` stores the feature specs of a set of shards.

For the set `data/train-NNNNN-of-00004`, it is `data/_shardline/train@4.json`:

    {"format": "shardline-features", "version": 1, "features": [[NAME, SPEC], ...],
     "shards": [[SIZE, DIGEST], ...]}

`spec_json.py` has the form of a spec. The sizes and digests tie the file to the shards' contents,
so it holds for any copy of them, and not for another set that has taken their names.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import DecodeError, Struct, json

from shardline_loader.errors import Error, NoFiles, SchemaError, printable
from shardline_loader.shards import Shard, is_url

from ..features import FeatureSpec
from ..listing import parse_shard_name
from ..storage import Forbidden, map_concurrently, read_bytes, split_version
from . import spec_json

FORMAT, VERSION = "shardline-features", 1
FOLDER = "_shardline"

_GIVE_FEATURES = "To read the shards without that file, give features=."


class _Header(Struct):
    format: str
    version: int


class _Contents(_Header):
    features: list[tuple[str, object]]
    shards: list[tuple[int, int]]


def path_of(prefix: str, count: int) -> str:
    """The file for the `count` shards that are named `prefix-NNNNN-of-NNNNN`."""
    folder, name = os.path.split(prefix)
    return os.path.join(folder, FOLDER, f"{name}@{count}.json")


def encode(features: Mapping[str, FeatureSpec], shards: Sequence[Shard]) -> bytes:
    """The file's contents, for a whole set of shards in order."""
    specs = [(name, spec_json.encode(spec)) for name, spec in features.items()]
    contents = _Contents(FORMAT, VERSION, specs, [(shard.size, shard.digest) for shard in shards])
    return json.encode(contents) + b"\n"


def load(shards: Sequence[Shard]) -> dict[str, FeatureSpec] | None:
    """The stored specs in their columns' order, or None unless `sl.save` wrote all the shards.

    This reads one file for each set, and only looks for one if the first set was not saved.
    """
    sets = defaultdict[str, dict[int, Shard]](dict)
    for shard in shards:
        folder, name = os.path.split(split_version(shard.path)[0])
        member = parse_shard_name(name)
        if member is None or member.suffix or not member.stem.endswith("-"):
            return None
        sets[path_of(os.path.join(folder, member.stem[:-1]), member.total)][member.number] = shard
    first, *others = sets
    if (features := _load_set(sets, first)) is None:
        return None
    found = map_concurrently(partial(_load_set, sets), others, any(map(is_url, others)))
    for path, own in zip(others, found, strict=True):
        if own is None:
            return None
        for name in features | own:
            one, other = (_describe(each.get(name)) for each in (features, own))
            if one != other:
                raise SchemaError(
                    f"the sets were saved with different columns: {name!r} is {one} in "
                    f"{printable(first)}, and {other} in {printable(path)}. Read one set, or give "
                    "features=."
                )
    return features


def _describe(spec: FeatureSpec | None) -> str:
    return "absent" if spec is None else json.encode(spec_json.encode(spec)).decode()


def _load_set(sets: Mapping[str, Mapping[int, Shard]], path: str) -> dict[str, FeatureSpec] | None:
    try:
        data = read_bytes(path)
    except NoFiles:
        return None
    except Forbidden:
        if is_url(path):  # without permission to list, that is S3's answer for a missing object
            return None
        raise
    features, listed = _decode(path, data)
    changed = [
        shard
        for number, shard in sets[path].items()
        if listed[number : number + 1] != [(shard.size, shard.digest)]
    ]
    if len(changed) == len(sets[path]):
        return None
    if changed:
        raise Error(
            f"{printable(changed[0].path)} is not the shard that was saved with the rest of its "
            f"set, as {printable(path)} lists them. Copy or save the set again. {_GIVE_FEATURES}"
        )
    return features


def _decode(path: str, data: bytes) -> tuple[dict[str, FeatureSpec], list[tuple[int, int]]]:
    try:
        header = json.decode(data, type=_Header)
        if header.format == FORMAT and header.version > VERSION:
            raise Error(
                f"{printable(path)} has format version {header.version}, and this release reads up "
                f"to {VERSION}. Upgrade Shardline. {_GIVE_FEATURES}"
            )
        contents = json.decode(data, type=_Contents)
        if (header.format, header.version) != (FORMAT, VERSION) or not contents.features:
            raise ValueError("it lists no features in a known format")
        return {name: spec_json.decode(spec) for name, spec in contents.features}, contents.shards
    except (DecodeError, ValueError, TypeError, RecursionError) as error:
        raise Error(
            f"{printable(path)} is damaged, or from a later release ({printable(str(error))}). "
            f"Copy or save the set again. {_GIVE_FEATURES}"
        ) from None
