"""Made-up Reports, a real service at work, and what `--http` answers."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

import shardline as sl
from shardline_loader.protocol.messages import Report
from shardline_loader.protocol.reports import BrokerReport, ClientStats, HostReport, JobReport
from support.processes import wait_until


def report(hosts=(), jobs=(), **changes):
    fields = {
        "version": "1.2.3",
        "uptime_seconds": 3725.0,
        "cpu_share": 0.04,
        "tasks": 12_345,
        "tasks_per_second": 400.0,
        "tasks_repeated": 3,
        "workers_lost": 1,
        "relayed_bytes": 77,
        "relayed_bytes_per_second": 0.0,
    }
    return Report(BrokerReport(**fields | changes), list(hosts), list(jobs))


def host(number=0, **changes):
    fields = {
        "name": f"h{number}",
        "label": f"cpu-{number:04}:17",
        "workers": 8,
        "draining": False,
        "busy_workers": 2.0,
        "tasks": 5000,
        "tasks_per_second": 50.0,
    }
    return HostReport(**fields | changes)


def client_stats(**changes):
    fields = {
        "label": "gpu-0:99",
        "files": "data/train-*",
        "rank": 0,
        "world_size": 2,
        "rows": 1_250_000,
        "rows_per_second": 30_000.0,
        "wait_share": 0.5,
        "bottleneck": "Its own sentence.",
    }
    return ClientStats(**fields | changes)


def job(number=0, **changes):
    fields = {
        "name": f"j{number}",
        "loader": f"l{number}",
        "stats": client_stats(),
        "workers": 8,
        "tasks_queued": 4,
        "tasks_leased": 1,
        "tasks": 900,
        "tasks_per_second": 25.0,
        "silent_seconds": 0.1,
    }
    return JobReport(**fields | changes)


def samples(text):
    families = text_string_to_metric_families(text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def get(port, path, method="GET", host="127.0.0.1"):
    with closing(HTTPConnection(host, port, timeout=60)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def http_port(read_log, index=0):
    """The port that `--http HOST:0` came to, in the first process to log one, or a later one."""
    return int(wait_until(lambda: re.findall(r"http://\S+:(\d+)", read_log())[index:])[0])


def slow_dataset(files, seconds):
    def slow(row):
        time.sleep(seconds)
        return row

    return sl.Dataset(files, transform=slow)


@contextmanager
def training(cluster, dataset, step=0.0, **arguments):
    """A thread takes batches until the block ends. `step` is how long each keeps it."""
    done = threading.Event()

    def train():
        with cluster.loader(dataset, 5, repeat=True, **arguments) as loader:
            for _ in loader:
                if done.wait(step):
                    return

    with ThreadPoolExecutor() as threads:
        trainer = threads.submit(train)
        try:
            yield
        finally:
            done.set()
            trainer.result()
