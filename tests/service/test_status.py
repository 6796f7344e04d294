"""`shardline status` as a real process, on a real service."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest

import shardline as sl
from support import write_numbered
from support.cluster import Cluster
from support.commands import command, run, run_json
from support.processes import wait_until
from support.status import slow_dataset, training


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    with Cluster(write_numbered(tmp_path, [200, 200]), tmp_path) as cluster:
        monkeypatch.setenv("SHARDLINE_AUTH_KEY", cluster.key)
        monkeypatch.setenv("SHARDLINE_ADDRESS", cluster.address)
        yield cluster


def status():
    return run_json("status", "--connect-timeout", 60)[0]


def wait_for_cause(cause):
    def found():
        document = status()
        return document["bottleneck"]["cause"] == cause and document

    return wait_until(found)


@contextmanager
def watching(*options, stdout=subprocess.PIPE):
    """It must end quietly on Ctrl-C."""
    arguments = command("status", "--watch", "--connect-timeout", 1, *options)
    environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
    with subprocess.Popen(
        arguments, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            yield process
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1] == ""
            assert process.returncode == 130
        finally:
            process.kill()


def test_the_bottleneck_follows_the_service(cluster):
    assert status()["bottleneck"]["cause"] == "no_workers"
    cluster.start_host(2)
    cluster.wait_for_workers(2)
    assert status()["bottleneck"]["cause"] == "idle"

    with training(cluster, slow_dataset("part-*", 0.005), workers=1):
        (job,) = wait_for_cause("crew")["jobs"]
        assert (job["workers"], job["pulse"]["files"]) == (1, "part-*")

    with training(cluster, slow_dataset("part-*", 0.005)):
        totals = wait_for_cause("workers")["totals"]
        assert totals["workers"] == 2 and totals["wait_share"] >= 0.1
        text = " ".join(run("status", "--connect-timeout", 60).output.split())
        assert "2 on 1 host" in text and "part-*" in text and f":{os.getpid()} 0/1" in text

    mix = sl.Mix([(sl.Dataset(f"part-0000{number}"), 1) for number in range(2)])
    with training(cluster, mix, step=0.05):
        totals = wait_for_cause("trainers")["totals"]
        assert (totals["loaders"], totals["jobs"]) == (1, 2)


def test_a_wrong_key_and_no_broker_are_errors(cluster, tmp_path):
    (key := tmp_path / "key").write_text("w" * 32)
    for watch in ([], ["--watch"]):
        options = ["--key-file", key, "--connect-timeout", 60, *watch]
        assert "refuses the key" in run("status", *options, code=1).stderr
    key.write_text(cluster.key)
    assert run_json("status", "--key-file", key, "--connect-timeout", 60)
    cluster.broker.stop()
    result = run("status", "--json", "--connect-timeout", 0.2, code=1)
    assert "no broker answers" in result.stderr and not result.stdout


def test_watching_as_json_rides_out_a_restart(cluster):
    with watching("--json") as process:
        documents = map(json.loads, process.stdout)
        assert next(each for each in documents if "broker" in each)["address"] == cluster.address
        cluster.broker.process.kill()
        assert next(each for each in documents if "connection refused" in each.get("error", ""))
        cluster.start_broker()
        assert next(each for each in documents if "broker" in each)["totals"]["workers"] == 0


def test_watching_into_a_pipe_prints_plain_reports_until_it_closes(cluster):
    arguments = command("status", "--watch")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            text = b""
            while text.count(b"There are no workers") < 2:
                text += next(process.stdout)
            process.stdout.close()
            assert process.stderr.read() == b""
        finally:
            process.kill()
    assert b"\x1b" not in text and f"\n\n{cluster.address} at ".encode() in text


def test_the_live_view_fits_its_terminal_and_rides_out_a_restart(cluster):
    ours, theirs = pty.openpty()

    def resize(height, width):
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))

    def frames():
        pending = ""
        while True:
            assert select.select([ours], [], [], 60)[0]
            *whole, pending = (pending + os.read(ours, 4096).decode()).split("\x1b[J")
            for frame in whole:
                assert frame.startswith("\x1b[H")
                yield frame[3:].replace("\x1b[K", "").splitlines()

    def until(words):
        return next(frame for frame in shown if words in " ".join(frame))

    resize(24, 80)
    shown = frames()
    with open(ours), open(theirs), watching(stdout=theirs):
        assert 40 < max(map(len, until("There are no workers"))) <= 80
        cluster.broker.process.kill()
        until("connection refused")
        resize(6, 40)
        cluster.start_broker()
        frame = until("Workers  0")
        assert len(frame) == 5 and max(map(len, frame)) <= 40
