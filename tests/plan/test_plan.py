"""The plan's arithmetic, without files: row counts, cutting ranges, and planning at scale."""

import json
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline_loader.plan.position import Segment
from shardline_loader.plan.rank_shares import rows_of_lower_ranks
from shardline_loader.shards.manifest import Manifest, Shard
from shardline_loader.shards.ranges import Cut, Cutter


@given(world_size=st.integers(1, 9), first=st.integers(0, 8), rows=st.integers(0, 40))
def test_row_counts_are_assigned_round_robin(world_size, first, rows):
    segment, everyone = Segment(world_size, first % world_size), range(world_size)
    dealt = np.bincount((first + np.arange(rows)) % world_size, minlength=world_size).tolist()
    assert [segment.rows_for(rank, rows) for rank in everyone] == dealt
    assert [rows_of_lower_ranks(rank, segment, rows) for rank in everyone] == [
        0,
        *accumulate(dealt),
    ][:-1]


@given(
    sizes=st.lists(st.integers(16, 200), min_size=1, max_size=40),
    cut=st.builds(Cut, st.integers(1, 9), st.integers(1, 300), st.integers(300, 900)),
    pause=st.integers(0, 40),
)
def test_ranges_are_the_same_however_the_records_are_shown(sizes, cut, pause):
    sizes, cutter = np.array(sizes), Cutter(cut)
    whole = Cutter(cut).starts(sizes).tolist()
    assert cutter.starts(sizes[:pause]).tolist() + cutter.starts(sizes[pause:]).tolist() == whole
    assert whole[0] == [0, 0]
    assert all(offset == sizes[:record].sum() for record, offset in whole)


@pytest.mark.parametrize(
    ("size", "compression", "shuffle", "cut"),
    [
        (2**20, "none", 0, Cut(256, 1, 2**18)),
        (2**30, "none", 10_000, Cut(78, 2**10, 2**18)),
        (2**40, "none", 100, Cut(1, 2**20, 2**21)),
        (2**40, "gzip", 10_000, Cut(78, 2**23, 2**24)),
    ],
)
def test_large_datasets_are_cut_as_saved_states_expect(size, compression, shuffle, cut):
    manifest = Manifest([Shard(b"/a", size, "", 0, compression)], compression != "none")
    assert manifest.cut(shuffle) == cut


@pytest.mark.parametrize(("ratio", "world_sizes"), [(1, (64, 48)), (10, (64, 1))])
def test_a_billion_records_in_100_000_files_are_planned_within_500_mb(ratio, world_sizes):
    program = Path(__file__).with_name("huge_plan.py")
    command = [sys.executable, program, *map(str, (100_000, ratio, *world_sizes))]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (report["records"], report["handed"]) == (10**9, 1_234_500)
    assert report["peak_bytes"] < 500 * 10**6
