"""What the scripts share that try many scenarios in one job, since starting it takes the time."""

import json
from itertools import islice
from pathlib import Path

import numpy as np

import shardline as sl

ROWS = 96


def numbers(count=ROWS, transform=(), first=0):
    return sl.Dataset.from_arrays({"id": np.arange(first, first + count)}, transform=transform)


def filtered():
    return numbers(transform=sl.Filter(lambda row: row["id"] % 3))


def mixed():
    return sl.Mix([(numbers(), 5), (numbers(7, first=1000), 2), (numbers(30, first=2000), 1)])


def new_loader(dataset=None, **arguments):
    return sl.Loader(dataset or numbers(), 4, **{"shuffle": 20, "workers": 0} | arguments)


# Loaders whose states have had different keys.
KINDS = {
    "plain": new_loader,
    "endless": lambda **more: new_loader(repeat=True, **more),
    "mix": lambda **more: new_loader(mixed(), repeat=True, **more),
    "filter": lambda **more: new_loader(filtered(), repeat=True, **more),
    "uneven filter": lambda **more: new_loader(filtered(), even=False, **more),
}


def steps(loader, count=None):
    return [batch["id"].flatten().tolist() for batch in islice(loader, count)]


def outcome(scenario, *arguments):
    """Its result, or Shardline's error as text."""
    try:
        return scenario(*arguments)
    except sl.Error as error:
        return str(error)


def report(rank, results):
    Path(f"result-{rank}.json").write_text(json.dumps(results))


def reports(folder):
    return [json.loads((folder / f"result-{rank}.json").read_text()) for rank in range(2)]
