"""What the tests of transforms, filters, skipping and Mix share."""

import gzip
import json
from itertools import islice

import pytest

import shardline as sl
from support import plain, write_numbered

both_kinds = pytest.mark.parametrize("compression", [None, "gzip"], ids=["plain", "gzip"])

# So little that each range is a chunk of its own, and so much that many share one.
any_chunks = pytest.mark.parametrize(
    "options", [sl.Options(prefetch_bytes=1), sl.Options()], ids=["apart", "together"]
)


def loader(dataset, batch_size, **arguments):
    return sl.Loader(dataset, batch_size, **{"workers": 0} | arguments)


def stream(source, steps):
    """The next batches, over as many epochs as that takes."""
    found = []
    while len(found) < steps:
        found += islice(source, steps - len(found))
    return found


def run(dataset, batch_size, steps, **arguments):
    with loader(dataset, batch_size, **arguments) as source:
        return stream(source, steps)


def check_resume(dataset, batch_size, steps, **arguments):
    """A state from before any of the steps gives the rest of the batches, which it returns."""
    whole, states = [], []
    with loader(dataset, batch_size, **arguments) as source:
        states.append(json.dumps(source.state_dict()))
        while len(whole) < steps:
            for batch in islice(source, steps - len(whole)):
                whole.append(batch)
                states.append(json.dumps(source.state_dict()))
    for step, state in enumerate(states[:-1]):
        with loader(dataset, batch_size, **arguments) as source:
            source.load_state_dict(json.loads(state))
            assert plain(stream(source, steps - step)) == plain(whole[step:]), step
    return whole


def write_damaged(folder, sizes, compression, flipped=(), cut=0, flip_at=12):
    """Numbered shards with a bit flipped in some records, and bytes cut off the last shard.

    `flip_at` counts from a record's start, so the default is its payload's first byte.
    """
    paths, number = sorted(write_numbered(folder, sizes).iterdir()), 0
    for path in paths:
        data, offset = bytearray(path.read_bytes()), 0
        while offset < len(data):
            size = int.from_bytes(data[offset : offset + 8], "little")
            data[offset + flip_at] ^= number in flipped
            offset, number = offset + size + 16, number + 1
        if cut and path == paths[-1]:
            del data[-cut:]
        path.write_bytes(gzip.compress(data) if compression else data)
    return folder
