"""`--http` on real brokers and workers."""

import os
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from http.client import HTTPException

import psutil
import pytest

from shardline._service import launch
from shardline.cli.service import _health, _http
from shardline_loader.net import probe
from shardline_loader.net.addresses import Address
from shardline_loader.net.auth import Key
from support import ids, write_numbered
from support.cluster import Cluster
from support.commands import command
from support.processes import wait_until
from support.status import get, http_port, report, samples, slow_dataset, training

ANY_PORT = ("--http", "127.0.0.1:0")
OK = (200, "ok\n")
KEY = "k" * 32


@pytest.fixture
def cluster(tmp_path):
    with Cluster(write_numbered(tmp_path, [200, 200]), tmp_path, *ANY_PORT) as cluster:
        cluster.port = http_port(lambda: cluster.log)
        yield cluster


def start_host(cluster, *options):
    host = cluster.start_host(1, *options, environment={"SHARDLINE_HTTP": "127.0.0.1:0"})
    return host, http_port(lambda: cluster.log, 1)


def metrics(port):
    return samples(wait_until(lambda: (answer := get(port, "/metrics"))[0] == 200 and answer[1]))


def wait_for_readiness(port, answer):
    wait_until(lambda: get(port, "/readyz") == answer)
    assert get(port, "/healthz") == OK


def dial(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def answer_to(port, request):
    with dial(port) as client, suppress(ConnectionError):
        client.sendall(request)
        client.shutdown(socket.SHUT_WR)
        with client.makefile("rb") as file:
            return file.read()
    return b""


def test_a_broker_serves_its_routes_and_counts_the_work(cluster):
    port = cluster.port
    wait_for_readiness(port, OK)
    assert get(port, "/healthz?probe=1", "HEAD") == (200, "")
    assert get(port, "/") == (404, "try /healthz, /readyz, /metrics\n")
    assert get(port, "/metrics", "POST")[0] == 501
    head = answer_to(port, b"GET /metrics HTTP/1.1\r\n\r\n")
    assert b"Content-Type: text/plain; version=0.0.4" in head
    assert metrics(port)["shardline_workers"] == 0

    cluster.start_host(1, "--advertise", "none")
    with training(cluster, slow_dataset("part-*", 0.005)):
        for name in ("workers", "busy_workers", "tasks_queued", "rows_per_second", "tasks_total"):
            wait_until(lambda name=name: metrics(port)[f"shardline_{name}"] > 0)
        assert metrics(port)["shardline_relayed_bytes_total"] > 0
        text = get(port, "/metrics")[1]
        assert not any(word in text for word in ("part-", "bottleneck", str(cluster.root)))
        cluster.worker_processes()[0].kill()
        wait_until(lambda: metrics(port)["shardline_workers_lost_total"] >= 1)
    wait_until(lambda: metrics(port)["shardline_jobs"] == 0)


def test_a_worker_is_ready_while_connected_running_and_not_draining(cluster):
    cluster.broker.stop()
    host, port = start_host(cluster)
    wait_for_readiness(port, (503, "not connected to the broker\n"))
    assert metrics(port)["shardline_host_connected"] == 0
    cluster.start_broker()
    wait_for_readiness(port, OK)
    found = metrics(port)
    names = ("connected", "draining", "workers_running", "workers_wanted")
    assert [found[f"shardline_host_{name}"] for name in names] == [1, 0, 1, 1]

    (worker,) = cluster.worker_processes()
    worker.suspend()
    wait_for_readiness(port, (503, "no worker process is running\n"))
    worker.resume()
    wait_for_readiness(port, OK)

    cluster.broker.process.send_signal(signal.SIGSTOP)
    wait_for_readiness(port, (503, "not connected to the broker\n"))
    cluster.broker.process.send_signal(signal.SIGCONT)
    wait_for_readiness(port, OK)

    # Without an answer from the broker, the drain lasts for some seconds.
    cluster.broker.process.send_signal(signal.SIGSTOP)
    host.process.terminate()
    wait_for_readiness(port, (503, "draining\n"))
    assert metrics(port)["shardline_host_draining"] == 1
    cluster.broker.process.send_signal(signal.SIGCONT)
    assert host.process.wait(60) == 0


@pytest.mark.parametrize(("everywhere", "own"), [("0.0.0.0", "127.0.0.1"), ("[::]", "::1")])
def test_a_broker_that_listens_everywhere_finds_itself(everywhere, own, tmp_path):
    try:
        socket.create_server((own, 0), family=Address(own, 0).family).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with open(path := tmp_path / "log", "w") as log:
        options = ("--http", f"{everywhere}:0")
        broker, _ = launch.start_broker(f"tcp://{everywhere}:0", KEY, *options, log=log)
    try:
        port = http_port(path.read_text)
        wait_until(lambda: get(port, "/readyz", host=own) == OK)
    finally:
        broker.stop()


def test_a_silent_broker_is_alive_but_not_ready(monkeypatch, caplog):
    monkeypatch.setattr(_health, "_ANSWER_SECONDS", 0.1)
    caplog.set_level("INFO", "shardline")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        health = _health.BrokerHealth(Address(*closed.getsockname()), Key.of(KEY, "a test"))
        with _http.serving(Address("127.0.0.1", 0), health):
            port = http_port(lambda: caplog.text)
            for path in ("/readyz", "/metrics"):
                assert get(port, path) == (503, "the broker does not answer\n")
            assert get(port, "/healthz") == OK


def test_many_requests_share_one_inquiry(monkeypatch):
    asked = []
    monkeypatch.setattr(probe, "fetch_report", lambda *_: asked.append(1) or report())
    monkeypatch.setattr(_health, "_FRESH_SECONDS", 3600)
    health = _health.BrokerHealth(Address("127.0.0.1", 1), Key.of(KEY, "a test"))
    assert len({health.metrics() for _ in range(20)}) == len(asked) == 1


@pytest.mark.parametrize("role", [("broker", "--bind"), ("worker", "--broker")])
def test_a_port_in_use_is_an_error(role):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = subprocess.run(
            command(*role, "127.0.0.1:0", "--http", address),
            env=os.environ | {"SHARDLINE_AUTH_KEY": KEY},
            capture_output=True,
            text=True,
        )
    assert (result.returncode, result.stdout) == (1, "")
    assert f"Error: --http can't listen on http://{address}: Address already in" in result.stderr
    assert "Traceback" not in result.stderr


MALFORMED = [
    b"",
    b"\r\n\r\n",
    b"\x16\x03\x01\x02\x00\xff\xfe\n\n",
    b"GET /\x1b[2J HTTP/9.9\r\n\r\n",
    b"GET /metrics HTTP/1.1\r\n",
    b"GET /" + b"x" * 100_000 + b" HTTP/1.1\r\n\r\n",
    b"GET /metrics HTTP/1.1\r\n" + b"A: b\r\n" * 500 + b"\r\n",
    b"GET /metrics HTTP/1.1\r\n" + (b"A: " + b"b" * 60_000 + b"\r\n") * 20 + b"\r\n",
    b"PUT /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n",
]


def test_bad_and_slow_clients_hold_up_neither_service_nor_shutdown(cluster):
    host, host_port = start_host(cluster)
    served = {host_port: host.process, cluster.port: cluster.broker.process}
    done = threading.Event()

    def scrape():
        while not done.wait(0.01):
            with suppress(OSError, HTTPException):
                get(cluster.port, "/metrics")

    with ExitStack() as stack:
        for port, process in served.items():
            wait_for_readiness(port, OK)
            for request in MALFORMED:
                assert b" 200 " not in answer_to(port, request)
            threads = psutil.Process(process.pid).num_threads
            usual = threads()
            for _ in range(200):
                stack.enter_context(dial(port)).sendall(b"GET /met")
            assert get(port, "/healthz") == OK
            assert threads() < usual + 100
        with cluster.loader("part-*", 50) as loader:
            assert ids(loader) == list(range(400))

        (scraper := threading.Thread(target=scrape)).start()
        stack.callback(scraper.join)
        stack.callback(done.set)
        for port, process in served.items():
            slow = stack.enter_context(dial(port))
            slow.sendall(b"GET /")
            assert get(port, "/healthz") == OK
            process.terminate()
            wait_until(lambda process=process, slow=slow: drip(slow, process))
            assert process.returncode == 0
    assert "Traceback" not in cluster.log and "\x1b" not in cluster.log


def drip(client, process):
    """Whether it has ended. If not, a byte keeps the request alive, for over two minutes in all."""
    with suppress(subprocess.TimeoutExpired):
        return process.wait(4) is not None
    with suppress(OSError):
        client.send(b"x")
    return False


def test_a_restarted_broker_takes_its_port_again(cluster, tmp_path):
    wait_for_readiness(cluster.port, OK)
    cluster.broker.stop()
    with Cluster(tmp_path, tmp_path, "--http", f"http://127.0.0.1:{cluster.port}"):
        wait_for_readiness(cluster.port, OK)
