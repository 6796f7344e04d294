"""The last commit installs in each way into a clean environment, and works away from the checkout.

PYTHONS lists the interpreters to try, by default this one. They all take the same wheel.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHONS = os.environ.get("PYTHONS", "").split() or [sys.executable]
LARGEST_INSTALL = 150 * 10**6

pytestmark = pytest.mark.timeout(900)

# The user's modules have the names of the checkout's three folders.
SCRIPT = """
import client, loader, workers
import shardline as sl
from shardline import ray

with sl.Writer("data") as writer:
    for number in range(4):
        writer.write({"id": number})
dataset = sl.Dataset("data", transform=[client.own, loader.own, workers.own])
with sl.Loader(dataset, 4, workers=1) as batches:
    print(next(iter(batches))["id"].tolist())
for needy in (lambda: sl.Dataset("s3://bucket/data").head(), lambda: ray.Service(1)):
    try:
        needy()
    except sl.Error as error:
        print(str(error).rpartition("run: ")[2])
"""


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def size_of(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*"))


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, ".", folder=clone)
    run(sys.executable, "-m", "build", folder=clone)  # the wheel comes from the sdist
    (wheel,), (sdist,) = (clone.glob(f"dist/*{end}") for end in (".whl", ".tar.gz"))
    assert "-cp311-abi3-" in wheel.name
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}


@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("python", PYTHONS)
def test_it_installs_and_runs(ways, tmp_path, python, way):
    run(python, "-m", "venv", home := tmp_path / "environment", folder=tmp_path)
    empty = size_of(home)
    run(home / "bin/pip", "install", "--quiet", ways[way], folder=tmp_path)
    assert size_of(home) - empty < LARGEST_INSTALL
    assert "accuracy" in run(home / "bin/shardline", "demo", folder=tmp_path).lower()

    for name in ("client", "loader", "workers"):
        (tmp_path / f"{name}.py").write_text("def own(row): return {'id': row['id'] + 1}")
    (tmp_path / "train.py").write_text(SCRIPT)
    assert run(home / "bin/python", "train.py", folder=tmp_path).splitlines() == [
        "[3, 4, 5, 6]",
        'pip install ".[remote]"',
        'pip install ".[ray]"',
    ]
