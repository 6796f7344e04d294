"""`shardline bench`."""

import re

import psutil
import pytest

import shardline as sl
from shardline.cli.data import bench as command
from support import write_file, write_numbered
from support.commands import run, run_json


def bench(*arguments, code=0):
    return run("bench", "--duration", 0.01, *arguments, code=code)


def report(*arguments):
    return run_json("bench", "--duration", 0.01, *arguments)[0]


@pytest.fixture
def shards(tmp_path):
    return write_numbered(tmp_path, [300, 200])


@pytest.fixture
def loaders(monkeypatch):
    """The arguments of every Loader that is made. Each then runs in this process."""
    made, real = [], sl.Loader

    def recording(dataset, batch_size, **arguments):
        made.append({"batch_size": batch_size, **arguments})
        return real(dataset, batch_size, **arguments | {"workers": 0})

    monkeypatch.setattr(sl, "Loader", recording)
    return made


def test_the_table_has_a_line_for_each_number_of_workers_and_leaves_no_process(shards):
    children = set(psutil.Process().children(recursive=True))
    result = bench(shards, "--workers", 1, "--workers", 0, "--workers", 1)
    header, *lines, _, fastest, bottleneck = result.stdout.splitlines()
    assert header.split()[:2] == ["workers", "records/s"]
    assert {len(line) for line in lines} == {len(header)}
    cells = [line.replace(",", "").split() for line in lines]
    assert [workers for workers, *_ in cells] == ["0", "1"]
    rates = [float(line[1]) for line in cells]
    speed_ups = [float(line[3].rstrip("x")) for line in cells]
    assert speed_ups == pytest.approx([1, rates[1] / rates[0]], rel=0.02, abs=0.01)
    assert rates[int(re.search(r"workers=(\d+)", fastest)[1])] == max(rates)
    assert "bottleneck" in bottleneck
    assert set(psutil.Process().children(recursive=True)) <= children


def test_json_has_figures_that_agree(shards, loaders):
    found = report(shards, "--workers", 0, "--workers", 1, "--batch-size", 7, "--shuffle", 50)
    assert (found["batch_size"], found["shuffle"]) == (7, 50)
    assert [timed["workers"] for timed in found["runs"]] == [0, 1]
    for each in found["runs"]:
        assert each["records"] > 0 and each["records"] % 7 == 0
        assert each["seconds"] >= 0.01
        assert each["records_per_second"] == pytest.approx(each["records"] / each["seconds"])
        assert {"read", "parse"} <= each["stage_seconds"].keys()
    fastest = max(found["runs"], key=lambda each: each["records_per_second"])
    assert found["fastest_workers"] == fastest["workers"]
    assert found["bottleneck"] == fastest["bottleneck"]


def test_only_the_batches_after_the_warm_up_count(shards, monkeypatch):
    ticks = iter(range(1000))
    monkeypatch.setattr(command, "perf_counter", lambda: next(ticks))
    (timed,) = report(shards, "--workers", 0, "--batch-size", 10, "--duration", 9)["runs"]
    assert (timed["records"], timed["seconds"], timed["records_per_second"]) == (90, 9, 10)


@pytest.mark.parametrize(
    ("cpus", "counts"), [(1, [0, 1]), (2, [0, 1, 2]), (6, [0, 1, 2, 4, 6]), (8, [0, 1, 2, 4, 8])]
)
def test_workers_double_up_to_the_cpus(shards, loaders, monkeypatch, cpus, counts):
    monkeypatch.setattr(command, "usable_cpus", lambda: cpus)
    assert [timed["workers"] for timed in report(shards, "--shuffle", 0)["runs"]] == counts
    assert [made["workers"] for made in loaders] == counts


@pytest.mark.parametrize(
    ("given", "shuffle"), [((), True), (("--shuffle", 0), 0), (("--shuffle", 1), 1)]
)
def test_options_reach_the_loader(shards, loaders, given, shuffle):
    report(shards, "--workers", 0, "--batch-size", 9, *given)
    (made,) = loaders
    assert made["batch_size"] == 9
    assert made["shuffle"] is shuffle


def test_files_smaller_than_a_batch_are_read_again_whatever_the_launcher(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "3")  # alone, this is an error to a Loader that looks
    path = write_file(tmp_path / "one", [{"id": 1}], "gzip")
    (timed,) = report(path, "--workers", 0, "--batch-size", 4, "--duration", 0)["runs"]
    assert timed["records"] == 4


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_files_without_records_are_refused(tmp_path, compression):
    result = bench(write_file(tmp_path / "empty", [], compression), "--workers", 0, code=1)
    assert "no records" in result.stderr and not result.stdout


def test_damage_is_reported_with_its_file(shards):
    path = shards / "part-00000"
    content = bytearray(path.read_bytes())
    content[13] ^= 1
    path.write_bytes(content)
    result = bench(shards, "--workers", 0, "--shuffle", 0, code=1)
    assert "part-00000" in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("option", "value"), [("--workers", -1), ("--batch-size", 0), ("--shuffle", -1)]
)
def test_bad_values_are_usage_errors(shards, option, value):
    assert option in bench(shards, option, value, code=2).stderr
