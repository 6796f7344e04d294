"""Loader.stats(). A sleep here is the slow part that it should find, and only a lower bound."""

import json
import time
from itertools import islice

import pytest

import shardline as sl
from shardline import _stats, ops
from shardline._stats import LoaderStats
from support import ID, write_numbered
from support.transforms import both_kinds, loader


@pytest.fixture
def folder(tmp_path):
    return write_numbered(tmp_path, [8] * 5)


def stats(dataset, batch_size, epochs=1, step=0, **arguments):
    with loader(dataset, batch_size, **arguments) as source:
        for _ in range(epochs):
            for _ in source:
                time.sleep(step)
    return source.stats()


def counts(report):
    return [report[name] for name in ("batches", "rows", "skipped", "filtered", "dropped")]


def test_before_any_batch(folder):
    report = stats(folder, 4, epochs=0)
    assert counts(report) == [0] * 5
    assert report["wait_share"] == report["rows_per_second"] == 0
    assert report["bottleneck"] == "Too few batches have been taken to tell."


@both_kinds
@pytest.mark.parametrize("shuffle", [False, 8])
@pytest.mark.parametrize(
    ("last", "expected"),
    [("keep", [3, 20, 1, 9, 0]), ("pad", [3, 20, 1, 9, 0]), ("drop", [2, 15, 1, 9, 5])],
)
def test_counts_are_exact(tmp_path, compression, shuffle, last, expected):
    keep = sl.Filter(lambda row: 1 / int(row["id"]) and row["id"] % 3)
    dataset = sl.Dataset(write_numbered(tmp_path, [1, 7, 22], compression), ID, transform=keep)
    report = stats(dataset, 8, epochs=2, shuffle=shuffle, last=last, skip_errors=1)
    if shuffle and last == "drop":  # the bad record may be among those dropped
        assert report["rows"] + report["skipped"] == 32
        report |= {"rows": 30, "skipped": 2}
    assert counts(report) == [2 * count for count in expected]


@both_kinds
def test_the_ranks_counts_add_up(tmp_path, compression):
    write_numbered(tmp_path, [1, 7, 33], compression)
    odd = sl.Dataset(tmp_path, ID, transform=sl.Filter(lambda row: row["id"] % 2))
    for dataset, arguments, expected in [
        (tmp_path, {"last": "drop"}, [36, 0, 0, 5]),
        (odd, {"even": False}, [20, 0, 21, 0]),
    ]:
        ranks = [counts(stats(dataset, 4, rank=r, world_size=3, **arguments)) for r in range(3)]
        assert list(map(sum, zip(*ranks, strict=True)))[1:] == expected


def test_bytes_and_buffer_fill(folder):
    size = sum(path.stat().st_size for path in folder.iterdir())
    with loader(sl.Dataset(folder, ID), 4, shuffle=20) as source:
        fills = [source.stats()["buffer_fill"] for _ in source]
        assert source.stats()["bytes_read"] == size
        assert json.loads(json.dumps(source.stats())) == source.stats()
        assert source.stats()["buffer_size"] == 20
        assert source.stats()["buffer_bytes"] == 20 * (8 + 16)
    assert all(fill > 0 for fill in fills[:4])
    assert fills[5:] == [0.8, 0.6, 0.4, 0.2, 0]


def test_wait_share_and_rates_leave_out_the_first_batch():
    totals = LoaderStats()
    totals.count_batch(rows=10, stepping=0, waiting=60)
    for _ in range(4):
        totals.count_batch(rows=10, stepping=0.375, waiting=0.125)
    report = totals.report(buffer_rows=0)
    assert (report["first_batch_seconds"], report["wait_seconds"]) == (60, 0.5)
    assert (report["wait_share"], report["rows_per_second"]) == (0.25, 20)
    assert report["batches_per_second"] == 2


def test_each_transform_has_its_own_time(folder):
    scale, batched = ops.Scale("id"), sl.Batched(dict)
    transform = [lambda row: row, lambda row: time.sleep(0.001) or row, scale, scale, batched]
    seconds = stats(sl.Dataset(folder, ID, transform=transform), 4)["stage_seconds"]
    assert [name for name in seconds if name.startswith("transform")] == [
        "transform[0] <lambda>",
        "transform[1] <lambda>",
        f"transform[2] {scale!r}",
        f"transform[3] {scale!r}",
        "transform[4] Batched(dict)",
    ]
    assert seconds["transform[1] <lambda>"] >= 0.04
    assert min(seconds["read"], seconds["parse"], seconds["transform[0] <lambda>"]) > 0


def test_so_has_each_in_a_mix(folder):
    dataset = sl.Dataset(folder, ID, transform=lambda row: row)
    with loader(sl.Mix([(dataset, 1), (dataset, 1)]), 4, repeat=True) as source:
        list(islice(source, 3))
    names = {f"dataset {number}'s transform[0] <lambda>" for number in (0, 1)}
    assert names <= source.stats()["stage_seconds"].keys()


def test_a_slow_trainer_is_named(folder):
    report = stats(sl.Dataset(folder, ID), 20, step=0.5, shuffle=40)
    assert "its own step is the bottleneck" in report["bottleneck"]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_transform_is_named(folder, workers, monkeypatch):
    monkeypatch.setattr(_stats, "usable_cpus", lambda: 8)
    transform = [lambda row: row, lambda row: time.sleep(0.01) or row]
    report = stats(sl.Dataset(folder, ID, transform=transform), 10, epochs=2, workers=workers)
    assert "the bottleneck is transform[1] <lambda> (" in report["bottleneck"]
    assert "add workers" in report["bottleneck"]
    assert report["workers"] == workers


def test_a_slow_transform_is_named_in_a_mix(folder):
    dataset = sl.Dataset(folder, ID, transform=sl.Batched(lambda c: time.sleep(0.1) or c))
    with loader(sl.Mix([(sl.Dataset(folder, ID), 1), (dataset, 1)]), 8, repeat=True) as source:
        list(islice(source, 6))
    assert "the bottleneck is dataset 1's transform[0] " in source.stats()["bottleneck"]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_collate_is_named(folder, workers):
    report = stats(folder, 10, workers=workers, collate=lambda batch: time.sleep(0.1) or batch)
    assert "collate is the bottleneck" in report["bottleneck"]
    assert report["stage_seconds"]["collate"] >= 0.4


@pytest.mark.parametrize(
    ("stage", "changes", "advice"),
    [
        ("transform[0] Resize('image', size=8)", {}, "add workers, or give it less to do"),
        ("dataset 1's transform[2] Batched(f)", {}, "add workers, or make it cheaper (row f"),
        ("decode images", {"workers": 8}, "use more cores (address=), or store smaller images"),
        ("parse", {"workers": 8, "local": False}, "add workers, or name only the features"),
        ("batch_transform mixup", {}, "do its work on the accelerator"),
        ("parse", {"assembling": 9}, "use three or more workers"),
        ("parse", {"assembling": 9, "local": False}, "bottleneck: use smaller dtypes"),
        ("parse", {"buffer_limited": True}, "raise Options(max_buffer_bytes=)"),
    ],
)
def test_the_advice_fits_the_stage_and_the_machine(monkeypatch, stage, changes, advice):
    monkeypatch.setattr(_stats, "usable_cpus", lambda: 8)
    totals = LoaderStats(**{"workers": 2, "batches": 9, "stages": {stage: 1.0}} | changes)
    assert advice in totals.bottleneck(wait_share=0.5)
