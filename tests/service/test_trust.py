"""Who gets in, and what each failure to get in says. The servers are all the tests' own."""

import os
import pickle
import socket
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from random import Random

import pytest
import zmq

import shardline as sl
from shardline._service import connection
from shardline_loader import tasks
from shardline_loader.net import probe, transport
from shardline_loader.net.addresses import Address
from shardline_loader.net.auth import Key
from shardline_loader.protocol import messages
from shardline_loader.protocol.messages import (
    Ready,
    Relay,
    Reply,
    ReportRequest,
    Status,
    TaskRequest,
    TaskSpec,
)
from shardline_loader.tasks import VERSIONS, JobSpec, Settings
from support import ID, ids, write_numbered
from support.cluster import Cluster
from support.commands import command
from support.processes import wait_until

WRONG = "not the key of any broker"
DATASET = sl.Dataset("part-*", ID)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = write_numbered(tmp_path_factory.mktemp("root"), [30, 20])
    with Cluster(root, tmp_path_factory.mktemp("logs")) as cluster:
        cluster.start_host()
        cluster.wait_for_workers(1)
        yield cluster


def serves(cluster):
    with cluster.loader(DATASET, 10) as loader:
        return ids(loader) == list(range(50))


def worker_endpoint(cluster):
    with transport.Network(Key.of(cluster.key, "a test")) as network:
        line = transport.BrokerConnection(network, b"asker", cluster.address)
        line.send(TaskRequest("asker", [], [], [b""], -1, True, 1, 0))
        status = wait_until(line.receive).message
    assert isinstance(status, Status)
    return status.endpoints[0]


def first_batch(address, key=WRONG, **options):
    with sl.Loader(DATASET, 10, address=address, auth_key=key, options=sl.Options(**options)) as it:
        return next(iter(it))


def touching(path):
    """A message that has a worker make this file."""

    class Touch:
        def __reduce__(self):
            return path.touch, ()

    head = tasks.encode(JobSpec(VERSIONS.python, VERSIONS.shardline, b"", Settings()))
    job_spec = [head, pickle.dumps(Touch())]
    return TaskRequest(path.name, [0], [TaskSpec(0, b"", None)], job_spec, -1, True, 1, 0)


@contextmanager
def dealer(endpoint, server=None, own=None):
    """A bare socket. `server` is the public key that it expects, and `own` its secret one."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as bare:
        bare.linger = 0
        if server:
            bare.curve_serverkey, bare.curve_secretkey = server, own
            bare.curve_publickey = zmq.curve_public(own)
        with bare.get_monitor_socket() as events:
            bare.connect(endpoint)
            yield bare, events


def wait_for_event(events, wanted):
    """Returns all the events until then."""
    seen = 0
    while not seen & wanted:
        assert events.poll(60_000)
        seen |= int.from_bytes(events.recv_multipart()[0][:2], sys.byteorder)
    return seen


@pytest.mark.parametrize("target", ["broker", "worker"])
@pytest.mark.parametrize("has", ["no key", "a wrong key", "the public key", "the key"])
def test_only_the_key_gets_data_or_runs_code(cluster, tmp_path, target, has):
    right, wrong = Key.of(cluster.key, "a test"), Key.of(WRONG, "a test")
    credentials = {
        "no key": (),
        "a wrong key": (wrong.public, wrong.secret),
        "the public key": (right.public, wrong.secret),
        "the key": (right.public, right.secret),
    }[has]
    endpoint = cluster.address if target == "broker" else worker_endpoint(cluster)
    with dealer(endpoint, *credentials) as (bare, events):
        for message in (ReportRequest(), touching(ran := tmp_path / f"{target} {has}")):
            with suppress(zmq.Again):  # it has been turned away already
                bare.send(messages.encode(message), zmq.DONTWAIT)
        seen = wait_for_event(events, zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        assert bool(seen & zmq.EVENT_HANDSHAKE_SUCCEEDED) == (has == "the key")
        assert serves(cluster)
        if (has, target) == ("the key", "broker"):
            wait_until(lambda: ran.exists() and bare.poll(0))
        else:
            assert not ran.exists() and not bare.poll(0)


@pytest.mark.parametrize("target", ["broker", "worker"])
def test_malformed_and_oversize_messages_leave_it_serving(cluster, target):
    key, random = Key.of(cluster.key, "a test"), Random(0)
    endpoint = cluster.address if target == "broker" else worker_endpoint(cluster)
    address, processes = Address.parse(endpoint), cluster.worker_processes()
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x01CURVE").ljust(64, b"\0")
    endless_frame = b"\x06" + (2**40).to_bytes(8) + bytes(10**5)
    for data in (b"GET / HTTP/1.1\r\n\r\n", random.randbytes(10**5), greeting + endless_frame):
        with socket.create_connection((address.host, address.port), 60) as plain, suppress(OSError):
            plain.sendall(data)
            while plain.recv(4096):
                pass

    headers = [messages.encode(ReportRequest())[:1] + random.randbytes(size) for size in range(50)]
    odd = [
        Relay(b"", Reply("none", 0)),
        Relay(bytes(999), Reply("none", 0)),
        TaskRequest(
            "junk", [0, 0, 5], [TaskSpec(0, b"junk", -1)], [b"junk"], -1, True, 2**62, float("nan")
        ),
        Status("none", True, [], 0, 0, [], 0),
    ]
    with dealer(endpoint, key.public, key.secret) as (bare, events):
        wait_for_event(events, zmq.EVENT_HANDSHAKE_SUCCEEDED)
        for header in (b"", *headers, *map(messages.encode, odd)):
            bare.send_multipart([header, *[b""] * random.randrange(3)])
        assert serves(cluster)
        bare.send(bytes(2 * transport.PIECE_BYTES))
        wait_for_event(events, zmq.EVENT_DISCONNECTED)
    assert serves(cluster)
    assert cluster.worker_processes() == processes
    assert "Traceback" not in cluster.log


def test_a_worker_that_advertises_nonsense_and_does_nothing_is_passed_over(cluster):
    with transport.Network(Key.of(cluster.key, "a test")) as network:
        transport.BrokerConnection(network, b"odd", cluster.address).send(
            Ready("odd", "tcp://:\0x", [], None)
        )
        cluster.wait_for_workers(2)
        assert serves(cluster)
    cluster.wait_for_workers(1)


def test_a_wrong_key(cluster):
    with pytest.raises(
        sl.ServiceError, match=r"refuses the key in auth_key=\. .*SHARDLINE_AUTH_KEY"
    ):
        first_batch(cluster.address, connect_timeout=600)
    arguments = command("worker", "--broker", cluster.address, "--connect-timeout", 600)
    ended = subprocess.run(
        arguments, env=os.environ | {"SHARDLINE_AUTH_KEY": WRONG}, capture_output=True, text=True
    )
    assert ended.returncode == 1
    assert "refuses the key in SHARDLINE_AUTH_KEY" in ended.stderr


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (None, "connection refused"),
        (b"", "something accepts the connection, but says nothing"),
        (b"SSH-2.0-a-server-of-another-kind\r\n", "another kind of server listens there"),
    ],
)
def test_no_broker(answer, complaint):
    def answer_all():
        with suppress(OSError):
            while True:
                with server.accept()[0] as connection, suppress(OSError):
                    connection.recv(100)
                    connection.sendall(answer)

    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if answer is not None:
            server.listen()
            threading.Thread(target=answer_all, daemon=True).start()
        with pytest.raises(sl.ServiceError, match=f"no broker answers .* after 1 s: {complaint}"):
            first_batch("{}:{}".format(*server.getsockname()), connect_timeout=1)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)


def test_no_workers(tmp_path):
    complaint = r"has no workers after 5 s.*shardline worker"
    with Cluster(tmp_path, tmp_path) as empty, pytest.raises(sl.ServiceError, match=complaint):
        first_batch(empty.address, empty.key)


def test_another_protocol(cluster, monkeypatch):
    def encode(message):
        return b"\x63" + original(message)[1:]

    original, theirs = messages.encode, messages.PROTOCOL
    monkeypatch.setattr(messages, "encode", encode)
    monkeypatch.setattr(messages, "PROTOCOL", 99)
    with pytest.raises(sl.ServiceError, match=f"speaks protocol {theirs}, and this .* speaks 99"):
        first_batch(cluster.address, cluster.key, connect_timeout=600)


def test_another_python(cluster, monkeypatch):
    monkeypatch.setattr(connection, "VERSIONS", tasks.Versions("3.99", ""))
    with pytest.raises(sl.ServiceError, match=f"Python {VERSIONS.python}, and the trainer .* 3.99"):
        first_batch(cluster.address, cluster.key, connect_timeout=600)


def test_a_module_that_the_workers_lack_can_travel_as_the_error_says(
    cluster, tmp_path, monkeypatch
):
    (tmp_path / "only_here.py").write_text("def double(row): return {'id': 2 * row['id']}")
    monkeypatch.syspath_prepend(tmp_path)
    import cloudpickle
    import only_here

    dataset = sl.Dataset("part-*", ID, transform=only_here.double)
    with (
        cluster.loader(dataset, 10) as loader,
        pytest.raises(sl.ServiceError, match=r"lacks the module 'only_here'.*register_pickle_by"),
    ):
        next(iter(loader))
    cloudpickle.register_pickle_by_value(only_here)
    with cluster.loader(dataset, 10) as loader:
        assert ids(loader) == list(range(0, 100, 2))


def test_a_broker_without_a_key_makes_one_and_listens_on_loopback(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("SHARDLINE_BIND", "localhost:0")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("broker"), **pipes) as broker:
        try:
            address = Address.parse(broker.stdout.readline())
            text = (path := tmp_path / "shardline/key").read_text()
            probe.reach(address, Key.of(text, "a test"), 60)
            second = subprocess.run(command("broker", "--bind", address), **pipes)
        finally:
            broker.terminate()
        log = broker.stderr.read()
    assert (broker.returncode, second.returncode) == (0, 1)
    assert "can't listen" in second.stderr
    assert str(path) in log and text.strip() not in log
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "default: tcp://127.0.0.1:7450" in " ".join(
        subprocess.run(command("broker", "--help"), **pipes).stdout.split()
    )
