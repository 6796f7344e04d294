"""Numbered datasets that tests share, and the ranks of one job run side by side."""

import json
import tempfile
from functools import cache
from itertools import islice

import pytest
from hypothesis import strategies as st

import shardline as sl
from support import ID, ids, plain, write_numbered

# More than one group of streams, with empty shards first, last and next to each other.
MANY = (0, 3, 1, 0, 0, 9, 2, 5, 1, 4, 7, 0, 2, 2, 6, 1, 3, 8, 1, 2, 0)
FEW = (0, 1, 7, 45)

compressions = pytest.mark.parametrize("compression", [None, "gzip"])
layouts = pytest.mark.parametrize(
    ("sizes", "compression"), [(FEW, None), (MANY, "gzip")], ids=["few plain", "many gzip"]
)
shuffles = pytest.mark.parametrize("shuffle", [False, 10])
repeats = pytest.mark.parametrize("repeat", [False, True], ids=["once", "repeat"])

ROOT = tempfile.TemporaryDirectory(prefix="shardline-tests-")


@cache
def folder_of(sizes, compression=None):
    """Shared, so not to be changed."""
    return write_numbered(tempfile.mkdtemp(dir=ROOT.name), sizes, compression)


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


def through_resizes(dataset, stages, **arguments):
    """The batches of one epoch that is resumed in stages, each with the state of another rank.

    A stage is (world size, batch size, steps), and maybe more of Loader's arguments. The last stage
    has None for its steps. The ranks must take as many steps as each other, and as `len()` says.
    """
    state, found = None, []
    for number, (world_size, batch_size, steps, *more) in enumerate(stages):
        job = ranks(dataset, batch_size, world_size, state, **arguments | dict(*more))
        if steps is not None and not arguments.get("repeat"):  # stay within the epoch
            twin = ranks(dataset, batch_size, world_size, state, **arguments | dict(*more))[0]
            whole = len(take(twin))
            assert state is not None or whole == len(twin)
            steps = min(steps, max(0, whole - 1))
        taken = [take(rank, steps) for rank in job]
        assert len(set(map(len, taken))) == 1
        found += [batch for step in zip(*taken, strict=True) for batch in step]
        state = job[number % world_size].state_dict()
    return found


def stages_of_4_3_2(batch_sizes=st.integers(1, 5), steps=st.integers(0, 6)):
    """A strategy for `through_resizes`."""
    return st.tuples(
        st.tuples(st.just(4), batch_sizes, steps),
        st.tuples(st.just(3), batch_sizes, steps),
        st.tuples(st.just(2), batch_sizes, st.none()),
    )


def assert_resumes_at_every_step(make, steps):
    """`make(state)` gives a loader, which must go on from each state with the same batches."""

    def run(source, count):
        found = [(None, source.state_dict())]
        while len(found) <= count:
            for batch in islice(source, count + 1 - len(found)):
                found.append((plain(batch), source.state_dict()))
        return found

    whole = run(make(None), steps)
    for step in range(1, steps):
        assert run(make(whole[step][1]), steps - step)[1:] == whole[step + 1 :], step
