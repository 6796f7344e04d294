"""The commands that run or use a service, as people, unit files and the manual start them."""

import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

import shardline as sl
from shardline_loader.net import auth
from support import ID, ids, write_numbered
from support.cluster import PATIENT, Cluster
from support.commands import command, run, run_json, shown_in_manual
from support.processes import wait_until


def test_they_outlast_their_terminal_under_nohup_and_take_a_root_in_the_home_folder(
    tmp_path, monkeypatch
):
    def start(*arguments):
        process = subprocess.Popen(["nohup", *command(*arguments)], stdout=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.terminate)
        return process

    def read_all():
        dataset, options = sl.Dataset("part-*", ID), sl.Options(**PATIENT)
        with sl.Loader(dataset, 10, address=address, options=options) as loader:
            return ids(loader)

    (tmp_path / "my data").mkdir()
    write_numbered(tmp_path / "my data", [30])
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHARDLINE_AUTH_KEY", auth.new_key_text())
    monkeypatch.setenv("SHARDLINE_DATA_ROOT", "~/my data")
    with ExitStack() as stack:
        broker = start("broker", "--bind", "127.0.0.1:0", "--log-level", "error")
        address = broker.stdout.readline().decode().strip()
        worker = start("worker", "--broker", address, "--processes", 1)
        assert read_all() == list(range(30))
        for process in (broker, worker):
            process.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            worker.wait(1)
        assert read_all() == list(range(30))


def test_a_program_under_nohup_still_ends_those_that_it_started(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with Cluster(tmp_path, tmp_path) as cluster:
            host = cluster.start_host()
            cluster.wait_for_workers(1)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert (cluster.broker.process.returncode, host.process.returncode) == (0, 0)


@pytest.mark.parametrize(
    ("option", "value", "complaint"),
    [("--advertise", "::1", "is not HOST, HOST:PORT or 'none'"), ("--data-root", "~/ ", "exist")],
)
def test_a_wrong_option_is_named(option, value, complaint):
    output = run("worker", option, value, code=2).output
    assert f"Invalid value for '{option}'" in output and complaint in output


def test_the_demo_streams_the_files_of_a_service(tmp_path):
    write_numbered(root := tmp_path / "root", [0, 250])
    with Cluster(root, tmp_path) as cluster:
        cluster.start_host()
        (key := tmp_path / "key").write_text(cluster.key)
        service = ["--address", cluster.address, "--key-file", key, "--connect-timeout", 60]
        streamed, empty = run("demo", "part-*", *service), run("demo", "*0", *service, code=1)
    assert "250 records (the whole dataset) through a broker and 1 worker" in streamed.stdout
    assert "hold no records" in empty.stderr


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    """Of an option that is given twice the last counts, so these stay small and on loopback."""

    def start(*arguments):
        process = stack.enter_context(subprocess.Popen(command(*arguments), stdout=subprocess.PIPE))
        stack.callback(process.terminate)
        return process

    def examples(name):
        return [arguments for arguments, _ in shown_in_manual(name)]

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("SHARDLINE_CONNECT_TIMEOUT", "60")
    with ExitStack() as stack:
        (broker,), (worker,) = examples("broker"), examples("worker")
        address = start(*broker, "--bind", "127.0.0.1:0").stdout.readline().decode().strip()
        start(*worker, "--broker", address, "--processes", 1, "--data-root", tmp_path)
        wait_until(lambda: run_json("status", "--address", address)[0]["totals"]["workers"])
        for status in examples("status"):
            assert os.fsencode(address) in start(*status, "--address", address).stdout.readline()
        small = ["--clients", 4, "--records", 600, "--duration", 0.2, "--folder", tmp_path]
        for loadtest in examples("loadtest"):
            running = ["--address", address] * ("--address" in loadtest)
            (report,) = run_json(*loadtest, *small, *running)
            assert report["ok"] and report["checked"] >= 600
