"""Small datasets, and comparisons of batches."""

import os
from pathlib import Path

import numpy as np
import pytest

import shardline as sl

# Real files from public projects, which are not ours to ship. Without them, their tests skip.
CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus of real files")

ID = {"id": sl.Fixed("int64")}


def write_file(path, records, compression=None):
    """One shard of dicts or payloads, under exactly this name."""
    with sl.Writer(path, compression=compression) as writer:
        for record in records:
            writer.write(record)
    os.replace(writer.paths[0], path)
    return Path(path)


def write_numbered(folder, sizes, compression=None, more=lambda number: {}):
    """Shards of these sizes, whose records have the ids 0, 1, 2, ... in file order."""
    start = 0
    for shard, size in enumerate(sizes):
        records = ({"id": number} | more(number) for number in range(start, start + size))
        write_file(Path(folder) / f"part-{shard:05}", records, compression)
        start += size
    return Path(folder)


def batches(dataset, batch_size, **arguments):
    """One epoch, in this process unless `workers` is given."""
    with sl.Loader(dataset, batch_size, **{"workers": 0} | arguments) as loader:
        return list(iter(loader))  # list(loader) would count compressed shards first


def ids(some_batches):
    """Those of the real rows, in order."""
    return [
        number
        for batch in some_batches
        for number in batch["id"][batch.get("_valid", slice(None))].tolist()
    ]


def plain(value):
    """Batches as lists and tuples that compare with ==, dtypes and shapes included."""
    if isinstance(value, sl.Ragged):
        return plain(value.values), value.offsets.tolist()
    if isinstance(value, np.ndarray):
        contents = list(map(plain, value.flat)) if value.dtype == object else value.tobytes()
        return value.dtype.name, value.shape, contents
    if isinstance(value, dict):
        return {name: plain(column) for name, column in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value
