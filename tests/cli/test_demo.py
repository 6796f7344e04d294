"""`shardline demo`."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

import shardline as sl
from shardline.cli.demo import _digits
from support import CORPUS, needs_corpus, write_file, write_numbered
from support.commands import command, run
from support.processes import ended, wait_until

# It starts soon, and can't be over before it is stopped.
ENDLESS = """
from shardline.cli import demo, main
demo._TRAINING, demo._HELD_OUT, demo._EPOCHS = 100, 100, 10**9
main(["demo", "--workers", "1"])
"""


def demo(*arguments, code=0):
    return run("demo", "--workers", 0, *arguments, code=code)


@pytest.fixture
def home():
    """The demo's only place for files. It is short, or the sockets would go elsewhere."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@contextmanager
def started(home, arguments):
    environment = os.environ | {"TMPDIR": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    with subprocess.Popen(
        arguments,
        cwd=home,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_demo_learns_through_workers_and_leaves_nothing(home, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with started(home, command("demo", "--workers", 2)) as process:
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    untrained, *_, trained = map(float, re.findall(r"([\d.]+)%$", output, re.M))
    assert untrained < 20 and 95 < trained < 100
    assert re.search(r"Training: [1-9][\d,]* records/s, with \d+% of the time in the class", output)
    assert re.search(r"alone: [1-9][\d,]* records/s, through a broker and 2 workers", output)
    assert not list(home.iterdir())


def test_no_linear_model_separates_the_digits():
    pictures, labels = _digits.draw(6000, np.random.default_rng(0))
    inputs = np.column_stack([pictures.reshape(6000, -1) / 255, np.ones(6000)])
    training, targets = inputs[:5000], np.eye(10)[labels[:5000]]
    weights = np.linalg.solve(training.T @ training, training.T @ targets)
    assert 0.2 < np.mean((inputs[5000:] @ weights).argmax(axis=1) == labels[5000:]) < 0.85


@pytest.mark.parametrize(
    ("signal_number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_stopped_demo_is_quiet_and_leaves_nothing(home, signal_number, code):
    with started(home, [sys.executable, "-c", ENDLESS]) as process:
        next(line for line in process.stdout if line.split()[:1] == ["1"])
        children = psutil.Process(process.pid).children(recursive=True)
        assert children and list(home.glob("*/training-*"))
        os.killpg(process.pid, signal_number)
        errors = process.communicate()[1]
    assert (process.returncode, errors) == (code, "")
    wait_until(lambda: all(map(ended, children)))
    assert not list(home.iterdir())


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_own_files_show_features_shapes_and_speed(tmp_path, compression):
    def more(number):
        return {"name": b"x", "point": [0.5, 1.5], "tokens": list(range(1 + number % 3))}

    result = demo(write_numbered(tmp_path, [0, 7, 243], compression, more))
    features, batch, summary = result.stdout.split("\n\n")
    assert eval(features.removeprefix("features = "), {"sl": sl}) == sl.Dataset(tmp_path).features
    assert batch.splitlines()[1:] == [
        "    id      int64 (100,)",
        "    name    bytes (100,)",
        "    point   float32 (100, 2)",
        "    tokens  int64 Ragged, 100 rows of 1 to 3 values",
    ]
    assert "250 records (the whole dataset)" in summary
    assert re.search(r"[1-9][\d,]* records/s", summary)


def test_several_files_that_fill_less_than_a_batch(tmp_path):
    write_numbered(tmp_path, [2, 3, 50])
    output = demo(tmp_path / "part-00000", tmp_path / "part-*1").stdout
    assert "Streamed 5 records" in output
    assert re.search(r"[1-9][\d,]* records/s", output)


def test_a_long_stream_stops_in_time(tmp_path):
    output = demo(write_numbered(tmp_path, [1000]), "--duration", 0).stdout
    assert "200 records (stopping after 0 s)" in output


@pytest.mark.parametrize("options", [["--workers", 0], ["--workers", 1, "--address", ""]])
def test_no_workers_or_an_empty_address_means_no_service(tmp_path, monkeypatch, options):
    def in_process(dataset, address, **arguments):
        addresses.append(address)
        return sl.Loader(dataset, 10, workers=0)

    addresses = []
    monkeypatch.setenv("SHARDLINE_ADDRESS", "tcp://127.0.0.1:1")
    monkeypatch.setattr("shardline.cli.demo.command._loader", in_process)
    run("demo", write_numbered(tmp_path, [5]), *options)
    assert addresses == [""]


def test_a_split_needs_files():
    assert "needs FILES" in demo("--split", "train", code=2).stderr


@needs_corpus
@pytest.mark.parametrize("name", ["mnist.tfrecord", "transformed_examples-00000-of-00001.gz"])
def test_real_files(name):
    path = CORPUS / "tensorflow__tfx" / name
    count = sum(1 for _ in sl.read(path))
    assert f"Streamed {count:,} records (the whole dataset)" in demo(path).stdout


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "hold no records"),
        (lambda path: path.write_text("name,label\n" * 5), "no TFRecord file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-3]), "record 299 at byte"),
        (lambda path: write_file(path, [b"\xff\xff"]), "not Examples"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, spoil, message):
    path = write_numbered(tmp_path, [300]) / "part-00000"
    spoil(path)
    (line,) = demo(path, code=1).stderr.splitlines()
    assert line.startswith("Error: ") and message in line


def test_an_error_of_the_system_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    (line,) = demo(code=1).stderr.splitlines()
    assert "No such file or directory" in line and "gone" in line


def test_users_text_stays_text(tmp_path):
    shown = demo(write_file(tmp_path / "keys", [{"a\x1b[2J\a": 1}])).output
    refused = demo(write_file(tmp_path / "b\x1b[2J\a", [b"\xff\xff"]), code=1).output
    assert shown.count(r"a\x1b[2J\x07") == 2
    assert r"b\x1b[2J\x07" in refused
