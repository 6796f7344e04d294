"""sl.inspect."""

import json
from dataclasses import astuple

import pytest

import shardline as sl
from support import write_file, write_numbered
from support.inference import run_snippet


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_counts_and_sizes(tmp_path, compression):
    paths, heard = sorted(write_numbered(tmp_path, [3, 0, 2], compression).iterdir()), []
    summary = sl.inspect(tmp_path, progress=heard.append)
    assert list(map(astuple, summary.shards)) == [
        (str(path), path.stat().st_size, compression or "none", records)
        for path, records in zip(paths, [3, 0, 2], strict=True)
    ]
    assert (summary.records, summary.holds) == (5, "Example")
    assert heard == sorted(heard)
    assert heard[-1] == summary.bytes == sum(path.stat().st_size for path in paths)
    assert summary.features == sl.Dataset(tmp_path).features
    assert run_snippet(summary)["id"].tolist() == [0, 1, 2, 3, 4]
    assert json.loads(json.dumps(summary.to_dict()))["features"] == {"id": "sl.Fixed('int64')"}


def test_without_counting(tmp_path):
    summary = sl.inspect(write_numbered(tmp_path, [3]), count=False, progress=pytest.fail)
    assert (summary.records, summary.shards[0].records) == (None, None)
    assert "not counted" in str(summary) == repr(summary)


def test_other_records_get_a_snippet_for_from_records(tmp_path):
    write_file(tmp_path / "train-0", [b"hello"])
    write_file(tmp_path / "test-0", [b"world"])
    assert run_snippet(sl.inspect(tmp_path, "test"))["record"].tolist() == [b"world"]


def test_no_records(tmp_path):
    summary = sl.inspect(write_file(tmp_path / "data", []))
    assert (summary.records, summary.features) == (0, {})


def test_users_text_stays_text(tmp_path):
    key = "\x1b[2J\n\u202e'"
    summary = sl.inspect(write_file(tmp_path / "a\x1b]0;b\n", [{key: 1}]))
    assert all(line.isprintable() for line in str(summary).split("\n"))
    assert summary.snippet().strip() in str(summary)
    assert run_snippet(summary)[key].tolist() == [1]


def test_a_feature_that_some_records_lack_gets_a_note(tmp_path):
    path = write_file(tmp_path / "shard", [{"a": 1, "b": 1.0, "c": [1, 2]}, {"a": 2}])
    (note,) = sl.inspect(path).notes
    assert note.startswith("some records have one value of 'b', and others none.")
