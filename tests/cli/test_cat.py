"""`shardline cat` and `shardline inspect`."""

import base64
import math

import pytest

from shardline_workers.writing.writer import to_example
from support import write_file, write_numbered
from support.commands import HOSTILE, dataset_of, run, run_json
from support.framed import framed


def field(number, value):
    return bytes([number << 3 | 2, len(value)]) + value


def sequence_example(steps):
    lists = b"".join(field(1, field(3, field(1, bytes([step])))) for step in steps)
    return to_example({"id": 7}) + field(2, field(1, field(1, b"ticks") + field(2, lists)))


def test_a_record_is_shown_by_key_and_shortened(tmp_path):
    row = {"n": range(10), "x": 0.1, "text": "é" * 70, "blob": b"\xff" * 20, "none": []}
    path = write_file(tmp_path / "shard", [row | {"n": list(row["n"])}])
    assert run("cat", path).stdout.splitlines()[1:] == [
        "    blob  bytes[1]  b'" + r"\xff" * 16 + "'... (20 bytes)",
        "    n     int64[10]  0, 1, 2, 3, 4, 5, 6, 7, ...",
        "    none  unset",
        "    text  bytes[1]  '" + "é" * 60 + "'... (140 bytes)",
        "    x     float32[1]  0.1",
        "",
    ]
    full = run("cat", path, "--full").stdout
    assert "7, 8, 9\n" in full and "é" * 70 in full and r"\xff" * 20 in full and "..." not in full


def test_count_and_skip_run_across_shards(tmp_path):
    write_numbered(tmp_path, [3, 0, 4], "gzip", lambda number: {"other": 1})
    assert run_json("cat", tmp_path, "--skip", 2, "-n", 2, "-k", "id") == [
        {"path": f"{tmp_path}/part-00000", "record": 2, "features": {"id": {"int64": [2]}}},
        {"path": f"{tmp_path}/part-00002", "record": 0, "features": {"id": {"int64": [3]}}},
    ]
    assert len(run_json("cat", tmp_path)) == len(run_json("cat", tmp_path, "-n", 10**30)) == 7
    assert run_json("cat", tmp_path, "--skip", 9) == run_json("cat", tmp_path, "-n", 0) == []


def test_json_loses_nothing(tmp_path):
    row = {"x": [0.5, math.nan, math.inf, -math.inf], "n": -(2**63), "b": b"\xff\0" * 99, "u": []}
    (line,) = run_json("cat", write_file(tmp_path / "shard", [row]))
    assert line["features"] == {
        "x": {"float32": [0.5, "NaN", "Infinity", "-Infinity"]},
        "n": {"int64": [-(2**63)]},
        "b": {"bytes": [base64.b64encode(row["b"]).decode()]},
        "u": {},
    }


def test_a_sequence_example(tmp_path):
    path = write_file(tmp_path / "shard", [sequence_example(range(6))])
    (line,) = run_json("cat", path)
    assert line["features"] == {"id": {"int64": [7]}}
    assert line["feature_lists"] == {"ticks": [{"int64": [step]} for step in range(6)]}
    lines = [line.strip() for line in run("cat", path, "-k", "ticks").stdout.splitlines()[1:-1]]
    assert lines == ["ticks  6 steps", *(f"int64[1]  {step}" for step in range(4)), "..."]


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"\xff\xfe",
        b"\x18\x05",
        to_example({"id": 1}) + b"\x18\x05",
        field(1, field(1, field(1, field(1, b"nested")))),
    ],
    ids=["empty", "no message", "another", "an Example and more", "a message as a key"],
)
def test_other_records_are_bytes(tmp_path, payload):
    path = write_file(tmp_path / "shard", [payload])
    assert base64.b64decode(run_json("cat", path)[0]["bytes"]) == payload
    assert run("cat", path, "--full").stdout.splitlines()[1] == f"    {payload or ''!r}"


def test_raw_leaves_an_example_unparsed(tmp_path):
    (line,) = run_json("cat", write_file(tmp_path / "shard", [{"id": 1}]), "--raw")
    assert base64.b64decode(line["bytes"]) == to_example({"id": 1})


def test_a_wrong_key_names_the_right_ones(tmp_path):
    error = run("cat", write_numbered(tmp_path, [2]), "-k", "di", code=1).stderr
    assert "key 'di'" in error and "Their keys: 'id'" in error


def test_records_before_damage_come_first(tmp_path):
    (tmp_path / "shard").write_bytes(framed([b"one", b"two"])[:-1])
    result = run("cat", tmp_path, code=1)
    assert "'one'" in result.stdout and "record 1 at byte 19" in result.stderr


@pytest.mark.parametrize("name", ["cat", "inspect"])
def test_users_text_stays_text(tmp_path, name):
    write_file(tmp_path / HOSTILE, [{HOSTILE: HOSTILE}])
    output = run(name, tmp_path / HOSTILE).stdout
    assert r"\x1b[2J" in output and "\nnew" not in output
    assert HOSTILE in run_json(name, tmp_path)[0]["features"]


def test_inspect_prints_counts_and_code_that_runs(tmp_path):
    output = run("inspect", write_numbered(tmp_path, [1200, 34], "gzip")).stdout
    assert "1,234" in output and "gzip" in output
    in_process = output.replace("batch_size=", "workers=0, batch_size=")
    assert dataset_of(in_process)["batch"]["id"][:3].tolist() == [0, 1, 2]


def test_inspect_for_scripts(tmp_path):
    write_numbered(tmp_path, [3, 4])
    (summary,) = run_json("inspect", tmp_path)
    assert [shard["records"] for shard in summary["shards"]] == [3, 4]
    assert summary["bytes"] == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert summary["features"] == {"id": "sl.Fixed('int64')"}
    assert run_json("inspect", tmp_path, "--no-count")[0]["records"] is None
