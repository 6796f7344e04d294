"""The formats benchmark's verdict, its files and Shardline's side of it. Nothing is timed here."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from benchmarks import formats
from benchmarks.batches import require_columns
from benchmarks.figures import Figures, Series
from benchmarks.pipelines import with_shardline
from benchmarks.programs import write_parquet
from benchmarks.workloads import SHARD_SETS, WORKLOADS


def series(rates, paired):
    def runs(rates):
        return [Figures(rate, 1.0, 2.0, 0.5, 0.25, 10**8, "1.0") for rate in rates]

    return Series(runs(rates), runs(paired), 2, 5, "a machine")


def timed(case, ours, theirs):
    return case, {"Shardline": series(ours, ours), case.peer.name: series(theirs, ours)}


def test_a_case_is_a_miss_unless_its_median_lead_is_above_one():
    won, tied, lost = formats.CASES[:3]
    results = [
        timed(won, [3_000, 2_000, 500], [1_000, 1_000, 1_000]),
        timed(tied, [10, 20, 90], [10, 40, 10]),
        timed(lost, [10, 10, 90], [11, 11, 11]),
    ]
    assert formats.misses(results) == ["Parquet tokens", "Parquet jpeg-antialiased"]
    row = "| Parquet | tabular | datasets 1.0 | 2,000 | 1,000 | 2.00x (0.50 to 3.00) |"
    assert row in " ".join(formats.table(results).split())


@pytest.mark.parametrize("case", formats.CASES, ids=lambda case: case.name)
def test_both_loaders_read_the_same_files_which_the_programs_find_by_name(case, tmp_path):
    data = case.peer.data(case.workload)
    assert data == case.ours.data(case.workload) == SHARD_SETS[data.name]
    assert {path.suffix for path in data.paths(tmp_path)} == {f".{case.peer.copy_format}"}


@pytest.mark.parametrize("name", ["tabular", "tokens"])
def test_a_parquet_copy_gives_the_workloads_batches(name, tmp_path, monkeypatch):
    source = list(islice(WORKLOADS[name].data.distinct(), 5))
    data = WORKLOADS[name].data.copy_as("parquet")
    data = replace(data, distinct=lambda: iter(source), count=7, shards=2)
    monkeypatch.setitem(SHARD_SETS, data.name, data)
    write_parquet.main(data.name, str(tmp_path))

    workload = replace(WORKLOADS[name], data=data, shuffle=False, batch_size=7)
    paths = list(map(str, data.paths(tmp_path)))
    with with_shardline.open_batches(workload, paths, workers=0, repeat=False) as loader:
        (batch,) = loader
    require_columns(workload, batch)
    for number, record in enumerate(source + source[:2]):
        for key, value in record.items():
            found = np.ravel(batch[key][number])[: np.size(value)]
            np.testing.assert_array_equal(found, np.ravel(value).astype(found.dtype))
