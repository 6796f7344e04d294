"""Runs whose states and batches a release has recorded, and the datasets that they read.

To record them, run this file with that release installed and name the file to write. Never record a
released file again: users hold such states.
"""

import json
import random
import shutil
import sys
import tempfile
import zlib
from functools import cache
from itertools import chain, islice, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

import shardline as sl
from shardline import ops
from support import ID, ids, plain, write_numbered

FILES = Path(__file__).parents[1] / "compat" / "states" / "version-1"
STEPS = 6  # that are recorded after a state
_ROOT = tempfile.TemporaryDirectory(prefix="shardline-recorded-")


def shards(kind="plain", transform=()):
    return sl.Dataset(FILES / kind, ID, transform=transform)


def arrays(count=90, transform=(), first=0):
    return sl.Dataset.from_arrays({"id": np.arange(first, first + count)}, transform=transform)


def mapped():
    np.save(path := Path(tempfile.mkdtemp(dir=_ROOT.name), "ids.npy"), np.arange(700))
    return sl.Dataset.from_arrays({"id": np.load(path, mmap_mode="r")})


def fixed(name):
    return sl.Dataset.from_fixed(FILES / name, 2, {"id": sl.Raw("uint8", ())}, 4, 2)


def images(*given):
    def shade(row):
        return row | {"id": row["image"][0, 0, 0]}

    return sl.Dataset.from_images(*given, transform=shade)


def listed_images():
    paths = sorted((FILES / "images").glob("*/*"), reverse=True)
    return images(paths, list(range(len(paths))))


def payloads():
    def checksum(row):
        return {"id": zlib.crc32(row["record"])}

    return sl.Dataset.from_records(FILES / "plain", transform=checksum)


@cache
def large_folder():
    """Ranges end at their number of records in the first shard, and at their bytes in the rest."""
    folder = Path(_ROOT.name, "large")
    return write_numbered(
        folder, [9000, 130, 60], more=lambda n: {"x": bytes(20_000 * (n >= 9000))}
    )


@cache
def remote(indexed):
    import fsspec
    from click.testing import CliRunner

    from shardline.cli import main

    url = f"memory://recorded/{'indexed' if indexed else 'bare'}"
    for path in large_folder().iterdir():
        fsspec.filesystem("memory").pipe_file(f"{url}/{path.name}", path.read_bytes())
    if indexed:
        assert CliRunner().invoke(main, ["index", url]).exit_code == 0
    return sl.Dataset(url, ID, transform=own_generator)


def damaged():
    """The last byte of a shard is part of its last record's CRC."""
    folder = shutil.copytree(FILES / "plain", tempfile.mkdtemp(dir=_ROOT.name), dirs_exist_ok=True)
    for path in sorted(Path(folder).iterdir())[1:3]:
        data = path.read_bytes()
        path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    return sl.Dataset(folder, ID, transform=fail_some)


def own_generator(row, rng):
    return row | {"draw": rng.bit_generator.random_raw() >> 1}


def global_generators(row):
    return row | {"python": random.random(), "numpy": np.random.randint(2**31)}


def torch_generator(row):
    import torch

    return row | {"torch": torch.randint(2**31, ()).item()}


def batched_draws(columns, rng):
    return columns | {"draw": rng.bit_generator.random_raw(len(columns["id"]))}


def fail_some(row):
    if row["id"] % 7 == 3:
        raise ValueError("a bad record")
    return row


def copies(row, rng):
    return [own_generator(row, rng) for _ in range(row["id"] % 3)]


def with_op(*transform):
    pixels = (np.arange(40 * 12 * 10 * 3) * 37 % 251).astype("uint8").reshape(40, 12, 10, 3)
    return sl.Dataset.from_arrays({"id": np.arange(40), "image": pixels}, transform=transform)


def mix(*transform):
    return sl.Mix([(shards(transform=transform), 70), (arrays(23, (), 1000), 25), (small(), 5)])


def small():
    return arrays(3, (), 2000)


KEEP = sl.Filter(lambda row: row["id"] % 3 != 1)
BACKWARDS = [FILES / "plain" / f"part-{n:05}" for n in (4, 2, 3, 1)]


class Run(NamedTuple):
    """The state is taken after `before`, pairs of a world size and steps, and read by `ranks`."""

    dataset: object
    arguments: dict
    before: tuple = ((1, 3),)
    ranks: int = 1


def run(dataset, before=((1, 3),), ranks=1, **arguments):
    return Run(dataset, {"batch_size": 4, "shuffle": 20, "seed": 5} | arguments, before, ranks)


TWO, RESIZED = {"before": ((2, 3),), "ranks": 2}, {"before": ((4, 2), (3, 2)), "ranks": 2}
FLIP = ops.RandomFlip("image")

RUNS = {
    "plain": run(lambda: shards(transform=own_generator), **RESIZED),
    "plain, unshuffled": run(lambda: shards(transform=own_generator), shuffle=False, **RESIZED),
    "gzip": run(lambda: shards("gzip", own_generator)),
    "gzip, resized": run(lambda: shards("gzip", own_generator), **RESIZED),
    "list": run(lambda: sl.Dataset(BACKWARDS, ID, transform=own_generator), **TWO),
    "list, unshuffled": run(lambda: sl.Dataset(BACKWARDS, ID), shuffle=False, **TWO),
    "inferred": run(lambda: sl.Dataset(FILES / "plain" / "part-*")),
    "tfds": run(lambda: sl.Dataset(FILES / "tfds", split="train"), **TWO),
    "records": run(payloads),
    "fixed": run(lambda: fixed("fixed.bin"), **RESIZED),
    "fixed, gzip": run(lambda: fixed("fixed.bin.gz")),
    "image folder": run(lambda: images(FILES / "images"), batch_size=2, **TWO),
    "image list": run(listed_images, batch_size=2),
    "image list, unshuffled": run(listed_images, batch_size=2, shuffle=False),
    "arrays": run(arrays, **RESIZED),
    "mapped arrays": run(mapped, shuffle=600, **TWO),
    "large ranges": run(lambda: sl.Dataset(large_folder(), ID), shuffle=5000, batch_size=9),
    "large ranges, unshuffled": run(
        lambda: sl.Dataset(large_folder(), ID, transform=own_generator),
        shuffle=False,
        batch_size=1100,
    ),
    "remote streams": run(lambda: remote(False), shuffle=300, batch_size=40),
    "remote ranges": run(lambda: remote(True), shuffle=300, batch_size=1100),
    "remote ranges, resized": run(lambda: remote(True), shuffle=300, **RESIZED),
    "shuffle=True": run(shards, shuffle=True, **TWO),
    "shuffle=True, large rows": run(
        lambda: sl.Dataset.from_arrays({"id": np.arange(300), "x": np.zeros((300, 1000), "u1")}),
        shuffle=True,
        options=sl.Options(max_buffer_bytes=200_000),
    ),
    "repeat": run(lambda: arrays(23), repeat=True, **RESIZED),
    "mix": run(mix, repeat=True, before=((1, 30),)),
    "mix, unshuffled": run(mix, repeat=True, shuffle=False, before=((1, 30),)),
    "mix, filtered": run(lambda: mix(KEEP), repeat=True, before=((1, 30),)),
    "mix, two ranks": run(mix, repeat=True, before=((2, 14),), ranks=2),
    "mix, resized": run(mix, repeat=True, before=((4, 5), (3, 3)), ranks=2),
    "filter": run(lambda: shards(transform=KEEP), before=((1, 7),)),
    "filter, unshuffled": run(lambda: shards(transform=KEEP), shuffle=False),
    "filter, gzip": run(lambda: shards("gzip", KEEP), before=((1, 7),)),
    "filter, two ranks": run(lambda: shards(transform=KEEP), repeat=True, **TWO),
    "flat map": run(lambda: shards(transform=sl.FlatMap(copies)), before=((1, 7),)),
    "flat map, uneven": run(lambda: shards(transform=sl.FlatMap(copies)), even=False, **TWO),
    "batched": run(lambda: shards(transform=sl.Batched(batched_draws)), shuffle=600),
    "global generators": run(lambda: shards(transform=global_generators), shuffle=600),
    "torch's generator": run(lambda: shards(transform=torch_generator), shuffle=600),
    "RandomBrightness": run(lambda: with_op(ops.RandomBrightness("image", max_delta=63))),
    "RandomContrast": run(lambda: with_op(ops.RandomContrast("image", lower=0.2, upper=1.8))),
    "RandomCrop": run(lambda: with_op(ops.RandomCrop("image", size=8, padding=2))),
    "RandomFlip": run(lambda: with_op(FLIP)),
    "RandomResizedCrop": run(lambda: with_op(ops.RandomResizedCrop("image", size=6), FLIP)),
    "holes": run(damaged, skip_errors=99, batch_size=30, **TWO),
    "holes, padded": run(damaged, skip_errors=99, last="pad", batch_size=40),
    **{
        f"last={last}": run(lambda: arrays(49), last=last, before=((3, 2),), ranks=3)
        for last in ("keep", "drop", "pad")
    },
    "uneven": run(lambda: arrays(49), even=False, before=((3, 2),), ranks=3),
}


def loaders(run, world_size, states=(), workers=0):
    """Each rank's, restored from its own state, or else from the only one."""
    dataset, made = run.dataset(), []
    for rank in range(world_size):
        made.append(
            sl.Loader(dataset, **run.arguments, workers=workers, rank=rank, world_size=world_size)
        )
        if states:
            made[-1].load_state_dict(states[rank % len(states)])
    return made


def first_steps(loader, steps):
    """Across the ends of epochs."""
    return list(islice(chain.from_iterable(repeat(loader)), steps))


def described(batches):
    """Each batch's first ids, for a reader, and a checksum of all its columns."""
    return [[ids([batch])[:4], zlib.crc32(repr(plain(batch)).encode())] for batch in batches]


def reach_state(run):
    """The states, and the ids that were handed over before them."""
    states, seen = [], []
    for world_size, steps in run.before:
        ranks = loaders(run, world_size, states)
        seen += [number for rank in ranks for number in ids(first_steps(rank, steps))]
        states = [rank.state_dict() for rank in ranks]
        states = states[:1] if states.count(states[0]) == len(states) else states
    return states, seen


def following(run, states):
    return [described(first_steps(rank, STEPS)) for rank in loaders(run, run.ranks, states)]


def record(run):
    states, seen = reach_state(run)
    # Runs of consecutive ids are written as their ends, which keeps the file small.
    seen = np.sort(seen)
    pieces = np.split(seen, np.flatnonzero(np.diff(seen) != 1) + 1)
    ends = [[int(piece[0]), int(piece[-1])] for piece in pieces]
    return {"states": states, "seen": ends, "following": following(run, states)}


def recorded(path):
    found = json.loads(path.read_text())
    for example in found.values():
        example["seen"] = [n for first, last in example["seen"] for n in range(first, last + 1)]
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(record(run))}" for name, run in RUNS.items())
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
