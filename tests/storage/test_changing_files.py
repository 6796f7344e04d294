"""A file that changes under a job gives the records that were listed, or an error: never others."""

import gzip
import io
import os
import shutil
from itertools import islice

import numpy as np
import pytest

import shardline as sl
from shardline_workers.sources.tfrecord.framing import frame
from support.sources import keeping_mtime

COUNT, WIDTH = 600, 1024
OLD, NEW = (np.random.default_rng(seed).integers(0, 256, (COUNT, WIDTH), "u1") for seed in (0, 1))


def as_shard(rows):
    return b"".join(frame(row.tobytes()) for row in rows)


def as_npy(rows):
    np.save(file := io.BytesIO(), rows)
    return file.getvalue()


def open_fixed(path):
    return sl.Dataset.from_fixed(path, WIDTH, {"record": sl.Raw("uint8", WIDTH)})


def open_mapped(path):
    return sl.Dataset.from_arrays({"record": np.load(path, mmap_mode="r")})


# How rows become a file's contents, and how that file is opened. Level 0 keeps the sizes equal.
KINDS = {
    "plain": (as_shard, sl.Dataset.from_records),
    "gzip": (lambda rows: gzip.compress(as_shard(rows), 0), sl.Dataset.from_records),
    "fixed": (bytes, open_fixed),
    "fixed gzip": (lambda rows: gzip.compress(bytes(rows), 0), open_fixed),
    "mapped": (as_npy, open_mapped),
}


def in_place(path, contents):
    path.write_bytes(contents)
    os.utime(path, ns=(0, 0))  # it differs, however coarse the clock is


def by_rename(path, contents):
    in_place(other := path.with_name("other"), contents)
    other.replace(path)


def with_the_same_mtime(change):
    def hidden(path, contents):
        with keeping_mtime(path):
            change(path, contents)

    return hidden


CHANGES = {
    "in place": in_place,
    "by rename": by_rename,
    "in place, same mtime": with_the_same_mtime(in_place),
    "by rename, same mtime": with_the_same_mtime(by_rename),
    "truncated": lambda path, _: os.truncate(path, 5),
    "appended to": lambda path, contents: path.write_bytes(path.read_bytes() + contents),
    "deleted": lambda path, _: path.unlink(),
}


@pytest.fixture(params=KINDS)
def opened(request, tmp_path):
    """The file, its dataset, and other contents of the same size."""
    encode, open_dataset = KINDS[request.param]
    (path := tmp_path / "shard").write_bytes(encode(OLD))
    other = encode(NEW)
    assert len(other) == path.stat().st_size
    return path, open_dataset(path), other


def rows_of(batches):
    return (bytes(row) for batch in batches for row in batch["record"])


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_batches(opened, change):
    path, dataset, other = opened
    with sl.Loader(dataset, 50, repeat=True, skip_errors=9, workers=0) as loader:
        rows = rows_of(loader)
        seen = list(islice(rows, 50))
        CHANGES[change](path, other)
        message = "No such file" if change == "deleted" else "has changed since.*make a new"
        with pytest.raises(sl.Error, match=f"/shard.*{message}"):
            for row in islice(rows, 100 * COUNT):
                seen.append(row)
    assert seen == [bytes(OLD[number % COUNT]) for number in range(len(seen))]


@pytest.mark.parametrize("change", ["chmod", "copy"])
def test_what_leaves_the_contents_and_the_mtime_is_no_change(opened, change):
    path, dataset, _ = opened
    with sl.Loader(dataset, 50, workers=0) as loader:
        assert len(loader) == COUNT // 50
        with keeping_mtime(path):
            if change == "chmod":
                path.chmod(0o400)
            else:
                os.replace(shutil.copy(path, path.with_name("copy")), path)
        assert list(rows_of(loader)) == list(map(bytes, OLD))


def test_a_file_that_is_open_is_read_to_its_end_only_if_it_stays_as_it_was(tmp_path):
    (path := tmp_path / "shard").write_bytes(as_shard(OLD))
    records = sl.read(path)
    first = next(records)
    by_rename(path, as_shard(NEW))
    assert [first, *records] == list(map(bytes, OLD))
    records = sl.read(path)
    next(records)
    in_place(path, as_shard(OLD))
    os.utime(path, ns=(1, 10**9))
    with pytest.raises(sl.Error, match="has changed since"):
        list(records)
