"""Runs the scripts in examples/, and makes small files in the formats that they read."""

import gzip
import io
import re
import runpy
import struct
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import PIL.Image
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run(name, *arguments, fails=False):
    """What a script prints, or exits with, when it is the main program of this process."""
    script, output = str(EXAMPLES / f"{name}.py"), io.StringIO()
    with (
        patch.object(sys, "argv", [script, *map(str, arguments)]),
        redirect_stdout(output),
        redirect_stderr(output),
        pytest.raises(SystemExit) as ending,
    ):
        runpy.run_path(script, run_name="__main__")
    code = ending.value.code
    text = output.getvalue() + (code if isinstance(code, str) else "")
    assert bool(code) == fails, text
    return text


def accuracies(output):
    return [float(percent) for percent in re.findall(r"test accuracy ([\d.]+)%", output)]


def bands(count, side, seed=0):
    """Noisy images and their labels. A label is the place of a bright band, which flips keep."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(count) % 10).astype("uint8")
    images = rng.integers(0, 128, (count, side, side), "uint8")
    images[np.arange(side) * 10 // side == labels[:, None]] += 127
    return images, labels


def write_idx(path, array):
    contents = struct.pack(f">2x2B{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()
    path.write_bytes(gzip.compress(contents, 1) if path.suffix == ".gz" else contents)


def write_mnist(folder, train, test, suffix=".gz"):
    for prefix, (images, labels) in (("train", train), ("t10k", test)):
        write_idx(folder / f"{prefix}-images-idx3-ubyte{suffix}", images)
        write_idx(folder / f"{prefix}-labels-idx1-ubyte{suffix}", labels)
    return folder


def mnist_shards(folder, train, test):
    """Of that many images of bands."""
    write_mnist(folder, bands(train, 28), bands(test, 28, seed=1))
    run("mnist_to_shards", folder / "shards", "--idx", folder)
    return folder / "shards"


def write_class_folders(folder, colours, count):
    """For each colour, JPEG and PNG files of that colour in several sizes."""
    for colour in colours:
        (folder / colour).mkdir(parents=True)
        for n in range(count):
            image = PIL.Image.new("RGB", (20 + n, 30), colour)
            image.save(folder / colour / f"{n}.{'jpg' if n % 2 else 'png'}")
    return folder
