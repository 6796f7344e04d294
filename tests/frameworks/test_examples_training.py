"""The examples that need PyTorch, JAX or Matplotlib, on small files."""

import shutil
from itertools import count

import jax
import numpy as np
import PIL.Image
import pytest
import torch
from launching import SCRIPTS, on_loopback, torchrun

import batch_sizes
import shardline as sl
from mnist import mnist
from network import Network
from support import batches
from support.examples import EXAMPLES, accuracies, bands, mnist_shards, run, write_class_folders
from torch_images import images

NO_WORKERS = "--workers=0"


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return mnist_shards(tmp_path_factory.mktemp("mnist"), train=203, test=101)


@pytest.mark.parametrize(
    "name", ["batch_sizes", "jax_loop", "torch_images", "torchrun_gpt", "torchrun_resume"]
)
def test_help(name):
    assert "FOLDER" in run(name, "--help")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("batch_sizes", ["."], "no shard matches"),
        ("batch_sizes", [".", "--output=absent/plot.png"], "a folder that exists"),
        ("jax_loop", [".", NO_WORKERS], "no shard matches"),
        ("torch_images", ["."], "Run images_to_shards.py first"),
        ("torchrun_gpt", ["."], "torchrun --nproc-per-node"),
        ("torchrun_resume", [".", "saved.pt"], "torchrun --nproc-per-node"),
    ],
)
def test_what_is_missing_is_a_message(tmp_path, monkeypatch, name, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in run(name, *arguments, fails=True)


def test_the_sweep_trains_each_size_and_writes_a_picture(tmp_path, shards):
    arguments = "--size=10", "--size=200", "--output", tmp_path / "plot.png", NO_WORKERS
    small, large = accuracies(run("batch_sizes", shards, *arguments))
    assert small > 90 > large
    with PIL.Image.open(tmp_path / "plot.png") as picture:
        assert (picture.format, picture.size) == ("PNG", (1200, 480))


def test_the_plot_has_accuracy_against_epochs_and_against_time_in_training(monkeypatch, shards):
    class Timed(Network):
        """A step takes a second, and a test a hundred."""

        now = 0

        def learn(self, batch):
            self.now += 1

        def accuracy(self, batches):
            self.now += 100
            return next(tests) / 16

    network, tests = Timed(1, rate=0, seed=0), count()
    with sl.Loader(mnist(shards, "train"), 21, workers=0) as loader, monkeypatch.context() as patch:
        patch.setattr(batch_sizes.time, "perf_counter", lambda: network.now)
        points = list(batch_sizes.train(network, loader, 2, []))
    by_epochs, by_time = (
        axes.lines[0].get_xydata() for axes in batch_sizes.plot({21: points}).axes
    )
    np.testing.assert_allclose(by_epochs, [((n + 1) / 5, 100 * n / 16) for n in range(10)])
    np.testing.assert_allclose(by_time, [((n + 1) * 2, 100 * n / 16) for n in range(10)])


def test_torch_learns_from_class_folders(tmp_path):
    source = write_class_folders(tmp_path / "in", ["red", "lime", "blue"], 20)
    run("images_to_shards", source, tmp_path / "out", "--size=8", NO_WORKERS)
    (batch,) = batches(images(tmp_path / "out/train", (8, 8, 3)), 100)
    assert batch["image"].shape == (48, 3, 8, 8)
    assert (batch["image"].min(), batch["image"].max()) == pytest.approx((-0.5, 0.5))
    assert accuracies(run("torch_images", tmp_path / "out", "--batch-size=8"))[-1] == 100


def test_torch_learns_from_grey_arrays(tmp_path):
    grey, labels = bands(300, 28)
    np.savez(tmp_path / "in.npz", images=grey, labels=labels)
    run("images_to_shards", tmp_path / "in.npz", tmp_path / "out", "--size=16", NO_WORKERS)
    output = run("torch_images", tmp_path / "out", "--batch-size=16", "--epochs=6", NO_WORKERS)
    assert len(accuracies(output)) == 6 and accuracies(output)[-1] > 90


def test_jax_learns_counts_each_record_once_and_compiles_once(shards, caplog):
    with jax.log_compiles():
        output = run("jax_loop", shards, "--epochs=2", "--batch-size=16", "--workers=1")
    assert accuracies(output)[-1] > 90 and output.endswith("on 101 records\n")
    for name in ("learn", "count"):
        assert caplog.text.count(f"Finished XLA compilation of jit({name})") == 1


@pytest.mark.timeout(360)
def test_torchrun_killed_within_an_epoch_ends_as_an_unbroken_run(tmp_path, monkeypatch, shards):
    settings = "--epochs=3", "--batch-size=8", "--save-every=4"  # two ranks take 13 steps an epoch
    job = EXAMPLES / "torchrun_resume.py", shards, *settings

    code, unbroken = torchrun(*job, "unbroken.pt", NO_WORKERS, cwd=tmp_path)
    assert code == 0 and "epoch 3 ended at step 39" in unbroken, unbroken
    assert accuracies(unbroken)[0] > 90 and "on 101 records" in unbroken

    code, killed = torchrun(SCRIPTS / "kill_at_step.py", 22, *job, "new/saved.pt", cwd=tmp_path)
    assert code != 0 and "SIGKILL" in killed and "epoch 2 ended" not in killed, killed
    at_the_kill = shutil.copy(tmp_path / "new/saved.pt", tmp_path / "at-the-kill.pt")

    code, resumed = torchrun(*job, "new/saved.pt", cwd=tmp_path)
    assert code == 0 and "starting after step 20" in resumed, resumed
    expected, found = (torch.load(tmp_path / name) for name in ("unbroken.pt", "new/saved.pt"))
    assert (found["step"], found["loader"]) == (39, expected["loader"])
    for name, weights in expected["model"].items():
        assert torch.equal(found["model"][name], weights)
        assert not torch.equal(torch.load(at_the_kill)["model"][name], weights)

    # As the only rank, this process has the 203 - 7 * 16 rows that were left, and a whole epoch.
    only_rank = {"TORCHELASTIC_RUN_ID": "0", "RANK": "0", "WORLD_SIZE": "1"}
    for name, value in (on_loopback() | only_rank).items():
        monkeypatch.setenv(name, value)
    alone = run("torchrun_resume", shards, at_the_kill, *settings, NO_WORKERS)
    assert f"epoch 3 ended at step {20 + 12 + 26}" in alone
