"""The benchmarks' reports, from made-up figures. Nothing is timed here."""

import importlib
from dataclasses import replace

import pytest
from click.testing import CliRunner

from benchmarks import remote, report
from benchmarks.figures import Figures, Series


@pytest.mark.parametrize(
    "name",
    [
        "broker",
        "formats",
        "latency",
        "memory",
        "recovery",
        "remote",
        "scaling",
        "service",
        "training",
    ],
)
def test_a_command_finds_the_parts_of_shardline_that_it_uses(name):
    result = CliRunner().invoke(importlib.import_module(f"benchmarks.{name}").main, ["--help"])
    assert result.exit_code == 0 and "Usage" in result.output


def runs(*rates):
    return [Figures(rate, 1.0, 2.0, 0.5, 0.25, 10**8, "1.0") for rate in rates]


def test_a_lead_is_the_median_of_paired_ratios_and_few_runs_are_marked():
    ours = runs(1_000, 2_000, 9_000)
    timed = {
        "tf.data": Series(runs(1_000, 250, 3_000), ours, 2, 6, "a machine"),
        "Shardline": Series(ours, ours, 2, 6, "a machine"),
    }
    text = " ".join(report.as_markdown(report.in_order({"tabular-gzip": timed})).split())
    assert "| tabular-gzip | 2,000 | 1,000 (3.00x) | *not run* | *reads no gzip* |" in text
    assert "| tf.data | 1,000 | 3.00x (1.00 to 8.00) | 2,000.00 | 25% | 100 | 0.25 |" in text
    assert "rough guide" not in text
    short = {"Shardline": Series(ours[:2], ours[:2], 2, 6, "a machine")}
    assert "rough guide" in report.as_markdown({"mnist": short})


def test_the_lead_with_a_reading_trainer_has_a_row_only_where_both_loaders_had_one():
    def reading(*rates):
        return [replace(runs(5_000)[0], reading_records_per_s=rate) for rate in rates]

    ours = reading(900, 2_000, 1_200)
    timed = {
        "Shardline": Series(ours, ours, 2, 6, "a machine"),
        "DALI": Series(runs(10, 10, 10), ours, 2, 6, "a machine"),
    }
    assert "reads every value" not in report.as_markdown({"mnist": timed})
    timed["tf.data"] = Series(reading(300, 1_000, 100), ours, 2, 6, "a machine")
    _, section = " ".join(report.as_markdown({"mnist": timed}).split()).split("reads every value")
    assert "| mnist | tf.data | 1,200 | 300 | 3.00x (2.00 to 12.00) | What each" in section


def test_the_remote_benchmark_holds_each_row_to_its_own_target():
    def row(cached, rate, fetched):
        return remote.Row([], cached, fetched=fetched, runs=[{"records_per_s": rate}])

    rows = {"local": row("none", 100, 0), "a": row("none", 86, 1), "b": row("half", 86, 0.55)}
    assert remote.misses(rows | {"c": row("all", 95, 0)}) == []
    rows |= {"c": row("all", 94, 0), "d": row("half", 99, 0.56), "e": row("none", 84, 1)}
    assert [miss[0] for miss in remote.misses(rows)] == ["c", "d", "e"]
