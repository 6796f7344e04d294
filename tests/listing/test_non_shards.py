"""Telling shards from the other files in their folder."""

import gzip
import pickle
import random

import pytest

import shardline as sl
from support import CORPUS, batches, ids, needs_corpus, write_file
from support.commands import run_json
from support.framed import COMPRESSORS
from support.inference import picture

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 99\n"
NOISE = random.Random(0).randbytes(600)
PLAINLY_OTHER = {
    "desktop.ini": "\ufeff[.ShellClassInfo]\r\n".encode("utf-16-le"),
    "convert.py": b"import os\n",
    "job.sbatch": b"#!/bin/sh\n",
    "index.html": b"<!DOCTYPE html>",
    "sample.png": picture(),
    "notes.txt.bak": b"old notes",
    "_SUCCESS": b"",
    "_started_123": b"",
    "_committed_123": b'{"added": []}',
    "{}:Zone.Identifier": b"[ZoneTransfer]\r\n",
    "{}.png": picture(),
    "{}.json": b"{}",
}
ANYTHING = {
    "Dockerfile": b"FROM python\n",
    "vocabulary.pkl": pickle.dumps(list(range(300))),
    "source.tar.gz": gzip.compress(NOISE, mtime=0),
    "weights.h5": NOISE,
    "tmpx1.tmp": NOISE,
}
DAMAGES = {
    "pointer": lambda _: POINTER,
    "web page": lambda _: b"<html>Sign in</html>",
    "zeroed": lambda data: bytes(len(data)),
    "length": lambda data: data[:6] + b"\1" + data[7:],
    "checksum": lambda data: data[:9] + b"\0\0" + data[11:],
}


def shards(folder, *names):
    return [write_file(folder / name, [{"id": n}]) for n, name in enumerate(names)]


def read(files):
    return sorted(ids(batches(sl.Dataset(files), 8)))


def read_fixed(folder):
    return sorted(ids(batches(sl.Dataset.from_fixed(folder, 2, {"id": sl.Raw("uint8", ())}), 8)))


@pytest.mark.parametrize("ending", [".tfrecord", ""])
def test_shards_whose_names_start_with_an_underscore(tmp_path, caplog, ending):
    shards(tmp_path, *(name + ending for name in ("-0", "0a", "_0", "_z")))
    (tmp_path / "_SUCCESS").touch()
    assert read(tmp_path) == read(tmp_path / f"*{ending}") == [0, 1, 2, 3]
    assert not caplog.messages


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_shard_that_is_named_like_metadata(tmp_path, compression):
    shards(tmp_path, "part-0")
    write_file(tmp_path / "part-1.txt", [{"id": 1}], compression)
    for name in ("SHA256SUMS", "label_map.pbtxt", "notes.txt"):
        (tmp_path / name).write_text("notes about the data")
    assert read(tmp_path) == [0, 1]


def test_tfrecord_files_of_other_tools(tmp_path):
    shards(tmp_path, "a.rec", "a.rec.spec", "a.rec.idx", ".a.rec.Xy12Zq", "_stats.pb")
    write_file(tmp_path / "events.out.tfevents.1599310762.host", [{"id": 7}])
    assert read(tmp_path) == [0]
    assert (read(tmp_path / "*.pb"), read(tmp_path / "events*")) == ([4], [7])
    write_file(tmp_path / "more.pb", [{"id": 8}])
    with pytest.raises(sl.Error, match=r"more\.pb is named unlike the shards, but may hold"):
        read(tmp_path)


@needs_corpus
def test_a_real_folder_whose_statistics_are_a_tfrecord_file():
    summary = sl.inspect(CORPUS / "spotify__spotify-tensorflow/tf-records-iris/train")
    assert len(summary.shards) == 3


@pytest.mark.parametrize(
    ("form", "others"),
    [
        ("train-0000{}-of-00002", PLAINLY_OTHER | ANYTHING),
        ("train-{}-of-2.tfrecord.gz", PLAINLY_OTHER | ANYTHING),
        ("{}.tfrecord", PLAINLY_OTHER),
        ("part-{}", PLAINLY_OTHER),
    ],
)
def test_other_files_are_skipped(tmp_path, form, others):
    shards(tmp_path, form.format(0), form.format(1))
    for name, data in others.items():
        (other := tmp_path / name.format(form.format(0))).write_bytes(data)
        assert read(tmp_path) == [0, 1], name
        other.unlink()
    for name, data in others.items():
        (tmp_path / name.format(form.format(0))).write_bytes(data)
    assert read(tmp_path) == read(tmp_path / "*") == [0, 1]
    assert "sample.png" in " ".join(run_json("verify", tmp_path)[0]["notes"])


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "names",
    [
        ("0a.tfrecord", "_0.tfrecord"),
        ("0a", "_0"),
        ("part-0.txt", "part-1.txt"),
        ("t-0-of-2", "t-1-of-2"),
        ("t-0-of-1", "extra.bin"),
    ],
)
def test_a_damaged_shard_is_never_passed_over(tmp_path, names, damage):
    path = shards(tmp_path, *names)[1]
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    (tmp_path / "sample.png").write_bytes(picture())
    with pytest.raises(sl.CorruptRecord, match=names[1]):
        read(tmp_path)


@pytest.mark.parametrize("data", [b"Access denied", NOISE, gzip.compress(NOISE, mtime=0)[:15]])
@pytest.mark.parametrize("names", [("0a.tfrecord", "_0.tfrecord"), ("a.bin", "b.bin"), "ab"])
def test_nor_is_anything_else_that_is_named_like_the_shards(tmp_path, names, data):
    shards(tmp_path, *names)[1].write_bytes(data)
    (tmp_path / "sample.png").write_bytes(picture())
    with pytest.raises(sl.CorruptRecord, match=f"/{names[1]}"):
        read(tmp_path)


@pytest.mark.parametrize(
    "names", [("0a.bin", "_0.bin"), ("a.bin", "b.dat"), ("x-0-of-2", "x-1-of-2")]
)
def test_fixed_records_among_other_files(tmp_path, names):
    for number, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes([number, 0]))
    (tmp_path / f"{names[0]}.tmp").write_bytes(bytes(2))
    (tmp_path / "convert.py").write_text("import os\n")
    (tmp_path / "job.sbatch").write_text("odd")
    (tmp_path / "_SUCCESS").touch()
    assert read_fixed(tmp_path) == [0, 1]


@pytest.mark.parametrize(("name", "data"), [("job.sbatch", b"even"), ("_1", b"\1\0")])
def test_another_file_that_would_pass_for_fixed_records_is_refused(tmp_path, name, data):
    (tmp_path / "a.bin").write_bytes(bytes(2))
    (tmp_path / name).write_bytes(data)
    with pytest.raises(sl.Error, match=f"{name} is named unlike the shards"):
        read_fixed(tmp_path)
