"""What all commands have in common, and the examples in docs/command-line.md."""

import gzip
import json
import os
import re
import subprocess
import sys
import sysconfig
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import click
import fsspec
import numpy as np
import pytest
from PIL import Image

import shardline as sl
from shardline.cli import main
from shardline.cli.demo import command as demo
from support import write_file, write_numbered
from support.commands import (
    HOSTILE,
    MANUAL,
    SERVICE_COMMANDS,
    command,
    run,
    run_json,
    shown_in_manual,
    write_idx,
)
from support.framed import framed

FILE_COMMANDS = sorted(main.commands.keys() - SERVICE_COMMANDS)
OPTIONS = [
    (name, option)
    for name, each in main.commands.items()
    for option in each.params
    if isinstance(option, click.Option) and not option.hidden
]


def test_the_installed_script_tells_its_version():
    script = Path(sysconfig.get_path("scripts"), "shardline")
    output = subprocess.check_output([script, "--version"], text=True)
    assert output == f"shardline {version('shardline')}\n"


def test_starting_loads_nothing_that_only_one_command_needs():
    code = "import sys, shardline.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "click" in loaded and not {"psutil", "prometheus_client", "PIL"} & set(loaded)


def test_a_reader_that_has_left_ends_a_command_quietly(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        arguments = command("cat", write_numbered(tmp_path, [5]))
        result = subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")


def needed(name, tmp_path):
    """The options with which a command runs quickly, and writes only in this folder."""
    return {
        "convert": ["-o", tmp_path / "out"],
        "preview": ["-o", tmp_path / "out.png"],
        "bench": ["--workers", 0, "--duration", 0],
        "demo": ["--workers", 0],
    }.get(name, [])


@pytest.mark.parametrize("name", FILE_COMMANDS)
def test_help_has_an_example_and_a_missing_file_is_named(tmp_path, name):
    assert f"\n    shardline {name} " in run(name, "--help").stdout
    result = run(name, tmp_path / HOSTILE, *needed(name, tmp_path), code=1)
    (line,) = result.stderr.splitlines()
    assert "no shard matches" in line and r"\x1b[2J" in line and not result.stdout


@pytest.fixture
def tfds(tmp_path):
    """A folder whose one version has the splits train and test."""
    folder, lengths = tmp_path / "pets" / "1.0.0", {"train": 2, "test": 3}
    for split, length in lengths.items():
        records = [{"image": bytes(64)}] * length
        write_file(folder / f"pets-{split}.tfrecord-00000-of-00001", records)
    splits = [{"name": name, "shardLengths": [str(length)]} for name, length in lengths.items()]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "pets", "splits": splits}))
    return folder.parent


@pytest.mark.parametrize("name", FILE_COMMANDS)
def test_every_command_that_reads_files_takes_a_split(tfds, tmp_path, name):
    sign = {"cat": "pets-test.tfrecord-00000-of-00001: record 2", "bench": "Fastest"}
    output = run(name, tfds, "--split", "test", *needed(name, tmp_path)).stdout
    assert re.search(sign.get(name, r"Records: +3\n|\b3 (good )?(records|images)"), output)
    refused = run(name, tfds, "--split", "absent", *needed(name, tmp_path), code=1).stderr
    assert "absent" in refused and "train" in refused


def test_index_takes_all_splits_unless_one_is_named(tfds):
    assert run_json("index", tfds)[0]["records"] == 5


def test_an_option_has_the_same_forms_and_variable_in_every_command():
    forms = defaultdict(set)
    for _, option in OPTIONS:
        forms[option.opts[-1]].add((*option.opts, option.envvar))
    assert {name: found for name, found in forms.items() if len(found) > 1} == {}


@pytest.mark.parametrize("value", ["nan", "inf", "-1"])
def test_times_are_finite_and_not_negative(value):
    times = [option for _, option in OPTIONS if isinstance(option.type, click.types.FloatParamType)]
    assert times
    for option in times:
        with pytest.raises(click.BadParameter):
            option.type.convert(value, option, None)


@pytest.mark.parametrize(
    ("name", "option"), [("verify", "--copy-to"), ("preview", "-o"), ("convert", "-o")]
)
def test_outputs_are_local_and_may_be_in_the_home_folder(tfds, tmp_path, monkeypatch, name, option):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    arguments = name, tfds, "--split", "test", option
    for wrong in ("memory://bucket/new.png", ""):
        assert "is no local path" in run(*arguments, wrong, code=2).stderr
    run(*arguments, "~/new.png")
    assert sorted(os.listdir()) == ["home", "pets"]


def test_a_stray_argument_is_quoted_as_text():
    error = run("status", HOSTILE, code=2).stderr
    assert r"\x1b[2J" in error and "Usage: " in error


def test_the_manual_has_every_option_and_variable_and_no_other():
    common, *sections = re.split(r"^## (\w+)\n", MANUAL, flags=re.MULTILINE)
    own = dict(zip(sections[::2], sections[1::2], strict=True))
    assert own.keys() == main.commands.keys()
    for name, option in OPTIONS:
        for word in filter(None, [*option.opts, option.envvar]):
            assert re.search(rf"`{word}[` ]", common + own[name]), (name, word)
    known = {word for _, option in OPTIONS for word in option.opts} | {"--help", "--version"}
    assert set(re.findall(r"(?<=[` ])--[a-z][a-z-]*", MANUAL)) <= known


def write_pictures():
    pixels = {"pixels": bytes(32 * 48 * 3), "digit": 1}
    write_file("data/train-0", [{"image": bytes(64), "label": 1} | pixels] * 3)


def write_mnist():
    write_file("data/mnist.tfrecord", [{"image_class": 9, "image_floats": [-0.5] * 784}] * 1000)


def write_damaged():
    data = bytearray(framed([b"first", b"", b"third"]))
    data[13] ^= 1
    data[38] ^= 1
    for name in "bcd":
        write_file(f"data/{name}", [b"sound"] * 4)
    Path("data/a").write_bytes(data)


def write_inputs():
    images, labels = np.zeros((3, 2, 2), np.uint8), np.zeros(3, np.uint8)
    os.makedirs("photos/cat")
    Image.fromarray(images[0]).save("photos/cat/a.png")
    np.savez("mnist.npz", x_train=images, y_train=labels, y_test=labels[:1])
    write_idx(Path("train-images-idx3-ubyte.gz"), images, compress=gzip.compress)
    write_idx(Path("train-labels-idx1-ubyte.gz"), labels, compress=gzip.compress)
    write_numbered("old", [70])


WRITERS = {
    "inspect": write_mnist,
    "cat": write_mnist,
    "verify": write_damaged,
    "convert": write_inputs,
}


@pytest.mark.parametrize("name", FILE_COMMANDS)
def test_the_manuals_examples_run(tmp_path, monkeypatch, name):
    """tests/service runs those of the other commands."""
    loader = sl.Loader
    monkeypatch.setattr(sl, "Loader", lambda *a, **k: loader(*a, **k | {"workers": 0}))
    monkeypatch.setattr(demo, "_TRAINING", 100)
    monkeypatch.setattr(demo, "_HELD_OUT", 100)
    fsspec.filesystem("memory").pipe(f"{tmp_path}/bucket/train-0", framed([b"one"]))
    quickly = needed(name, tmp_path) if name in ("bench", "demo") else []
    for number, (arguments, shown) in enumerate(shown_in_manual(name)):
        (folder := tmp_path / str(number)).mkdir()
        monkeypatch.chdir(folder)
        WRITERS.get(name, write_pictures)()
        arguments = [word.replace("s3://", f"memory://{tmp_path}/") for word in arguments]
        output = run(*arguments, *quickly, code=1 if name == "verify" else 0).stdout
        assert output
        assert shown is None or output.replace(str(folder), "").rstrip() == shown.rstrip()
