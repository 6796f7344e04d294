"""The numbers in the docstring of shardline_loader.plan are what real loaders give."""

import json

import numpy as np

from shardline_loader import plan
from shardline_loader.shards import Manifest, RangeTable, Shard
from support import ids
from support.jobs import contents, numbered, ranks, take

SHUFFLE, BATCH_SIZE = 512, 3


def share(position, rank):
    """A rank's records, in the order in which it reads them."""
    manifest = Manifest([Shard(b"/a", 2000, "", 0, "none")], streamed=False)
    assert manifest.cut(SHUFFLE).records == 4
    table = RangeTable.of([5], np.full(5, 4), np.full(5, 400))
    (group,) = plan.Plan(manifest, table, SHUFFLE, seed=0).open(position, rank)[1]
    selection = group.lanes[0]._share
    return [
        4 * int(number) + int(record)
        for number, kept in zip(selection.ids, selection.kept, strict=True)
        for record in (range(4) if kept is None else kept)
    ]


def spaced(numbers):
    return " ".join(map(str, numbers))


def example_lines():
    dataset, start = numbered((20,)), plan.Position(0)
    order = share(start.at_world_size(1), 0)
    yield "epoch order: " + " | ".join(spaced(order[at : at + 4]) for at in range(0, 20, 4))
    for rank, loader in enumerate(ranks(dataset, BATCH_SIZE, 2, shuffle=SHUFFLE)):
        yield f"rank {rank} reads: {spaced(share(start.at_world_size(2), rank))}"
        yield f"rank {rank} delivers: " + " ".join(str(ids([batch])) for batch in take(loader, 2))
    state = loader.state_dict()
    yield json.dumps(contents(state)["parts"][0]["position"])
    saved = start.at_world_size(2).with_rows(12)
    yield f"remaining: {spaced(share(saved.at_world_size(1), 0))}"
    for rank, loader in enumerate(ranks(dataset, BATCH_SIZE, 3, state, shuffle=SHUFFLE)):
        records = spaced(share(saved.at_world_size(3), rank))
        yield f"rank {rank} reads: {records} and delivers: {ids(take(loader))}"


def test_the_worked_example_is_true():
    shown = [
        " ".join(line.split()) for line in plan.__doc__.splitlines() if line.startswith("    ")
    ]
    assert sorted(shown) == sorted(example_lines())
