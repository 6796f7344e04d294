"""shardline.ray on one real local Ray cluster."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import psutil
import pytest

import shardline as sl
from shardline.ray import Service
from shardline_loader.net import probe
from shardline_loader.net.addresses import Address
from shardline_loader.net.auth import Key
from shardline_workers import extras
from support import ID, batches, plain, write_numbered
from support.docstrings import run_docstring
from support.imports import imported_by
from support.manual import run_examples
from support.processes import ended, wait_until

pytestmark = pytest.mark.timeout(300)

CPUS = 3

TRANSFORMS = """
import os, pathlib, time

def noisy(row, rng):
    return row | {"noise": rng.random(4)}

def held(row):
    pathlib.Path("entered").touch()
    while not os.path.exists("open"):
        time.sleep(0.01)
    return row
"""

DRIVER = """
import subprocess, sys, ray, shardline.ray
try:
    shardline.ray.Service(1)
except shardline.ServiceError as error:
    print(error)
ray.init(sys.argv[1], _node_ip_address="127.0.0.1", log_to_driver=False)
service = shardline.ray.Service(1, sys.argv[2])

def spawning(row):
    subprocess.Popen(["sleep", "123"])
    return row

dataset = shardline.Dataset(".", {"id": shardline.Fixed("int64")}, transform=spawning)
list(shardline.Loader(dataset, 1, address=service.address, auth_key=service.auth_key))
print(service.address, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def home():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for Ray's sockets
        yield Path(folder)


@pytest.fixture(scope="module")
def ray(home):
    if (up := [name for name, link in psutil.net_if_stats().items() if link.isup]) != ["lo"]:
        pytest.skip(f"Ray is started only where loopback alone is up, not {up}: use offline.sh")
    # Without this file Ray asks the clouds' metadata servers where it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        ray = importlib.import_module("ray")
        ray.init(
            "local",
            num_cpus=CPUS,
            resources={"disk": 8},
            object_store_memory=80 * 2**20,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(home / "ray"),
        )
        try:
            yield ray
        finally:
            ray.shutdown()


@pytest.fixture
def cluster(ray):
    """Afterwards no actor or command is left, and no CPU is taken."""
    yield ray
    wait_until(lambda: not descendants("ray::Shardline") and not descendants("-m shardline"))
    wait_until(lambda: free(ray, "CPU") == CPUS)


@pytest.fixture
def transforms(tmp_path, monkeypatch):
    """A module that workers can import only by way of a runtime_env."""
    (path := tmp_path / "modules" / "uploaded.py").parent.mkdir()
    path.write_text(TRANSFORMS)
    spec = importlib.util.spec_from_file_location("uploaded", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, "uploaded", module)
    return module


def free(ray, resource):
    return ray.available_resources().get(resource, 0)


def descendants(words):
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if words in " ".join(process.cmdline()):
                found.append(process)
    return found


def commands(name):
    return descendants(f"-m shardline {name} ")


def hosts(service):
    key = Key.of(service.auth_key, "a test")
    return probe.fetch_report(Address.parse(service.address), key, 90).hosts


def wait_for_workers(service, count):
    """Until the broker has just the worker commands that now run, and they are so many."""

    def settled():
        serving = {int(host.label.rpartition(":")[2]) for host in hosts(service) if host.workers}
        return len(serving) == count and serving == {found.pid for found in commands("worker")}

    wait_until(settled)


def kill(process):
    """Whatever it has started must end too."""
    family = [process, *process.children(recursive=True)]
    assert len(family) > 1
    process.kill()
    wait_until(lambda: all(map(ended, family)))


def loader(service, dataset, options=None, **arguments):
    options = sl.Options(connect_timeout=90, **options or {})
    reach = {"address": service.address, "auth_key": service.auth_key}
    return sl.Loader(dataset, 10, options=options, **reach, **arguments)


def importing(module):
    return {"runtime_env": {"env_vars": {"PYTHONPATH": os.path.dirname(module.__file__)}}}


def test_importing_shardline_does_not_import_ray():
    assert not imported_by("import shardline") & {"ray", "shardline.ray"}


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    extras.require.cache_clear()
    with pytest.raises(sl.Error, match=r'pip install "\.\[ray\]"'):
        Service(1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"workers": -1}, ValueError, "workers must be at least 0"),
        ({"workers": 1.5}, TypeError, "workers must be a whole number"),
        ({"timeout": 0}, ValueError, "timeout must be positive"),
        ({"actor_options": {"lifetime": "detached"}}, ValueError, "can't set lifetime"),
        ({"actor_options": {"cpus": 1}}, ValueError, "cpus"),
    ],
)
def test_wrong_arguments_are_refused(cluster, arguments, error, message):
    with pytest.raises(error, match=message):
        Service(**{"workers": 1} | arguments)


def test_an_epoch_is_exact_through_kills_and_resizes(cluster, home, tmp_path, transforms):
    data = write_numbered(tmp_path / "data", [400] * 6, more=lambda _: {"pad": bytes(8000)})
    order = {"shuffle": 50, "seed": 3}
    expected = batches(sl.Dataset(data, ID, transform=transforms.noisy), 10, **order)
    options = {"resources": {"disk": 1}} | importing(transforms)
    # So little is read ahead that every part of the epoch needs the service.
    frugal = {"prefetch_bytes": 1, "prefetch_batches": 0}
    dataset, got = sl.Dataset("data", ID, transform=transforms.noisy), []
    with (
        Service(2, tmp_path, actor_options=options) as service,
        loader(service, dataset, frugal, **order) as reading,
    ):
        epoch = iter(reading)

        def read_on(workers):
            got.extend(islice(epoch, 20))
            wait_for_workers(service, workers)
            got.extend(islice(epoch, 10))
            wait_until(lambda: free(cluster, "CPU") == CPUS - workers)
            wait_until(lambda: free(cluster, "disk") == 8 - workers)

        assert sum(host.workers for host in hosts(service)) == 2
        assert service.address.startswith("tcp://127.0.0.1:")
        read_on(2)
        kill(commands("worker")[0].parent())
        read_on(2)
        kill(commands("broker")[0].parent())
        read_on(2)
        service.resize(3)
        assert sum(host.workers for host in hosts(service)) == 3
        read_on(3)
        service.resize(1)
        assert len(commands("worker")) == 1
        read_on(1)
        kill(commands("worker")[0])
        commands("broker")[0].kill()
        read_on(1)
        got.extend(epoch)

        started = descendants("-m shardline")
        assert len(started) == 3
        assert not descendants(service.auth_key)
    assert all(map(ended, started))
    assert plain(got) == plain(expected)

    logs = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert f"listens on {service.address}".encode() in logs
    assert service.auth_key.encode() not in logs
    assert service.auth_key not in repr(service)
    assert not cluster.util.list_named_actors(all_namespaces=True)
    with pytest.raises(sl.ServiceError, match="closed"):
        service.resize(1)


def test_a_trainer_reads_from_a_copy_and_shrinking_waits_for_its_task(
    cluster, tmp_path, transforms
):
    write_numbered(tmp_path / "data", [3])
    options = importing(transforms)

    @cluster.remote(**options)
    def train():
        from uploaded import held

        with service, pytest.raises(sl.ServiceError, match="a copy"):
            service.resize(2)
        dataset = sl.Dataset("data", {"id": sl.Fixed("int64")}, transform=held)
        with sl.Loader(dataset, 3, address=service.address, auth_key=service.auth_key) as reading:
            return [batch["id"].tolist() for batch in reading]

    with ThreadPoolExecutor() as threads, Service(1, tmp_path, actor_options=options) as service:
        epoch = train.remote()
        wait_until(lambda: (tmp_path / "entered").exists() or cluster.wait([epoch], timeout=0)[0])
        shrinking = threads.submit(service.resize, 0)
        wait_until(lambda: [host.draining for host in hosts(service)] == [True])
        (tmp_path / "open").touch()
        shrinking.result()
        assert not commands("worker")
        assert cluster.get(epoch) == [[0, 1, 2]]  # no other worker is left to read them


@pytest.mark.timeout(600)  # each of Ray Train's processes imports torch
def test_the_examples_of_the_manual(cluster, tmp_path):
    for shard in write_numbered(tmp_path / "data", [600]).iterdir():
        shard.rename(tmp_path / "data/train-0")

    def note(batch):
        """In a file for each rank, since the trainers are processes of their own."""
        with open(tmp_path / os.environ.get("RANK", "driver"), "a") as file:
            print(batch["id"].tolist(), file=file)

    def noted(name):
        return [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]

    changes = {
        "ray.init()": "",
        "workers=8": "workers=1",
        "resize(16)": "resize(2)",
        "num_workers=4": "num_workers=2",
        '"/data"': repr(str(tmp_path / "data")),
        "256": "256, options=sl.Options(connect_timeout=90)",
        "...": "note(batch)",
    }
    run_examples("docs/deployment.md#on-a-ray-cluster", changes, note=note)
    assert list(chain(*noted("driver"))) == list(range(600))
    assert sorted(chain(*noted("0"), *noted("1"))) == list(range(600))
    assert len(noted("0")) == len(noted("1")) == 2


def test_the_docstrings_example_runs(cluster):
    assert run_docstring(Service)


def test_a_missing_data_root_is_named(cluster, tmp_path):
    with pytest.raises(
        sl.ServiceError, match=r"(?s)a worker did not start.*absent' does not exist"
    ):
        Service(1, tmp_path / "absent")
    assert not descendants("-m shardline")


def test_a_resize_that_the_cluster_cannot_give_is_undone(cluster, monkeypatch):
    with Service(0, actor_options={"resources": {"tape": 1}}) as service:
        monkeypatch.setattr(service, "_timeout", 1)  # the broker's start needed longer
        for _ in range(2):
            with pytest.raises(sl.ServiceError, match=r"only 0 of 1 workers .* 1 s.*'tape': 1"):
                service.resize(1)


def test_a_driver_must_join_the_cluster_and_nothing_outlives_it(cluster, tmp_path):
    address = cluster.get_runtime_context().gcs_address
    command = [sys.executable, "-c", DRIVER, address, write_numbered(tmp_path, [1])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        try:
            assert b"Call ray.init() first" in driver.stdout.readline()
            assert driver.stdout.readline().startswith(b"tcp://")
            actors = descendants("ray::Shardline")
            started = [child for actor in actors for child in actor.children(recursive=True)]
            assert sum(process.name() == "sleep" for process in started) == 1
        finally:
            driver.kill()
    assert (len(actors), len(started)) == (2, 4)
    wait_until(lambda: all(map(ended, actors + started)))
