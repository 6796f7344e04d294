"""A loader refuses a state, or else goes on from it with no row twice, and can be saved again.

An input is a byte that picks a saved state, and then pairs of bytes: a place in it, and the value
to put there. Mutations of the JSON itself would mostly test the syntax, which is not ours to parse.
"""

import copy
import random
import tempfile
from itertools import product

import shardline as sl
from shardline import _state
from shardline._stream import shuffle as _shuffle
from shardline._stream import stream
from shardline_loader.plan import order, position, rank_shares, selection
from support import ID, ids, write_numbered
from support.commands import run
from support.jobs import contents, loader, take, with_contents

MAX_INPUT_BYTES = 13
COVERED = [_state, stream, _shuffle, order, position, rank_shares, selection]
SIZES, BATCH_SIZE, STEPS = (5, 0, 9), 4, 5
ROWS = sum(SIZES)
VALUES = [
    *range(-1, ROWS + 2),
    *(2**bits - less for bits in (24, 31, 53, 62, 63, 64) for less in (0, 1)),
    *(None, True, False, 1.5, "", "ranges", "wide ranges", "streams", {}, []),
    *([0, 1], [1], [2, 1, 3], [[1, 0, 2], [2, 0, 0]], [[0, 0, 1, 1], 3, 1], [[2, 0, 0, [9, 0]]]),
]


def saved_states():
    """Each with its dataset and settings. Without a Filter, the world size changes twice."""
    folders = [write_numbered(tempfile.mkdtemp(), SIZES, kind) for kind in (None, "gzip", "zlib")]
    run("index", folders[-1])  # which is then read as ranges
    transforms = [(), sl.Filter(lambda row: True)]
    for folder, transform, shuffle, repeat in product(folders, transforms, [0, 3], [False, True]):
        dataset, state = sl.Dataset(folder, ID, transform=transform), None
        if repeat and shuffle:  # its ranks take different numbers of rows from each dataset
            dataset = sl.Mix([(dataset, 3), (sl.Dataset(folder, ID), 2)])
        settings = {"shuffle": shuffle, "repeat": repeat, "last": "pad"}
        for world_size in (1,) if transform else (1, 2, 3):
            source = loader(dataset, 2, state, rank=0, world_size=world_size, **settings)
            take(source, 1)
            state = source.state_dict()
            yield dataset, settings, state


SAVED = list(saved_states())


def seeds():
    rng = random.Random(0)
    for number in range(len(SAVED)):
        yield from (bytes([number]) + rng.randbytes(2 * edits) for edits in (0, 1, 2))


def places(value):
    """Each container with each of its keys, at every depth."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def check(data):
    dataset, settings, whole = SAVED[int.from_bytes(data[:1]) % len(SAVED)]
    state = contents(whole)
    state["parts"][0]["position"].setdefault("bookmark", None)  # encoding leaves out this default
    values = [VALUES[number % len(VALUES)] for number in data[2::2]]
    for place, value in zip(data[1::2], values, strict=False):
        found = list(places(state))
        container, key = found[place % len(found)]
        container[key] = copy.deepcopy(value)
    try:
        source = loader(dataset, BATCH_SIZE, with_contents(whole, state), **settings)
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
            assert len(rows) == ROWS - sum(
                segment[2] for segment in start["history"] if segment[2:]
            )
    # A count that starts at the format's limit has passed it by now.
    if (settings["repeat"] or epoch == start["epoch"]) and 2**63 - 1 not in values:
        assert ids(take(loader(dataset, BATCH_SIZE, saved, **settings), STEPS)) == ids(rest)
