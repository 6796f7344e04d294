"""The scaling, latency and training benchmarks' arithmetic and tables. Nothing is timed here."""

import sys
from dataclasses import astuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import latency, releases, scaling, training
from benchmarks.batches import fingerprint
from benchmarks.cpu_shares import CpuTimes, shares_between
from benchmarks.errors import BenchmarkError
from benchmarks.programs import time_epochs
from benchmarks.roles import role_of
from benchmarks.workloads import WORKLOADS

pytestmark = pytest.mark.slow


def squeezed(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    ("cores", "counts"), [(1, [1]), (2, [1, 2]), (6, [1, 2, 4, 6]), (8, [1, 2, 4, 8])]
)
def test_the_default_worker_counts_double_up_to_all_cores(cores, counts):
    assert scaling.worker_counts(cores) == counts


@pytest.mark.parametrize("workers", ["--workers 2 4", "--workers=2 4", "--workers 2 --workers 4"])
def test_a_repeatable_option_takes_a_list(workers):
    words = f"{workers} --read --workload mnist jpeg --runs 5".split()
    options = scaling.main.make_context("scaling", words).params
    assert (options["workers"], options["names"], options["runs"]) == ((2, 4), ("mnist", "jpeg"), 5)


def test_cpu_shares_count_only_the_time_between_two_readings():
    before = CpuTimes({1: 50.0, 2: 1.0, 3: 7.0}, trainer=58, broker=3, total=100)
    after = CpuTimes({1: 51.0, 2: 3.0, 4: 2.5}, trainer=64, broker=4, total=150)
    assert astuple(shares_between(before, after)) == (0.05, 0.12, 0.02)
    with pytest.raises(RuntimeError, match="too short"):
        shares_between(before, before)


@pytest.mark.parametrize(
    ("command", "role"),
    [
        ("python -P -m shardline_loader.broker ipc:///tmp/broker 7", "broker"),
        ("python -m shardline broker --bind 127.0.0.1:0", "broker"),
        ("python -m shardline worker --broker tcp://127.0.0.1:7450", "supervisor"),
        ("python -m benchmarks.programs.time_scaling", None),
    ],
)
def test_a_broker_is_recognized_whether_local_or_on_tcp(command, role):
    assert role_of(command) == role


def runs(*rates):
    shares = {"busiest_thread": 0.051, "trainer": 0.1, "broker": 0.02}
    return [{"records_per_s": rate, **shares} for rate in rates]


def test_the_scaling_table_gives_ratios_of_medians():
    timed = {
        1: {"this": runs(900, 1_000, 5_000), "other": runs(500, 500, 500)},
        4: {"this": runs(3_000, 4_000, 1_000), "other": runs(1_000, 2_000, 2_000)},
    }
    ours, theirs = squeezed(scaling.as_markdown({"mnist": timed})).split("The other release:")
    assert "| mnist | 4 | 3,000 | 3.00x | 1.50x (0.50 to 3.00) | 5.1% | 10.0% | 2.0% |" in ours
    assert "| mnist | 4 | 2,000 | 4.00x | 5.1% | 10.0% | 2.0% |" in theirs


def test_the_scaling_table_leaves_out_ratios_to_what_was_not_timed():
    text = squeezed(scaling.as_markdown({"mnist": {2: {"this": runs(1_000)}}}))
    assert text.startswith("| Workload | Workers | Records/s | Busiest thread | Trainer | Broker |")
    assert text.endswith("| mnist | 2 | 1,000 | 5.1% | 10.0% | 2.0% |")


def test_the_releases_take_turns_to_run_first():
    assert ["".join(releases.in_turn("ab", number)) for number in (1, 2, 3)] == ["ab", "ba", "ab"]


def test_a_release_is_not_compared_with_itself(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with pytest.raises(BenchmarkError, match="imports the same Shardline"):
        releases.find_releases(Path(sys.executable))


def test_the_first_batch_table_says_how_many_times_sooner():
    table = latency.first_batch_table({"Start": {"this": [0.4, 0.5, 3], "other": [6, 7, 1]}})
    assert squeezed(table).endswith("| Start | 0.50 | 6.00 | 12.0x |")
    alone = latency.first_batch_table({"Start": {"this": [0.5]}})
    assert squeezed(alone).endswith("| Start | 0.50 |")


def test_a_step_outlasts_the_slower_release_and_has_a_minimum():
    assert latency.step_for(WORKLOADS["jpeg"], [1_280, 640]) == pytest.approx(0.6)
    assert latency.step_for(WORKLOADS["tabular"], [2_000_000]) == 0.05


def test_an_epochs_first_wait_includes_the_end_of_the_previous_loop(monkeypatch):
    passed = []
    clock = SimpleNamespace(perf_counter=lambda: sum(passed), sleep=passed.append)
    monkeypatch.setattr(time_epochs, "time", clock)

    class Loader:
        def __iter__(self):
            for seconds in (4, 1):
                clock.sleep(seconds)
                yield {}
            clock.sleep(2)

    assert time_epochs.waits_by_epoch(Loader(), step_s=100, epochs=3) == [[4, 1], [6, 1], [6]]


def test_the_epoch_table_gives_waits_as_shares_of_a_step():
    waits = [[[9, 9], [second, 0.001, 0.002], [0.004]] for second in (0.01, 0.02, 0.1)]
    table = latency.epoch_table({"jpeg": latency.EpochWaits(0.2, {"this": waits})})
    assert squeezed(table).endswith("| jpeg | this | 200 | 10.0% | 2.0% | 50.0% | 1.0% |")


def test_the_training_table_gives_shares_of_the_resident_rate():
    rates = {"Shardline": [19, 1, 30], "resident": [20, 20, 90], "DataLoader": [5, 5, 5]}
    text = squeezed(training.as_markdown({"resnet50": rates}, {"resnet50": 128}))
    assert text.endswith("| resnet50 | 128 | 20.00 | 19.00 (95.0%) | 5.00 (25.0%) |")


@pytest.mark.parametrize(
    "other",
    [
        {"x": np.array([0, -0.0], "float32")},
        {"x": np.zeros(2, "int32")},
        {"x": np.zeros((2, 1), "float32")},
        {},
    ],
)
def test_a_batch_on_the_device_must_match_in_bits_dtype_shape_and_columns(other):
    same = fingerprint({"x": np.zeros(2, "float32")})
    training.require_same_batches("resnet50", [same], [dict(same)])
    with pytest.raises(BenchmarkError, match="resnet50: batch 1, column 'x'"):
        training.require_same_batches("resnet50", [same, same], [same, fingerprint(other)])
