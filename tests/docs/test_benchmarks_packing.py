"""The packing benchmark at a tiny size, and its arithmetic. No speed is asserted."""

import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import packing
from benchmarks.documents import checked_fill, tally

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
def test_the_command_runs_without_grain(tmp_path):
    words = "--no-grain --documents 300 --memory-documents 100003 --runs 1 --seconds 0.01"
    result = CliRunner().invoke(packing.main, [*words.split(), "--work", str(tmp_path)])
    assert result.exit_code == 0, result.output
    assert packing.WHOLE in result.stdout and "Trainer MB" in result.stdout
    figures = json.loads((tmp_path / "packing.json").read_text())
    assert [0.5 < run["fill"] <= 1 for (run,) in figures["speeds"].values()] == [True, True]
    assert 0 < figures["padding"]["bucketed"] < figures["padding"]["plain"]
    assert [run["documents"] for run in figures["memory"]] == [100_003]
    assert not (tmp_path / "environments").exists()


def test_the_fill_is_given_only_if_every_token_came_out():
    expected = tally([np.array([5, 6]), np.array([7])])
    segment_ids = np.array([1, 1, 2, 0])
    assert checked_fill([(np.array([5, 6, 7, 0]), segment_ids)], expected) == 0.75
    for rows in ([], [(np.array([5, 6, 8, 0]), segment_ids)]):
        with pytest.raises(RuntimeError, match="but the rows have"):
            checked_fill(rows, expected)


def test_the_ratio_is_to_grains_fastest_setting():
    def runs(*millions):
        rest = {"counted_tokens_per_cpu_s": 3e8, "fill": 0.9912}
        return [{"tokens_per_cpu_s": rate * 1e6, **rest} for rate in millions]

    speeds = {packing.WHOLE: runs(40, 60, 90), "slow": runs(1, 2, 9), "fast": runs(5, 4, 6)}
    table = " ".join(packing.speed_table(speeds).split())
    assert f"| {packing.WHOLE} | 60.0 | 12.0x (8.0 to 15.0) | 300.0 | 0.9912 | 0.99 |" in table
