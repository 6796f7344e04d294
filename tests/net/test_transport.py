"""Messages on real sockets, and damaged ones in memory."""

import tempfile
from random import Random

import msgspec
import numpy as np
import pytest

from shardline_loader.broker.metrics import Metrics
from shardline_loader.errors import ServiceError
from shardline_loader.net import transport
from shardline_loader.net.auth import Key
from shardline_loader.protocol import messages
from shardline_loader.protocol.messages import (
    Heartbeat,
    Leave,
    OtherProtocol,
    Ready,
    TaskRequest,
    TaskSpec,
    WorkerExit,
)
from shardline_loader.protocol.reports import ClientStats
from support.peers import Peers
from support.processes import wait_until

PIECE = 2000


@pytest.mark.parametrize("key", [None, Key.of("k" * 16, "a test")], ids=["ipc", "tcp"])
def test_frames_of_any_size_arrive_whole(monkeypatch, key):
    monkeypatch.setattr(transport, "PIECE_BYTES", PIECE)
    sizes = [0, 1, PIECE - 1, PIECE, PIECE + 1, 2 * PIECE, 7 * PIECE + 5]
    frames = [np.frombuffer(Random(size).randbytes(size), np.uint8) for size in sizes]
    with tempfile.TemporaryDirectory() as folder, transport.Network(key) as network:
        listener = network.listen("tcp://127.0.0.1:0" if key else f"ipc://{folder}/socket")
        line = transport.BrokerConnection(network, b"peer", listener.last_endpoint.decode())
        for length in range(PIECE - 15, PIECE):  # a header of just a piece's size is among them
            for sent in ([], frames, frames[:4]):
                line.send(Leave("j" * length), sent)
                received = wait_until(lambda: transport.receive(listener, listening=True))
                assert received[:2] == (b"peer", Leave("j" * length))
                assert list(map(bytes, received.frames)) == list(map(bytes, sent))


def test_there_is_no_tcp_without_a_key():
    with transport.Network(None) as network, pytest.raises(ServiceError, match="can't listen"):
        network.listen("tcp://127.0.0.1:0")


def test_another_protocol_is_told_from_damage():
    assert messages.decode(b"\x63anything") == OtherProtocol(99)
    leave = messages.encode(Leave("job"))
    nested = leave[:1] + b"\x93" + leave[2:] + b"\x91" * 10**6
    for header in (b"", leave[:-1], leave + b"!", leave.replace(b"job", b"\xff\xfe\xfd"), nested):
        with pytest.raises(msgspec.DecodeError):
            messages.decode(header)


@pytest.mark.parametrize("seed", range(3))
def test_no_damaged_message_upsets_the_scheduler(seed):
    random, peers = Random(seed), Peers()
    metrics, decoded = Metrics(peers.scheduler, 0, 0), 0
    stats = ClientStats("label", "files", 0, 1, 5, 1.0, 0.5, "bottleneck")
    for step in range(2000):
        sender, lease = random.choice([b"a", b"b", b"h"]), random.randrange(step // 4 + 1)
        specs = [TaskSpec(n, b"", random.choice([None, 1])) for n in random.sample(range(6), 3)]
        message = random.choice(
            [
                TaskRequest("j", [0, 1, 2, 3], specs, b"r", 0, step % 3 == 0, 2, peers.now, stats),
                Ready("h", "e", ["j"], random.choice([None, lease])),
                Heartbeat(
                    "h",
                    [b"a", b"b"][: step % 3],
                    [WorkerExit(b"a", -11, lease)],
                    "l",
                    step % 99 == 0,
                ),
                Leave("j"),
            ]
        )
        header = bytearray(messages.encode(message))
        for _ in range(random.randrange(3)):
            header[random.randrange(len(header))] = random.choice([0, 1, 97, 192, 195, 255])
        try:
            event = messages.decode(bytes(header))
        except msgspec.DecodeError:
            continue
        decoded += 1
        peers.say(sender, event)
        assert all(messages.encode(answer) for _, answer in peers.out)
        peers.tick(random.expovariate(3))
        metrics.tick(peers.now, 0)
    assert decoded > 600
    assert messages.decode(messages.encode(report := metrics.report(peers.now))).jobs == report.jobs
