"""A trainer in a process of its own, whose transforms show what the workers are doing.

It runs epoch after epoch until it is told to finish. Test, trainer and workers signal by files.
"""

import hashlib
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import cloudpickle
import numpy as np
import psutil
from msgspec import msgpack

import shardline as sl
from shardline_loader import children
from shardline_loader.process import Parent
from support import ID, plain, write_numbered
from support.processes import wait_until

SIZES, BATCH_SIZE, ORDER = (1, 1500, 0, 900, 7, 1592), 20, {"shuffle": 100, "seed": 3}
STEPS = sum(SIZES) // BATCH_SIZE
COMPRESSIONS = (None, "gzip")

# More steps than the buffer and the ordered tasks hold, with up to four workers at the usual pace.
BEYOND_PREFETCH = 60


def write_shards(root):
    """A folder for each compression, named after it."""
    for compression in COMPRESSIONS:
        (folder := root / str(compression)).mkdir()
        write_numbered(folder, SIZES, compression)
    return root


def _drawing(ballast):
    """Like the other transforms here it travels by value, so workers don't import the tests."""
    return [
        lambda row, rng: row | {"own": rng.random()},
        lambda row: row | {"python": random.random(), "numpy": np.random.random(2 + ballast)},
    ]


def _watching(folder, pace):
    def watch(row):
        began, pid = time.monotonic(), os.getpid()
        if not (folder / "hurry").exists():
            (folder / f"busy-{pid}").touch()
            time.sleep(pace)
            while (folder / "hold").exists():
                (folder / f"held-{pid}").touch()
                time.sleep(0.02)
            (folder / f"held-{pid}").unlink(missing_ok=True)
            (folder / f"busy-{pid}").unlink()
        with open(folder / "runs", "a") as runs:
            runs.write(f"{pid} {row['own']} {time.monotonic() - began:f}\n")
        return row

    return watch


def _digest(batch):
    return hashlib.sha256(msgpack.encode(plain(batch))).hexdigest()


@cache
def _in_process(shards, ballast, epoch):
    dataset = sl.Dataset(shards, ID, transform=_drawing(ballast))
    with sl.Loader(dataset, BATCH_SIZE, workers=0, **ORDER) as loader:
        loader.set_epoch(epoch)
        return [_digest(batch) for batch in loader]


class Trainer:
    """`service` has a root, an address and a key, and is an ExitStack with which this ends.

    A row takes a worker `pace` seconds, and has `ballast` more random numbers. `also` are
    transforms that leave rows as they are. `start` stands in for Popen.
    """

    def __init__(
        self, service, compression, *, pace=0.005, ballast=0, also=(), start=None, **options
    ):
        self.folder = Path(tempfile.mkdtemp(dir=service.root))
        self._expected = partial(_in_process, service.root / str(compression), ballast)
        transforms = [*_drawing(ballast), *also, _watching(self.folder, pace)]
        job_spec = (
            sl.Dataset(str(compression), ID, transform=transforms),
            {"address": service.address, "auth_key": service.key},
            {"connect_timeout": 60} | options,
        )
        (self.folder / "job_spec").write_bytes(cloudpickle.dumps(job_spec))
        for name in ("taken", "runs"):
            (self.folder / name).touch()
        with open(self.folder / "errors", "w") as errors:
            command = [sys.executable, __file__, self.folder, str(os.getpid())]
            # In the tests' own session it would be hung up on, if stopped when their shell ends.
            self.process = (start or subprocess.Popen)(
                command, env=children.environment(), stderr=errors, start_new_session=True
            )
        service.callback(self.process.wait)
        service.callback(self.process.kill)

    def _lines(self, name):
        return (self.folder / name).read_text().split("\n")[:-1]

    def _marked(self, mark):
        return {int(path.name.split("-")[1]) for path in self.folder.glob(f"{mark}-*")}

    def wait_until(self, condition):
        def met():
            assert self.process.poll() is None, "\n".join(self._lines("errors"))
            return condition()

        return wait_until(met, 90)

    @property
    def steps(self):
        return len(self._lines("taken"))

    def reach(self, steps):
        self.wait_until(lambda: self.steps >= steps)

    def advance(self, steps=1):
        self.reach(self.steps + steps)

    def busy(self):
        """The workers that are in the middle of a row, or were when they died."""
        return self._marked("busy")

    def runs(self):
        """For each row that a worker has finished: its pid, the row's own draw, and the seconds."""
        lines = map(str.split, self._lines("runs"))
        return [(int(pid), draw, float(seconds)) for pid, draw, seconds in lines]

    def repeated(self):
        """The draws of the rows that were run more than once in an epoch."""
        counts = Counter(draw for _, draw, _ in self.runs())
        return [draw for draw, count in counts.items() if count > 1]

    @contextmanager
    def _told(self, word):
        (self.folder / word).touch()
        try:
            yield
        finally:
            (self.folder / word).unlink()

    @contextmanager
    def held(self):
        """Workers stay in the middle of a row. Gives those, one at least, that are there by now."""
        with self._told("hold"):
            yield self.wait_until(lambda: self._marked("held"))

    @contextmanager
    def asleep(self):
        """The trainer stays in its step."""
        with self._told("sleep"):
            self.wait_until((self.folder / "asleep").exists)
            yield

    @contextmanager
    def stopped(self):
        process = psutil.Process(self.process.pid)
        process.suspend()
        try:
            self.wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
            yield
        finally:
            process.resume()

    def _check(self):
        code, errors = self.process.wait(90), self._lines("errors")
        errors = [line for line in errors if not line.startswith("waiting for the broker")]
        assert (code, errors) == (0, []), (code, errors)
        epochs = range(max(1, self.steps // STEPS))
        expected = [digest for epoch in epochs for digest in self._expected(epoch)]
        assert self._lines("taken") == expected


def finish(*trainers):
    """Each ends its epoch, and all its batches must equal those of a loader with no workers."""
    for trainer in trainers:
        (trainer.folder / "hurry").touch()
    for trainer in trainers:
        trainer._check()


def _train(folder, parent):
    Parent(parent).die_with_parent()
    dataset, service, options = pickle.loads((folder / "job_spec").read_bytes())
    with (
        sl.Loader(dataset, BATCH_SIZE, options=sl.Options(**options), **service, **ORDER) as loader,
        open(folder / "taken", "a", buffering=1) as taken,
    ):
        while not (folder / "hurry").exists() or not loader.epoch:
            for batch in loader:
                print(_digest(batch), file=taken)
                while (folder / "sleep").exists():
                    (folder / "asleep").touch()
                    time.sleep(0.05)
                (folder / "asleep").unlink(missing_ok=True)


if __name__ == "__main__":
    _train(Path(sys.argv[1]), int(sys.argv[2]))
