"""The commands and the example of docs/deployment.md, and the README's tour, on loopback."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

import shardline as sl
from support import batches, ids, write_numbered
from support.cluster import PATIENT
from support.manual import adapted, examples, run_examples, text_of
from support.processes import wait_until

PAGE = "docs/deployment.md"
ANY_PORT = "127.0.0.1:0"

# Each block that needs no container engine has a test below, so one more fails here.
SERVICE, METRICS = (
    block.splitlines() for block in examples(PAGE, "sh") if not re.search("docker|kubectl", block)
)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a line in a shell, with its standard error in a file. It ends with the test."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "broker"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:

        def start(line, log):
            errors = stack.enter_context(log.open("w"))
            process = subprocess.Popen(
                f"exec {line}", shell=True, stdout=subprocess.PIPE, stderr=errors, text=True
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield start


def output_of(line):
    return subprocess.check_output(line, shell=True, text=True)


def test_the_service_gives_the_batches_of_a_local_loader(start, tmp_path, monkeypatch):
    broker, export, worker, status = SERVICE
    for shard in write_numbered(tmp_path / "data", [600]).iterdir():
        shard.rename(tmp_path / "data/train-0")

    log = tmp_path / "broker.log"
    address = start(adapted(broker, {"0.0.0.0:7450": ANY_PORT}), log).stdout.readline().strip()
    key_file = re.search("made a key.* in (.*)", log.read_text())[1]

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another-machine"))
    exported = output_of(adapted(export, {"...": f"$(cat {key_file})"}) + "\nenv")
    monkeypatch.setenv(*re.search(r"^(SHARDLINE_\w+)=(.*)", exported, re.MULTILINE).groups())
    here = {"tcp://BROKER:7450": address}
    monkeypatch.setenv("SHARDLINE_CONNECT_TIMEOUT", "60")
    small = {"--processes 16": "--processes 1", "/data": tmp_path / "data"}
    start(adapted(worker, small | here), tmp_path / "worker.log")

    monkeypatch.setattr(sl, "Loader", partial(sl.Loader, options=sl.Options(**PATIENT)))
    seen = []
    run_examples("docs/deployment.md", here | {"...": "seen.append(batch)"}, seen=seen)
    assert ids(seen) == ids(batches(tmp_path / "data", 256, shuffle=10_000))
    assert re.search(r"^Workers +1\b", output_of(adapted(status, here)), re.MULTILINE)


def test_the_readme_leads_from_unknown_files_to_a_service(start, tmp_path, monkeypatch):
    _, looking, serving = examples("README.md", "sh")
    monkeypatch.chdir(tmp_path)
    with sl.Writer("data/train") as writer:
        for number in range(100):
            writer.write({"id": number})
    assert "'id': sl.Fixed('int64')" in output_of(f"set -e\n{looking}")

    script = examples("README.md")[-1]
    Path("whole.py").write_text(adapted(script, {"...": "print(*batch['id'])", "loader.json": "w"}))
    stopping = {"...": "next(steps) == 7 and exit(3); print(*batch['id'])"}
    Path("train.py").write_text("steps = iter(range(99))\n" + adapted(script, stopping))
    stopped = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True)
    assert (stopped.returncode, len(stopped.stdout.splitlines())) == (3, 7)

    broker, worker, train = serving.splitlines()
    started = start(adapted(broker, {"127.0.0.1:7450": ANY_PORT}), tmp_path / "broker.log")
    here = {"tcp://127.0.0.1:7450": started.stdout.readline().strip()}
    start(adapted(worker, here), tmp_path / "worker.log")
    status = adapted("shardline status --json --address tcp://127.0.0.1:7450", here)
    wait_until(lambda: any(host["workers"] for host in json.loads(output_of(status))["hosts"]))
    assert stopped.stdout + output_of(adapted(train, here)) == output_of("python whole.py")


def test_curl_gets_the_metrics(start, tmp_path, monkeypatch):
    broker, curl = METRICS
    monkeypatch.setenv("SHARDLINE_BIND", ANY_PORT)
    log = tmp_path / "broker.log"
    assert start(adapted(broker, {"127.0.0.1:7451": ANY_PORT}), log).stdout.readline()
    line = adapted(curl, {"127.0.0.1:7451": re.search(r"http://([\d.:]+)", log.read_text())[1]})
    metrics = wait_until(lambda: re.findall(r"^(shardline_\w+) ", output_of(line), re.MULTILINE))
    table = text_of(PAGE).partition("| Broker's metric")[2].partition("\n\n")[0]
    assert sorted(metrics) == sorted(re.findall(r"`(shardline_\w+)`", table))


def test_the_commands_for_containers_are_those_of_the_files_that_other_tests_run():
    files = "".join(map(text_of, ["Dockerfile", "docker-compose.yml", "deploy/kustomization.yaml"]))
    blocks = [block for block in examples(PAGE, "sh") if re.search("docker|kubectl", block)]
    commands = [line.partition("  #")[0].strip() for line in "".join(blocks).splitlines()]
    assert commands and [command for command in commands if f"#   {command}" not in files] == []
