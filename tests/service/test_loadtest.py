"""`shardline loadtest` with real clients, brokers and workers."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest

import shardline as sl
from shardline.cli.loadtest import _clients, _programs, _records
from support.cluster import Cluster
from support.commands import command, on_terminal, run, run_json
from support.processes import ended, wait_until

RECORDS = 601
SMALL = ("--records", RECORDS, "--record-bytes", 100, "--batch-size", 32, "--shuffle", 100)
FAULTY_TRAINER = """
import sys
import shardline as sl
from shardline.cli.loadtest import _trainer

class Faulty(sl.Loader):
    def __iter__(self):
        at_fault = (self.rank, self.epoch) == (1, 0)
        for step, batch in enumerate(super().__iter__()):
            yield from {} if at_fault else [batch]

sl.Loader = Faulty
_trainer.main(sys.argv[1])
"""
HARMLESS_CRASH = """
import sys
from shardline.cli.loadtest import _side_trainer

_side_trainer._crash = lambda row: row
_side_trainer.main(sys.argv[1])
"""


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with Cluster(folder, folder) as cluster:
        cluster.start_host()
        cluster.wait_for_workers(1)
        yield cluster


@pytest.fixture
def cluster(running_cluster, monkeypatch):
    monkeypatch.setenv("SHARDLINE_ADDRESS", running_cluster.address)
    monkeypatch.setenv("SHARDLINE_AUTH_KEY", running_cluster.key)
    return running_cluster


def clients_of(process):
    found = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if any(word.endswith("._trainer") for word in child.cmdline()):
                found.append(child)
    return found


def rows_taken(cluster, client):
    reported = [job.stats for job in cluster.report().jobs if job.stats]
    return sum(stats.rows for stats in reported if stats.label.endswith(f":{client.pid}"))


@contextmanager
def started(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("loadtest", *SMALL, *arguments), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_its_own_service_loses_nothing_through_faults_and_a_stall(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    (report,) = run_json(
        *("loadtest", *SMALL, "--clients", 3, "--jobs", 2, "--stalled", 1, "--duration", 5),
        *("--step-time", 0.005, "--workers", 2, "--hosts", 2, "--folder", tmp_path),
        *("--kill-every", 2, "--pause-every", 1, "--pause-time", 0.3),
        *("--restart-broker-every", 3),
    )
    assert report["ok"] and report["workers"] == 2
    assert all(job["epochs"] for job in report["jobs"])
    assert report["checked"] == RECORDS * report["epochs"]
    assert [len(job["records_per_second_by_rank"]) for job in report["jobs"]] == [2, 1]
    assert all(report["faults"].values())
    assert 0 < report["wait"]["p50_seconds"] <= report["wait"]["p99_seconds"]
    assert list(report["memory"]) == ["broker", "supervisors", "workers", "clients", "loadtest"]
    assert all(memory["peak_bytes"] > 2**20 for memory in report["memory"].values())
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not list(tmp_path.iterdir())


def test_healthy_jobs_lose_nothing_beside_bad_jobs_and_a_bad_host(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    (report,) = run_json(
        *("loadtest", *SMALL, "--clients", 2, "--jobs", 2, "--duration", 6, "--workers", 2),
        *("--hung-job", "--crashing-job", "--slow-job", "--bad-host", "--folder", tmp_path),
    )
    assert report["ok"] and report["workers"] == 2
    assert all(job["epochs"] for job in report["jobs"])
    assert report["checked"] == RECORDS * report["epochs"]
    hung, crashing, new = (report["side_jobs"][kind] for kind in ("hung", "crashing", "new"))
    assert re.match(r"ServiceError: .*loadtest-\S+: record \d+", hung["error"])
    assert re.match(r"TransformError: .*record \d+.*exit code 70", crashing["error"])
    assert new["count"] and 0 < new["mean_seconds"] <= new["max_seconds"] and not new["error"]
    assert "loadtest" in report["bad_host_problems"][0]
    assert report["broker"]["workers_lost"] >= 2
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not list(tmp_path.iterdir())


def test_a_crashing_job_that_gets_a_batch_fails_the_run(monkeypatch):
    command_of = _programs.children.command

    def harmless(module, *arguments):
        if not module.endswith("._side_trainer"):
            return command_of(module, *arguments)
        return [sys.executable, "-c", HARMLESS_CRASH, *map(str, arguments)]

    monkeypatch.setattr(_programs.children, "command", harmless)
    arguments = "--clients", 1, "--workers", 1, "--duration", 0.01, "--crashing-job"
    assert (
        "the crashing job: Error: it got a batch"
        in run("loadtest", *SMALL, *arguments, code=1).stderr
    )


def test_a_stalled_rank_takes_nothing_and_holds_back_only_a_rank_that_is_too_far_ahead(
    cluster, monkeypatch
):
    monkeypatch.setattr(_clients, "_CHECK_BYTES", 0)
    leads, add = [], _clients.DeliveryCheck.add

    def entering(check, report):
        leads.append(report.epoch - check.epochs)
        add(check, report)

    monkeypatch.setattr(_clients.DeliveryCheck, "add", entering)
    arguments = ("--clients", 2, "--stalled", 1, "--duration", 2, "--step-time", 0)
    (report,) = run_json("loadtest", *SMALL, *arguments)
    assert max(leads) <= 1 and report["checked"] == RECORDS * report["epochs"] > 0
    # The stalled rank may take one batch, and the other its halves of three epochs.
    assert round(sum(report["records_per_second_by_tenth"][4:7]) * 0.2) <= 32 + 3 * 301
    assert list(report["memory"]) == ["clients", "loadtest"]
    assert report["faults"] is report["pool"] is None
    assert report["broker"]["tasks"] > 0


def test_wrong_records_are_counted_exactly_and_fail_the_run(cluster, monkeypatch):
    write, payload = sl.Writer.write, _records.payloads(np.array([600]), 100).tobytes()
    wrong = {7: {"id": 600, "payload": payload}, 9: {"id": 9, "payload": payload}}
    monkeypatch.setattr(sl.Writer, "write", lambda to, row: write(to, wrong.get(row["id"], row)))
    result = run("loadtest", *SMALL, "--clients", 2, "--duration", 0.01, "--json", code=1)
    report = json.loads(result.stdout)
    assert report["lost"] == report["repeated"] == report["corrupt"] == report["epochs"] > 0
    assert not report["ok"] and not report["errors"]
    assert f"job 0: {report['lost']} lost" in result.stderr


@pytest.mark.parametrize(
    ("handed", "counts"),
    [("[batch] * (step != 1)", (32, 0)), ("[batch] * (1 + (step == 1))", (0, 32))],
    ids=["drops", "repeats"],
)
def test_a_loader_that_drops_or_repeats_one_batch_fails_the_run(
    cluster, monkeypatch, handed, counts
):
    command_of = _programs.children.command

    def faulty(module, descriptor):
        assert module.endswith("._trainer")
        return [command_of(module)[0], "-c", FAULTY_TRAINER.format(handed), str(descriptor)]

    monkeypatch.setattr(_programs.children, "command", faulty)
    (report,) = run_json("loadtest", *SMALL, "--clients", 2, "--duration", 0.01, code=1)
    assert (report["lost"], report["repeated"]) == counts and not report["errors"]


def test_workers_that_lack_the_shards_give_an_error_that_names_the_folder(cluster, monkeypatch):
    monkeypatch.setattr(_records, "write", lambda folder, *_: str(folder / "loadtest"))
    error = run("loadtest", "--clients", 1, code=1).stderr
    assert "rank 0 of job 0" in error and "give a --folder that they share" in error


def test_a_wrong_key_and_a_broker_without_workers_are_errors(tmp_path, monkeypatch):
    with Cluster(tmp_path, tmp_path) as empty:
        monkeypatch.setenv("SHARDLINE_AUTH_KEY", "not the key that the broker has")
        assert "refuses the key" in run("loadtest", "--address", empty.address, code=1).stderr
        monkeypatch.setenv("SHARDLINE_AUTH_KEY", empty.key)
        result = run("loadtest", "--address", empty.address, "--connect-timeout", 2, code=1)
        assert "has no workers after 2 s" in result.stderr


def test_a_client_that_dies_ends_the_run(cluster):
    with started("--clients", 2, "--duration", 600) as process:
        wait_until(lambda: len(clients_of(process)) == 2)
        client = clients_of(process)[0]
        wait_until(lambda: rows_taken(cluster, client) > 64)
        client.kill()
        output, error = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "of job 0: it has ended (SIGKILL" in error and "Records:" in output


def test_a_client_that_hangs_ends_the_run(cluster):
    with started("--clients", 1, "--timeout", 0.5) as process:
        (client,) = wait_until(lambda: clients_of(process))
        client.suspend()
        error = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "silent for 1 s" in error
    assert ended(client)


def test_it_shows_progress_on_a_terminal_and_takes_a_key_file(cluster, monkeypatch, tmp_path):
    monkeypatch.setenv("SHARDLINE_AUTH_KEY", "not the key that the broker has")
    (tmp_path / "key").write_text(cluster.key)
    arguments = ("--clients", 1, "--duration", 0.5, "--key-file", tmp_path / "key")
    code, output, shown = on_terminal("loadtest", *SMALL, *arguments)
    assert code == 0 and "0 lost, 0 repeated, 0 corrupt" in output
    assert "/0.5 s" in shown and "0 wrong" in shown


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_nothing_is_left_even_with_a_worker_paused(tmp_path, monkeypatch, number, code):
    for name in ("TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    pauses = ("--pause-every", 0.1, "--pause-time", 600)
    large = ("--record-bytes", 2000)  # enough for workers to cache indexes, if they made any
    with started("--clients", 1, "--workers", 1, "--duration", 600, *large, *pauses) as process:
        family = psutil.Process(process.pid).children
        wait_until(lambda: clients_of(process))
        wait_until(lambda: psutil.STATUS_STOPPED in [each.status() for each in family(True)])
        descendants = family(True)
        assert os.listdir(tmp_path)
        process.send_signal(number)
        process.wait(60)
        # In a container, nothing else would get the time to remove them.
        assert number == signal.SIGKILL or not os.listdir(tmp_path)
        assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == code
    wait_until(lambda: all(map(ended, descendants)))
    assert not os.listdir(tmp_path)
