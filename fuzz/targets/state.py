"""A loader refuses a state, or else goes on from it with no row twice, and can be saved again.

An input is a byte that picks a saved state, a byte that picks its format's version, and then edits.
"""

import random
import tempfile
from itertools import product

import shardline as sl
from shardline import _state
from shardline._stream import shuffle as _shuffle
from shardline._stream import stream
from shardline_loader.plan import (
    buckets,
    mix_schedule,
    order,
    position,
    rank_shares,
    selection,
    turns,
)
from support import ID, ids, write_numbered
from support.commands import run
from support.jobs import contents, loader, take, with_contents

from ..inputs import edited_json

MAX_INPUT_BYTES = 14
COVERED = [_state, stream, _shuffle, order, position, rank_shares, selection]
COVERED += [buckets, mix_schedule, turns]
SIZES, BATCH_SIZE, STEPS = (5, 0, 9), 4, 5
ROWS = sum(SIZES)
VALUES = [
    *range(-1, ROWS + 2),
    *(2**bits - less for bits in (24, 31, 53, 62, 63, 64) for less in (0, 1)),
    *(None, True, False, 1.5, "", "ranges", "wide ranges", "streams", {}, []),
    *([0, 1], [1], [2, 1, 3], [[1, 0, 2], [2, 0, 0]], [[0, 0, 1, 1], 3, 1], [[2, 0, 0, [9, 0]]]),
    *("ragged", [2, "ragged"], [3, None], [1, "ragged", [0, 2**63], 5]),
]


def loaders():
    """Each one's dataset, settings and world sizes. Without a Filter, that size changes twice."""
    folders = [write_numbered(tempfile.mkdtemp(), SIZES, kind) for kind in (None, "gzip", "zlib")]
    run("index", folders[-1])  # which is then read as ranges
    transforms = [(), sl.Filter(lambda row: True)]
    for folder, transform, shuffle, repeat in product(folders, transforms, [0, 3], [False, True]):
        dataset = sl.Dataset(folder, ID, transform=transform)
        if repeat and shuffle:  # its ranks take different numbers of rows from each dataset
            dataset = sl.Mix([(dataset, 3), (sl.Dataset(folder, ID), 2)])
        yield dataset, {"shuffle": shuffle, "repeat": repeat}, (1,) if transform else (1, 2, 3)
    whole = sl.Dataset(folders[0], ID | {"ragged": sl.VarLen("int64", key="id")})
    subsets = whole[1:], whole.random_split([ROWS - 1, 1])[0]
    groupings = {"shuffle": 6, "bucket_by": "ragged"}, {"interleave": True}
    for subset, grouping in zip(subsets, groupings, strict=True):
        yield whole, grouping | {"repeat": False}, (1, 2, 3)
        yield subset, grouping | {"repeat": False}, (1, 2, 3)
        yield subset, grouping | {"repeat": True}, (1, 2, 3)
    yield sl.Mix([(subsets[0], 3), (subsets[1], 2)]), groupings[0] | {"repeat": True}, (1, 2, 3)


def saved_states():
    """Each with its dataset and settings."""
    for dataset, settings, world_sizes in loaders():
        state, settings = None, settings | {"last": "pad"}
        for world_size in world_sizes:
            source = loader(dataset, 2, state, rank=0, world_size=world_size, **settings)
            take(source, 1)
            state = source.state_dict()
            yield dataset, settings, state


SAVED = list(saved_states())


def seeds():
    rng = random.Random(0)
    for number in range(len(SAVED)):
        yield bytes([number]) + rng.randbytes(rng.choice([0, 1, 3, 5]))


def check(data):
    dataset, settings, whole = SAVED[int.from_bytes(data[:1]) % len(SAVED)]
    state = contents(whole)
    state["parts"][0]["position"].setdefault("bookmark", None)  # encoding leaves out this default
    state["version"] = version = _state.VERSION - int.from_bytes(data[1:2]) % _state.VERSION
    values = [VALUES[number % len(VALUES)] for number in data[3::2]]
    state = edited_json(state, data[2:], VALUES)
    given = state if version == 1 else with_contents(whole, state) | {"version": version}
    try:
        source = loader(dataset, BATCH_SIZE, given, **settings)
        first = take(loop := iter(source), 1)
        saved = source.state_dict()
        epoch = contents(saved)["parts"][0]["position"]["epoch"]
        rest = take(loop, STEPS)
    except sl.Error:
        return
    rows, start = ids(first + rest), state["parts"][0]["position"]
    assert set(rows) <= set(range(ROWS))
    if not settings["repeat"]:
        assert len(set(rows)) == len(rows)
        if not start["bookmark"] and state["owner"] is None:
            assert len(rows) == len(dataset) - sum(
                segment[2] for segment in start["history"] if segment[2:]
            )
    # A count that starts at the format's limit has passed it by now.
    if (settings["repeat"] or epoch == start["epoch"]) and 2**63 - 1 not in values:
        assert ids(take(loader(dataset, BATCH_SIZE, saved, **settings), STEPS)) == ids(rest)
