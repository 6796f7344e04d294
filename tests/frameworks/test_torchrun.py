"""A two-process torchrun job over uneven shards, whole and interrupted."""

import math

import pytest
import torch
from launching import SCRIPTS, torchrun

from support import write_numbered

JOB = SCRIPTS / "torchrun_job.py"
SIZES = [1, 7, 0, 195]
STEPS = 3 * math.ceil(sum(SIZES) / 16)


def finish(folder, shards):
    code, output = torchrun(JOB, shards, cwd=folder)
    assert code == 0, output
    return [torch.load(folder / f"result-{rank}.pt") for rank in range(2)]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    def more(n):
        return {"x": [math.sin(n), math.cos(n), n % 5 / 5], "y": math.sin(3 * n)}

    return write_numbered(tmp_path_factory.mktemp("shards"), SIZES, more=more)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory, shards):
    return finish(tmp_path_factory.mktemp("job"), shards)


def test_ranks_take_equal_steps_and_validation_counts_each_record_once(uninterrupted):
    for result in uninterrupted:
        assert result["steps"] == (0, STEPS)
        assert result["counts"] == [1] * sum(SIZES) + [0] * (1000 - sum(SIZES))


def test_a_killed_job_resumes_to_the_same_weights(tmp_path, shards, uninterrupted):
    code, output = torchrun(JOB, shards, 22, cwd=tmp_path)
    assert code != 0 and "SIGKILL" in output, output
    for resumed, whole in zip(finish(tmp_path, shards), uninterrupted, strict=True):
        assert resumed == whole | {"steps": (20, STEPS)}
