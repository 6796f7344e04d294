"""Hosts in network namespaces: a partition that heals changes no batch."""

import json
import secrets
import sys
import time

import pytest
from namespaces import Network
from trainers import BATCH_SIZE, BEYOND_PREFETCH, COMPRESSIONS, Trainer, finish, write_shards

from shardline_loader import children
from support.processes import wait_until

pytestmark = pytest.mark.timeout(300)

PORT = 7450
RANDOM_BYTES = 4 * 8  # in a row


class Service(Network):
    """A broker, two hosts of two workers each, and a host for trainers."""

    def __init__(self, root, logs):
        super().__init__()
        self.root, self._log_path = root, logs / "service.log"
        self.address, self.key = f"tcp://broker:{PORT}", secrets.token_hex()
        self._variables = children.environment() | {"SHARDLINE_AUTH_KEY": self.key}

    def start(self):
        self.broker, self.trainer = self.add("broker"), self.add("trainer")
        self.workers = [self.add("near"), self.add("far")]
        self._launch(self.broker, "broker", "--bind", f"tcp://0.0.0.0:{PORT}")
        for host in self.workers:
            options = ("--processes", 2, "--data-root", self.root, "--connect-timeout", 60)
            self._launch(host, "worker", "--broker", self.address, *options)

    def _launch(self, host, *arguments):
        with open(self._log_path, "ab") as log:
            command = children.command("shardline", *arguments)
            host.start(command, env=self._variables, stdout=log, stderr=log)

    def train(self):
        """A trainer for each kind of shard, under way on all four workers."""
        trainers = [Trainer(self, each, start=self.trainer.start) for each in COMPRESSIONS]
        wait_for_all_workers(trainers)
        return trainers

    @property
    def log(self):
        return self._log_path.read_text()

    def report(self):
        """Asked on the broker's own host, which no partition parts from it."""
        return json.loads(self.broker.run([sys.executable, "-c", _ASK], env=self._variables).stdout)


_ASK = f"""
import msgspec
from shardline_loader.net import addresses, auth, probe
report = probe.fetch_report(addresses.Address("127.0.0.1", {PORT}), auth.find(None), 60)
print(msgspec.json.encode(report.broker).decode())
"""


def wait_for_all_workers(trainers):
    """Until, from now on, each worker has run a row and each trainer has had a batch."""
    marks = {trainer: len(trainer.runs()) for trainer in trainers}

    def seen():
        return {pid for trainer, mark in marks.items() for pid, _, _ in trainer.runs()[mark:]}

    trainers[0].wait_until(lambda: len(seen()) == 4)
    for trainer in trainers:
        trainer.advance()


def peers(host):
    """The addresses to which this host has TCP connections."""
    with open(f"/proc/{host.pid}/net/tcp") as table:
        rows = [line.split() for line in table][1:]
    established = [row[2].split(":")[0] for row in rows if row[3] == "01"]
    return {".".join(map(str, int(each, 16).to_bytes(4, sys.byteorder))) for each in established}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


@pytest.fixture
def service(root, tmp_path):
    with Service(root, tmp_path) as service:
        service.start()
        yield service
        print(service.log)
        assert "Traceback" not in service.log


def cut(host, trainers):
    """With workers in the middle of a row. Returns once its TCP connections have timed out.

    It gives the steps that the trainers had taken at the cut.
    """
    with trainers[0].held():
        assert peers(host)
        host.cut()
        steps = [trainer.steps for trainer in trainers]
    trainers[0].wait_until(lambda: not peers(host))
    return steps


def go_beyond_prefetch(trainers, steps):
    for trainer, since in zip(trainers, steps, strict=True):
        trainer.reach(since + BEYOND_PREFETCH)


def assert_stalled(trainers):
    steps = [trainer.steps for trainer in trainers]
    time.sleep(1)
    assert [trainer.steps for trainer in trainers] == steps


def test_a_host_of_workers_is_cut_off_and_comes_back(service):
    trainers, far = service.train(), service.workers[1]
    go_beyond_prefetch(trainers, cut(far, trainers))
    assert service.log.count("a worker of far:") == 2
    far.heal()
    wait_for_all_workers(trainers)
    finish(*trainers)


def test_the_trainers_are_cut_off_and_come_back(service):
    trainers = service.train()
    cut(service.trainer, trainers)
    wait_until(lambda: service.log.count("is abandoned") == len(trainers))
    assert_stalled(trainers)
    service.trainer.heal()
    wait_for_all_workers(trainers)
    finish(*trainers)


def test_the_broker_is_cut_off_and_comes_back(service):
    trainers = service.train()
    cut(service.broker, trainers)
    wait_until(lambda: service.log.count("is silent; still trying") == len(service.workers))
    assert service.report()["workers_lost"] == 4
    assert_stalled(trainers)
    service.broker.heal()
    wait_for_all_workers(trainers)
    finish(*trainers)


def part(host, others):
    """Its packets to them go to a link address that no one has, so it is told nothing."""
    nowhere = "lladdr 02:00:00:00:00:01 dev eth0 nud permanent"
    host.ip(*(f"neighbour replace {other.address} {nowhere}" for other in others))


def test_all_is_relayed_where_the_trainers_never_reach_the_workers(service):
    part(service.trainer, service.workers)
    trainers = service.train()
    assert peers(service.trainer) == {service.broker.address}
    finish(*trainers)
    rows = sum(trainer.steps for trainer in trainers) * BATCH_SIZE
    assert service.report()["relayed_bytes"] > rows * RANDOM_BYTES


def test_the_relay_stands_in_while_only_the_direct_way_is_cut(service):
    trainers, everyone = service.train(), {h.address for h in (service.broker, *service.workers)}
    wait_until(lambda: peers(service.trainer) == everyone)
    with trainers[0].held():
        part(service.trainer, service.workers)
        steps, relayed = [trainer.steps for trainer in trainers], service.report()["relayed_bytes"]
    wait_until(lambda: peers(service.trainer) == {service.broker.address})
    go_beyond_prefetch(trainers, steps)
    assert service.report()["relayed_bytes"] > relayed
    service.trainer.ip("neighbour flush dev eth0 nud permanent")
    wait_until(lambda: peers(service.trainer) == everyone)
    finish(*trainers)
