"""A Loader with address= does all that a local one does, with no access to the files."""

import json
import os
import pickle
import shutil
import socket

import numpy as np
import pytest

import shardline as sl
from shardline_loader.net.transport import PIECE_BYTES
from support import ID, batches, ids, plain, write_numbered
from support.cluster import Cluster
from support.images import encoded, noise
from support.processes import wait_until


def draw(row, rng):
    return row | {"draw": rng.random(2)}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its two hosts have copies of the data, under different roots. One can't be dialled."""
    root, other = tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("other") / "mount"
    for name, compression in (("plain", None), ("gzip", "gzip")):
        (root / name).mkdir()
        write_numbered(root / name, [0, 1, 7, 900, 300], compression)
    with Cluster(root, tmp_path_factory.mktemp("logs")) as cluster:
        shutil.copytree(root, other)
        cluster.start_host()
        cluster.start_host(1, "--data-root", other, "--advertise", "none")
        cluster.wait_for_workers(2)
        yield cluster


@pytest.mark.parametrize("name", ["plain", "gzip"])
def test_batches_and_states_are_those_of_a_local_run(cluster, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"shuffle": 200, "seed": 3, "rank": 1, "world_size": 2}
    local = sl.Dataset(cluster.root / name, transform=draw)
    expected, before = batches(local, 20, **settings), cluster.report()
    tight = {"prefetch_bytes": 10_000}
    with cluster.loader(sl.Dataset(name, transform=draw), 20, tight, **settings) as loader:
        assert len(loader) == len(expected)
        loop = iter(loader)
        found = [next(loop) for _ in range(5)]
        state, copy = json.dumps(loader.state_dict()), pickle.dumps(loader)
        assert plain(found + list(loop)) == plain(expected)
        assert loader.stats()["workers"] == 2
    with sl.Loader(local, 20, workers=0, **settings) as resumed:
        resumed.load_state_dict(json.loads(state))
        assert plain(list(resumed)) == plain(expected[5:])
    with pickle.loads(copy) as resumed:
        resumed.load_state_dict(resumed.state_dict())
        assert plain(list(resumed)) == plain(expected[5:])
    after = cluster.report()
    assert all(a.tasks > b.tasks for a, b in zip(after.hosts, before.hosts, strict=True))
    assert after.broker.relayed_bytes > before.broker.relayed_bytes
    wait_until(lambda: not cluster.report().jobs)


def test_late_stages_and_batch_transforms_run_on_the_workers(cluster):
    def late(row, rng):
        return draw(row, rng) | {"pid": os.getpid()}

    def whole(batch, rng):
        return {
            "id": batch["id"],
            "draw": batch["draw"] + rng.random(),
            "pid": batch["pid"] * 0 + (batch["pid"] == here) + (os.getpid() == here),
        }

    here, settings = os.getpid(), {"shuffle": 200, "batch_transform": whole}
    expected = batches(
        sl.Dataset(cluster.root / "gzip", transform=sl.AfterShuffle(late)), 50, **settings
    )
    with cluster.loader(
        sl.Dataset("gzip", transform=sl.AfterShuffle(late)), 50, **settings
    ) as loader:
        found = list(iter(loader))
    for some, in_trainer in [(expected, 2), (found, 0)]:
        assert {n for batch in some for n in batch.pop("pid").tolist()} == {in_trainer}
    assert plain(found) == plain(expected)


@pytest.mark.parametrize(("size", "encoded_in_buffer"), [(32, False), (96, True)])
def test_images_go_back_to_the_workers_only_if_they_grow_much(cluster, size, encoded_in_buffer):
    (folder := cluster.root / f"images-{size}").mkdir()
    write_numbered(folder, [40], more=lambda n: {"image": encoded(noise(24, 24, 3, seed=n))})
    features, resize = ID | {"image": sl.Image()}, sl.ops.Resize("image", size=(size, size))
    dataset = sl.Dataset(folder, features, transform=resize)
    with cluster.loader(dataset, 8, shuffle=20) as loader:
        assert plain(list(iter(loader))) == plain(batches(dataset, 8, shuffle=20))
        assert (loader.stats()["buffer_bytes"] < 20 * size * size * 3) == encoded_in_buffer


def test_the_environment_is_enough(cluster, monkeypatch):
    monkeypatch.setenv("SHARDLINE_ADDRESS", cluster.address)
    monkeypatch.setenv("SHARDLINE_AUTH_KEY", cluster.key)
    options = sl.Options(connect_timeout=60)
    with sl.Loader("plain/*-00002", 3, workers=1, options=options) as loader:
        assert ids(loader) == list(range(1, 8))
        assert [(job.workers, job.stats.files) for job in cluster.report().jobs] == [
            (1, "plain/*-00002")
        ]


def test_a_mix_of_files_and_arrays(cluster):
    def mix(files):
        arrays = sl.Dataset.from_arrays({"id": -np.arange(50)})
        return sl.Mix([(sl.Dataset(files, ID), 2), (arrays, 1)])

    settings = {"shuffle": 90, "repeat": True}
    with (
        cluster.loader(mix("gzip"), 30, **settings) as remote,
        sl.Loader(mix(cluster.root / "gzip"), 30, workers=0, **settings) as local,
    ):
        for _, found, expected in zip(range(70), remote, local, strict=False):
            assert plain(found) == plain(expected)


def test_job_specs_and_rows_may_be_larger_than_a_frame(cluster):
    rows = np.random.default_rng(0).integers(256, size=(2, PIECE_BYTES + 1), dtype=np.uint8)
    with cluster.loader(sl.Dataset.from_arrays({"x": rows}), 2) as loader:
        assert np.array_equal(next(iter(loader))["x"], rows)


def test_a_missing_file_names_the_workers_folder(cluster):
    with (
        cluster.loader(sl.Dataset("absent-*", ID), 1) as loader,
        pytest.raises(
            FileNotFoundError,
            match=r"absent-\*.*/(root\d*|mount) holds gzip, .*\n.* worker .* root is .*/\1\.",
        ),
    ):
        next(iter(loader))


def test_a_transform_that_changes_the_working_folder_leaves_the_root_as_it_is(cluster):
    def wander(row):
        os.chdir("/")
        return row

    for transform in (wander, ()):
        dataset = sl.Dataset("plain/*-00003", ID, transform=transform)
        with cluster.loader(dataset, 100, {"prefetch_bytes": 10_000}, shuffle=9) as loader:
            assert sorted(ids(loader)) == list(range(8, 908))


def test_absolute_paths_are_the_same_under_any_root_and_copies_need_the_same_time(tmp_path):
    """Whichever worker lists the files, one of the two copies lies under its root."""
    roots = [tmp_path / "a", tmp_path / "b"]
    roots[0].mkdir()
    write_numbered(roots[0], [3000])
    shutil.copytree(*roots)
    os.utime(roots[1] / "part-00000", (1, 1))
    tight = {"prefetch_bytes": 10_000}
    with Cluster(roots[0], tmp_path) as cluster:
        cluster.start_host()
        cluster.start_host(1, "--data-root", roots[1])
        cluster.wait_for_workers(2)
        for root in roots:
            with cluster.loader(sl.Dataset(root / "part-*", ID), 100, tight, shuffle=9) as loader:
                assert sorted(ids(loader)) == list(range(3000))
        with cluster.loader(sl.Dataset("part-*", ID), 100, tight, shuffle=9) as loader:
            assert sorted(ids(loader)) == list(range(3000))
        (problem,) = (each for host in cluster.report().hosts for each in host.problems)
        assert "same modification time" in problem.message
        assert "has failed: part-00000" in cluster.log


def test_chunks_go_straight_to_the_trainer_at_the_advertised_port(tmp_path):
    write_numbered(tmp_path, [2000])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with Cluster(tmp_path, tmp_path) as cluster:
        cluster.start_host(1, "--advertise", f"localhost:{port}")
        with cluster.loader(sl.Dataset("part-*", ID), 100) as loader:

            def epoch_is_direct():
                before = cluster.report().broker.relayed_bytes
                assert ids(loader) == list(range(2000))
                return cluster.report().broker.relayed_bytes == before

            wait_until(epoch_is_direct)
        (worker,) = cluster.worker_processes()
        listening = [c.laddr for c in worker.net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]
        assert cluster.key not in " ".join(worker.cmdline())
