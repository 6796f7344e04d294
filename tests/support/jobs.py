"""Numbered datasets that tests share, and the ranks of one job run side by side."""

import json
import tempfile
from functools import cache
from itertools import islice

import pytest

import shardline as sl
from support import ID, ids, write_numbered

# More than one group of streams, with empty shards first, last and next to each other.
MANY = (0, 3, 1, 0, 0, 9, 2, 5, 1, 4, 7, 0, 2, 2, 6, 1, 3, 8, 1, 2, 0)
FEW = (0, 1, 7, 45)

compressions = pytest.mark.parametrize("compression", [None, "gzip"])
layouts = pytest.mark.parametrize(
    ("sizes", "compression"), [(FEW, None), (MANY, "gzip")], ids=["few plain", "many gzip"]
)
shuffles = pytest.mark.parametrize("shuffle", [False, 10])
repeats = pytest.mark.parametrize("repeat", [False, True], ids=["once", "repeat"])

_ROOT = tempfile.TemporaryDirectory(prefix="shardline-tests-")


@cache
def folder_of(sizes, compression=None):
    """Shared, so not to be changed."""
    return write_numbered(tempfile.mkdtemp(dir=_ROOT.name), sizes, compression)


def draw(row, rng):
    return row | {"draw": rng.integers(2**62)}


def numbered(sizes, compression=None, transform=()):
    return sl.Dataset(folder_of(sizes, compression), ID, transform=transform)


def loader(dataset, batch_size, state=None, **arguments):
    """In this process unless `workers` is given. The state takes a trip through JSON."""
    made = sl.Loader(dataset, batch_size, **{"workers": 0} | arguments)
    if state is not None:
        made.load_state_dict(json.loads(json.dumps(state)))
    return made


def contents(state):
    """The JSON inside one rank's state, which is under its last key."""
    return json.loads(state[list(state)[-1]])


def with_contents(state, changed):
    return state | {list(state)[-1]: json.dumps(changed)}


def take(source, steps=None):
    """One loop, or its first steps."""
    return list(islice(source, steps))


def ranks(dataset, batch_size, world_size, state=None, **arguments):
    return [
        loader(dataset, batch_size, state, rank=rank, world_size=world_size, **arguments)
        for rank in range(world_size)
    ]


def all_ids(per_rank):
    return sorted(number for batches in per_rank for number in ids(batches))
