"""On a real service, one job or host does not harm the others."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import shardline as sl
from shardline_loader.protocol import STUCK_SECONDS
from support import ID, batches, ids, plain, write_numbered
from support.cluster import Cluster
from support.processes import wait_until
from support.status import slow_dataset, training

TIGHT = {"prefetch_bytes": 10_000}


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "whole").mkdir()
    return write_numbered(folder, [700] * 4)


@pytest.fixture
def cluster(root, tmp_path):
    with Cluster(root, tmp_path) as cluster:
        yield cluster
        print(cluster.log)


def join(cluster, *options, **arguments):
    """Adds a host with one worker, and returns its label."""
    host = cluster.start_host(1, *options, **arguments)
    cluster.wait_for_workers(len(cluster.hosts))
    return next(h.label for h in cluster.report().hosts if h.label.endswith(f":{host.process.pid}"))


def problems(cluster):
    return {host.label: host.problems[-1] for host in cluster.report().hosts if host.problems}


def all_ids(cluster, dataset=None, **arguments):
    with cluster.loader(dataset or sl.Dataset("part-*", ID), 50, TIGHT, **arguments) as loader:
        return sorted(ids(loader))


def test_a_hung_record_is_named_and_its_worker_is_replaced(cluster):
    def hangs(row):
        return time.sleep(STUCK_SECONDS * 100) if row["id"] == 750 else row

    join(cluster)
    (hung,) = cluster.worker_processes()
    with (
        cluster.loader(sl.Dataset("part-*", ID, transform=hangs), 10, {"timeout": 4}) as loader,
        pytest.raises(sl.ServiceError, match=r"no answer after 4 s.*part-00001: record 50 at byte"),
    ):
        list(loader)
    wait_until(lambda: cluster.report().broker.workers_replaced == 1)
    assert not hung.is_running()
    assert all_ids(cluster) == list(range(2800))
    assert cluster.report().broker.workers_lost == 0


def test_a_cheap_job_runs_while_a_slow_one_stays_in_its_first_task(cluster, tmp_path):
    entered, released = tmp_path / "entered", tmp_path / "released"

    def slow(row):
        entered.touch()
        while not released.exists():
            time.sleep(0.05)
        return row

    join(cluster)
    with training(cluster, sl.Dataset("part-*", ID, transform=slow)):
        try:
            wait_until(entered.exists)
            assert all_ids(cluster, shuffle=100) == list(range(2800))
            (host,) = cluster.report().hosts
            assert (host.workers, host.spare_workers) == (1, 1) and host.longest_task_seconds > 0
        finally:
            released.touch()
        wait_until(lambda: len(cluster.worker_processes()) == 1)
    assert cluster.report().broker.workers_lost == 0


def spoiled(root, how):
    """The data root of a bad host."""
    shutil.copytree(root, bad := root.with_name(f"bad-{how}"))
    for path in sorted(bad.iterdir())[:: 1 if how == "empty" else 2]:
        if how == "cut":
            os.truncate(path, path.stat().st_size // 2)
        else:
            path.unlink()
    return bad


@pytest.mark.parametrize("how", ["empty", "partial", "cut"])
def test_a_host_with_other_files_costs_no_record_even_if_it_lists_them(cluster, root, how):
    bad = join(cluster, "--data-root", spoiled(root, how))
    join(cluster)
    expected = plain(batches(sl.Dataset(root / "part-*", ID), 50, shuffle=90))
    with cluster.loader(sl.Dataset("part-*", ID), 50, TIGHT, shuffle=90) as loader:
        assert plain(list(loader)) == expected
    assert {label: found.cause for label, found in problems(cluster).items()} == {bad: "files"}
    assert "part-" in problems(cluster)[bad].message


def test_a_bad_host_may_join_mid_epoch_and_outlast_the_good_one(cluster, root):
    join(cluster)
    with cluster.loader(slow_dataset("part-*", 0.001), 50, TIGHT, shuffle=9) as loader:
        found = []
        for step, batch in enumerate(loader):
            found += batch["id"].tolist()
            if step == 1:
                bad = join(cluster, "--data-root", spoiled(root, "empty"))
            if step == 25:
                cluster.hosts[0].stop()
                cluster.start_host()
    assert sorted(found) == list(range(2800))
    assert list(problems(cluster)) == [bad]


def test_hosts_that_each_lack_another_file_are_an_error(cluster, root):
    other = spoiled(root, "partial")
    (root / "part-00001").unlink()
    join(cluster), join(cluster, "--data-root", other)
    with pytest.raises(sl.Error, match="no host has all the files: one lacks part-00001, and"):
        all_ids(cluster)


@pytest.mark.parametrize("where", ["job", "row", "skipped row", "batch"])
def test_a_host_without_a_module_costs_no_record(cluster, tmp_path, monkeypatch, where):
    (modules := tmp_path / "modules").mkdir()
    (modules / "team_code.py").write_text("def same(row):\n    return row\n")

    def imports(row):
        import team_code

        return team_code.same(row)

    bad = join(cluster)
    monkeypatch.syspath_prepend(modules)
    join(cluster)
    function = __import__("team_code").same if where == "job" else imports
    arguments = {"skipped row": {"skip_errors": 5000}, "batch": {"batch_transform": function}}
    dataset = sl.Dataset("part-*", ID, transform=() if where == "batch" else function)
    assert all_ids(cluster, dataset, **arguments.get(where, {})) == list(range(2800))
    assert list(problems(cluster)) == [bad] and problems(cluster)[bad].cause == "software"
    assert "team_code" in problems(cluster)[bad].message


def test_an_error_that_every_host_has_is_raised_and_blames_none(cluster, root, tmp_path):
    def opens(row):
        return Path("absent.txt").read_text() if row["id"] == 1000 else row

    for _ in range(3):
        join(cluster)
    with pytest.raises(FileNotFoundError):
        all_ids(cluster, sl.Dataset("absent-*", ID))
    dataset, found = sl.Dataset("part-*", ID, transform=opens), []
    with (
        cluster.loader(dataset, 10) as loader,
        pytest.raises(sl.TransformError, match=r"part-00001: record 300 .*FileNotFoundError"),
    ):
        found += (number for batch in loader for number in batch["id"])
    assert found == list(range(1000))
    assert all_ids(cluster, dataset, skip_errors=1) == [*range(1000), *range(1001, 2800)]
    assert not problems(cluster)


def test_hosts_that_lack_more_files_than_another_skip_no_more_records(cluster, root):
    def opens(row):
        Path(f"side/{row['id'] % 100}").stat()
        return row

    shutil.copytree(root, bare := root.with_name("bare"))
    (root / "side").mkdir()
    for number in range(1, 100):
        (root / "side" / str(number)).touch()
    bad = {join(cluster, "--data-root", bare) for _ in range(2)}
    join(cluster)
    dataset = sl.Dataset("part-*", ID, transform=opens)
    assert all_ids(cluster, dataset, skip_errors=5000) == [n for n in range(2800) if n % 100]
    assert set(problems(cluster)) == bad


def test_the_odd_host_is_blamed_even_if_it_lists_first(cluster, root):
    shutil.copytree(root, odd := root.with_name("odd"), copy_function=shutil.copy)
    label = join(cluster, "--data-root", odd)
    join(cluster), join(cluster)
    assert all_ids(cluster, shuffle=9) == list(range(2800))
    assert list(problems(cluster)) == [label]


def peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux")
def test_a_large_table_in_a_transform_is_copied_at_most_once_in_each_process(cluster):
    join(cluster)
    all_ids(cluster)
    processes = [psutil.Process(cluster.broker.process.pid), *cluster.worker_processes()]
    before, table = list(map(peak, processes)), np.full(200 * 10**6, 7, np.uint8)
    dataset = sl.Dataset("part-*", ID, transform=lambda row: {"id": table[row["id"]]})
    assert set(all_ids(cluster, dataset)) == {7}
    broker, worker = ((peak(p) - b) / table.nbytes for p, b in zip(processes, before, strict=True))
    assert 0.9 < broker < 1.5 and 0.9 < worker < 2.5
