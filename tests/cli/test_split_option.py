"""The commands with a slice in `--split`."""

import json

import pytest

import shardline as sl
from shardline.cli.data import convert
from support import ID, batches, ids, write_file
from support.commands import run, run_json

TENTH = ("--split", "train[:10%]")


@pytest.fixture(params=["tfds", "plain"])
def folder(request, tmp_path):
    """The split train has two shards of 30 records, and test has one."""
    folder = tmp_path / "toy"
    names = ["train.tfrecord-00000-of-00002", "train.tfrecord-00001-of-00002"]
    for number, name in enumerate([*names, "test.tfrecord-00000-of-00001"]):
        numbers = range(30 * number, 30 * number + 30)
        write_file(folder / f"toy-{name}", [{"id": n, "image": bytes(64)} for n in numbers])
    if request.param == "tfds":
        splits = [{"name": "train", "shardLengths": [30, 30]}]
        splits += [{"name": "test", "shardLengths": [30]}]
        (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    return folder


def damage_record(folder, number):
    """Changes a byte in the payload of this record of the first shard."""
    path = folder / "toy-train.tfrecord-00000-of-00002"
    data = bytearray(path.read_bytes())
    data[len(data) // 30 * number + 20] ^= 1
    path.write_bytes(data)


def test_cat_prints_the_slice_with_each_records_number_in_its_shard(folder):
    def printed(*arguments):
        lines = run_json("cat", folder, *arguments)
        return [(line["features"]["id"]["int64"][0], line["record"]) for line in lines]

    assert printed(*TENTH) == [(number, number) for number in range(6)]
    assert printed("--split", "test[-2:]+train[29:31]", "--skip", 1) == [
        (89, 29),
        (29, 29),
        (30, 0),
    ]


def test_preview_draws_the_slice(folder, tmp_path):
    assert ": 6 images" in run("preview", folder, *TENTH, "-o", tmp_path / "sheet.png").stdout


def test_convert_writes_the_slice_in_as_many_shards_as_its_size_needs(
    folder, tmp_path, monkeypatch
):
    record_bytes = (folder / "toy-train.tfrecord-00000-of-00002").stat().st_size // 30
    monkeypatch.setattr(convert, "_SHARD_BYTES", 3 * record_bytes)
    (report,) = run_json("convert", folder, *TENTH, "-o", tmp_path / "out")
    assert (report["records"], len(report["shards"])) == (6, 2)
    assert ids(batches(sl.Dataset(report["shards"], ID), 8)) == list(range(6))


def test_bench_reads_only_the_slice(folder):
    damage_record(folder, 20)
    quickly = ("--workers", 0, "--duration", 0)
    assert run_json("bench", folder, *TENTH, *quickly)[0]["runs"][0]["records"] > 0
    assert "record 20" in run("bench", folder, "--split", "train[:50%]", *quickly, code=1).stderr


def test_inspect_counts_the_slice(folder):
    (summary,) = run_json("inspect", folder, *TENTH)
    assert (summary["records"], [shard["records"] for shard in summary["shards"]]) == (6, [6])
    assert "split='train[:10%]'" in summary["snippet"]
    assert "Records:   not counted" in run("inspect", folder, *TENTH, "--no-count").stdout


@pytest.mark.parametrize("name", ["verify", "index"])
def test_verify_and_index_take_each_shard_of_the_named_splits_whole_and_once(folder, name):
    assert run_json(name, folder, *TENTH)[0]["records"] == 60
    assert run_json(name, folder, "--split", "train[:5]+test[:5]+train[9:]")[0]["records"] == 90


def test_verify_finds_damage_outside_the_slice(folder):
    damage_record(folder, 20)
    (damage,) = run_json("verify", folder, *TENTH, code=1)[0]["damage"]
    assert damage["record"] == 20


@pytest.mark.parametrize("name", ["cat", "inspect", "verify", "index", "bench"])
def test_bad_notation_is_explained_in_one_line(folder, name):
    (line,) = run(name, folder, "--split", "train[10%]", code=1).stderr.splitlines()
    assert "'train[10%]' can't be read" in line
