"""The soak's shards and loaders. Each pipeline takes another way through the service."""

import hashlib
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import shardline as sl
from benchmarks.batches import fingerprint

PLAIN, LATE, GZIP = PIPELINES = "plain", "late-stages", "gzip-filter"

# A task's rows are large enough to go through shared memory, and an epoch takes about a second.
_RECORDS, _SHARDS, _PAYLOAD_BYTES, _BATCH_SIZE, _SHUFFLE = 3001, 5, 4096, 32, 300
# Workers sleep for each row. So a fault finds them in a task and the trainer waiting, and the soak
# needs little CPU.
ROW_S = 0.001

Row = dict[str, Any]


def write_shards(folder: Path, pipeline: str, seed: int) -> None:
    rng, compression = np.random.default_rng(seed), "gzip" if pipeline == GZIP else None
    with sl.Writer(folder / "part", shards=_SHARDS, compression=compression) as writer:
        for number in range(_RECORDS):
            tokens = rng.integers(50_000, size=rng.integers(1, 30))
            writer.write({"id": number, "tokens": tokens, "payload": rng.bytes(_PAYLOAD_BYTES)})


def open_loader(folder: Path, pipeline: str, seed: int, row_s: float, **where: Any) -> sl.Loader:
    """`where` says where the loader's tasks run, and so must not affect its batches."""
    features = {
        "id": sl.Fixed("int64"),
        "tokens": sl.VarLen("int64"),
        "payload": sl.Raw("uint8", (_PAYLOAD_BYTES,)),
    }
    transforms: dict[str, list[Any]] = {
        PLAIN: [partial(_draw, "early", row_s)],
        LATE: [
            partial(_draw, "early", row_s / 2),
            sl.AfterShuffle(partial(_draw, "late", row_s / 2)),
        ],
        GZIP: [partial(_draw, "early", row_s), sl.Filter(lambda row: row["early"] > 0.1)],
    }
    return sl.Loader(
        sl.Dataset(folder / "part", features, transform=transforms[pipeline]),
        _BATCH_SIZE,
        shuffle=_SHUFFLE,
        seed=seed,
        repeat=pipeline == PLAIN,
        batch_transform=_mix if pipeline == LATE else None,
        rank=0,
        world_size=1,
        **where,
    )


def fingerprints(loader: sl.Loader) -> Iterator[str]:
    """Yields a hash of each batch's names, dtypes, shapes and bytes, for epoch after epoch."""
    while True:
        for batch in loader:
            ragged = {"tokens": batch["tokens"].values, "offsets": batch["tokens"].offsets}
            yield hashlib.sha256(str(fingerprint(batch | ragged)).encode()).hexdigest()[:16]


def _draw(name: str, seconds: float, row: Row, rng: np.random.Generator) -> Row:
    if seconds:
        time.sleep(seconds)
    return row | {name: rng.random()}


def _mix(batch: Row, rng: np.random.Generator) -> Row:
    return batch | {"payload": batch["payload"] ^ rng.permutation(batch["payload"])}
