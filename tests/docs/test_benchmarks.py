"""The benchmarks' reports, from made-up figures. Nothing is timed here."""

import importlib

import pytest
from click.testing import CliRunner

from benchmarks import report
from benchmarks.figures import Figures, Series


@pytest.mark.parametrize(
    "name", ["broker", "latency", "memory", "recovery", "remote", "scaling", "service", "training"]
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
