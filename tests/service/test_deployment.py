"""The commands of docker-compose.yml and deploy/, run from the Dockerfile's image."""

import json
import os
import re
import secrets
import shlex
import signal
import stat
import subprocess
import sys

import composed
import manifests
import pytest
from composed import Project
from containers import Container, Mount, build
from namespaces import Network

from support import write_numbered
from support.processes import wait_until

# The first test builds the image.
pytestmark = pytest.mark.timeout(900)

SIZES = [3000, 0, 5000]
TRAINER = """
import hashlib, shardline as sl
def jitter(row, rng):
    return row | {"noise": rng.random(16)}
digest, rows = hashlib.sha256(), 0
dataset, options = sl.Dataset("part-*", transform=jitter), sl.Options(connect_timeout=60)
with sl.Loader(dataset, 64, shuffle=1000, seed=3, options=options, **{arguments}) as loader:
    for batch in loader:
        digest.update(batch["id"].tobytes() + batch["noise"].tobytes())
        rows += len(batch["id"])
print(rows, digest.hexdigest())
"""
REPORT = """
import json, msgspec, os
from shardline_loader.net import addresses, auth, probe
address = addresses.Address.parse(os.environ["SHARDLINE_ADDRESS"])
report = probe.fetch_report(address, auth.find(), 60)
print(json.dumps(msgspec.to_builtins({"broker": report.broker, "hosts": report.hosts})))
"""
WORKERS_VIEW = """
import numpy as np, os, shardline as sl
def look(row):
    key = open(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).read()
    cache = os.access(os.environ["SHARDLINE_DATA_CACHE"], os.W_OK)
    return {"seen": f"{key} {os.environ['HF_TOKEN']} {os.environ.get('AWS_PROFILE')} {cache}"}
with sl.Loader(sl.Dataset.from_arrays({"x": np.arange(1)}, transform=look), 1) as loader:
    print(next(iter(loader))["seen"][0])
"""
PROBE = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], int(sys.argv[2]))
connection.request("GET", sys.argv[3])
print(connection.getresponse().status)
"""


@pytest.fixture(scope="module", autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    with Network() as network:
        return build(network.add("builder"), tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="module")
def project(image, tmp_path_factory):
    """With no setting but a shorter load test."""
    with Network() as network:
        folder = tmp_path_factory.mktemp("project")
        yield Project(image, network, folder, SHARDLINE_LOADTEST_DURATION=3)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """What TRAINER prints with no workers."""
    folder = write_numbered(tmp_path_factory.mktemp("shards"), SIZES)
    command = [sys.executable, "-c", TRAINER.replace("{arguments}", "{'workers': 0}")]
    output = subprocess.check_output(command, cwd=folder, text=True)
    assert output.startswith(f"{sum(SIZES)} ")
    return output


def train(trainer):
    return trainer.run(["python3", "-c", TRAINER.replace("{arguments}", "{}")], timeout=300).stdout


def report(trainer):
    return json.loads(trainer.run(["python3", "-c", REPORT]).stdout)


def trainer_outside(image, project):
    """Set up by the commands at the top of the file. It has neither the shards nor the key file."""
    text = composed.FILE.read_text()
    (address,) = re.findall(r"export SHARDLINE_ADDRESS=(\S+)", text)
    (fetch,) = re.findall(r'export SHARDLINE_AUTH_KEY="\$\(docker compose exec -T (.*)\)"', text)
    service, *command = shlex.split(fetch)
    key = project.containers[service][0].run(command).stdout.strip()
    return Container(
        image, project.outside, {"SHARDLINE_ADDRESS": address, "SHARDLINE_AUTH_KEY": key}
    )


def test_the_image_has_the_wheel_and_its_extras_for_a_user_who_is_not_root(image, project):
    script = (
        "import fsspec, getpass, os, PIL, simplejpeg, shardline_loader.native._core as core\n"
        "import adlfs, gcsfs, huggingface_hub, s3fs, soundfile\n"
        "print(os.getuid(), getpass.getuser(), core.__file__)"
    )
    uid, name, core = project.create("demo").run(["python3", "-c", script]).stdout.split()
    assert (uid, name) == ("10001", "shardline") and core.startswith("/opt/python/")
    assert not (image.root / "source").exists()


def test_the_demo_trains_with_a_key_that_the_broker_made(project):
    demo = project.run("demo")
    assert demo.process.returncode == 0, demo.log
    assert float(re.findall(r"([\d.]+)%$", demo.log, re.MULTILINE)[-1]) > 95  # its last accuracy
    assert sum(host["tasks"] for host in report(demo)["hosts"]) > 0
    key = (project.volume("keys") / "key").stat()
    assert (key.st_uid, stat.S_IMODE(key.st_mode)) == (10001, 0o600)
    assert not list(project.volume("scratch").iterdir())


def test_the_demo_says_so_if_workers_cannot_see_its_shards(project):
    demo = project.run("demo", ["demo"])
    assert demo.process.returncode == 1 and "--folder" in demo.log, demo.log


def test_a_demo_that_is_stopped_leaves_no_shards(project):
    demo = project.start("demo")
    wait_until(lambda: list(project.volume("scratch").glob("*/*")))
    assert demo.stop(60) == 128 + signal.SIGTERM, demo.log
    assert not list(project.volume("scratch").iterdir())


def test_a_health_check_fails_where_nothing_serves(project):
    assert not project.healthy("worker", project.create("worker"))


def test_a_trainer_outside_gets_its_batches_through_the_one_port(image, project, expected):
    project.up("worker", scale=2)
    write_numbered(project.volume("shared-data"), SIZES)
    trainer = trainer_outside(image, project)
    wait_until(lambda: [host["workers"] for host in report(trainer)["hosts"]] == [2, 2])
    before = report(trainer)["broker"]["relayed_bytes"]
    assert train(trainer) == expected
    assert report(trainer)["broker"]["relayed_bytes"] - before > sum(SIZES) * 16 * 8
    assert list(project.volume("home").glob(".cache/shardline/*.index"))


def test_the_load_test_passes(project):
    project.up("worker", scale=2)
    loadtest = project.run("loadtest")
    assert loadtest.process.returncode == 0, loadtest.log
    assert not list(project.volume("scratch").iterdir())


def test_the_users_own_settings_serve_until_sigterm(image, expected, tmp_path):
    (shards := tmp_path / "shards").mkdir()
    (google_key := tmp_path / "key.json").write_text("made-up-key")
    settings = {
        "GOOGLE_APPLICATION_CREDENTIALS": google_key,
        "HF_TOKEN": "made-up-token",
        "SHARDLINE_DATA_CACHE": "cache",
        "SHARDLINE_DATA": write_numbered(shards, SIZES),
        "SHARDLINE_AUTH_KEY": secrets.token_hex(),
        "SHARDLINE_REPLICAS": 2,
        "SHARDLINE_PROCESSES": 1,
    }
    with Network() as network:
        project = Project(image, network, tmp_path, **settings)
        project.up("worker")
        trainer = trainer_outside(image, project)
        assert trainer.environment["SHARDLINE_AUTH_KEY"] == settings["SHARDLINE_AUTH_KEY"]
        assert not list(project.volume("keys").iterdir())
        assert train(trainer) == expected
        wait_until(lambda: [host["workers"] for host in report(trainer)["hosts"]] == [1, 1])
        seen = trainer.run(["python3", "-c", WORKERS_VIEW]).stdout
        assert seen == "made-up-key made-up-token None True\n"
        assert project.stop("worker") + project.stop("broker") == [0, 0, 0]
    assert all("draining" in worker.log for worker in project.containers["worker"])


class Pod:
    """A Deployment's one container, on a host that has the name of its Service."""

    def __init__(self, role, image, network, folder, key, claim):
        self._spec, self._container = manifests.pod(role)
        security = self._spec["securityContext"]
        assert (security["runAsUser"], security["runAsGroup"]) == image.user
        assert self._spec["shareProcessNamespace"], "here, the command is never process 1"
        environment = {}
        for variable in self._container["env"]:
            (source,) = variable.get("valueFrom", ["value"])
            given = {"value": variable.get("value"), "secretKeyRef": key, "resourceFieldRef": "1"}
            environment[variable["name"]] = given[source]
        volumes = {volume["name"]: volume for volume in self._spec.get("volumes", [])}
        mounts = []
        for mount in self._container.get("volumeMounts", []):
            source, volume = claim, volumes[mount["name"]]
            if "emptyDir" in volume or volume.get("secret", {}).get("optional"):
                (source := folder / f"{role}-{mount['name']}").mkdir()
                source.chmod(0o777)
            mounts.append(Mount(source, mount["mountPath"], mount.get("readOnly", False)))
        read_only = self._container["securityContext"]["readOnlyRootFilesystem"]
        host = network.add(f"shardline-{role}")
        self.running = Container(image, host, environment, mounts, [], read_only)
        self.running.start(self._container["args"], folder / f"{role}.log")

    def probe(self, kind, node):
        """The status, or "" with no answer. As a kubelet does, it dials the pod's address."""
        assert self.running.process.poll() is None, self.running.log
        get = self._container[f"{kind}Probe"]["httpGet"]
        port = manifests.port_number(self._container, get["port"])
        command = [sys.executable, "-c", PROBE, self.running.host.address, port, get["path"]]
        return node.run(command, check=False).stdout.strip()

    def stop(self):
        return self.running.stop(self._spec.get("terminationGracePeriodSeconds", 30))


def test_the_manifests_pods_pass_their_probes_and_serve(image, expected, tmp_path):
    (claim := tmp_path / "claim").mkdir()
    key = secrets.token_hex() + "\n"
    with Network() as network:
        node, shared = network.add("node"), (image, network, tmp_path, key, claim)
        write_numbered(claim, SIZES)
        worker = Pod("worker", *shared)
        wait_until(lambda: worker.probe("startup", node) == "200")
        assert (worker.probe("liveness", node), worker.probe("readiness", node)) == ("200", "503")
        broker = Pod("broker", *shared)
        for pod in (broker, worker):
            wait_until(lambda pod=pod: pod.probe("readiness", node) == "200")
            assert (pod.probe("startup", node), pod.probe("liveness", node)) == ("200", "200")
        assert train(Container(image, node, worker.running.environment)) == expected
        assert (worker.stop(), broker.stop()) == (0, 0)
