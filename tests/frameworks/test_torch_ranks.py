"""Two torch ranks: distributed checkpoints, and settings that would make their shares overlap."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from launching import SCRIPTS, torchrun
from scripts.scenarios import KINDS, ROWS, new_loader, reports, steps

import shardline as sl
from support.manual import run_examples
from support.recorded_runs import FILES, RUNS, STEPS, described, first_steps, loaders, recorded

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    code, output = torchrun(
        SCRIPTS / "torch_scenarios.py", cwd=(cwd := tmp_path_factory.mktemp("j"))
    )
    assert code == 0, output
    return reports(cwd)


@pytest.mark.parametrize("kind", KINDS)
def test_a_distributed_checkpoint_resumes_each_rank_exactly(job, kind):
    for rank, results in enumerate(job):
        assert results[kind] == [steps(KINDS[kind](rank=rank, world_size=2), 7)[3:]] * 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("seeds", "seed is 42 on rank 0, and 43 on rank 1"),
        ("files", "the data, in its order, is 1 file of"),
        ("buffers", "shuffle is 20 on rank 0, and 21 on rank 1"),
    ],
)
def test_a_rank_that_disagrees_with_the_first_raises(job, name, message):
    assert len(job[0][name]) == ROWS // 8
    assert message in job[1][name]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("alike", ROWS),
        ("seeds without shuffle", ROWS),
        ("files of its own", 16),
        ("after one of rank 0's", 8),
        ("made before torch", ROWS),
    ],
)
def test_ranks_that_do_not_overlap_are_left_alone(job, name, rows):
    assert sorted(n for results in job for batch in results[name] for n in batch) == [*range(rows)]


def test_a_second_short_loop_raises_on_every_rank(job):
    for results in job:
        assert len(results["short loops"][0]) == 2
        assert "Call loader.set_epoch()" in results["short loops"][1]


def test_a_mix_does_not_restore_a_checkpoint_with_more_datasets(tmp_path):
    def mix(count):
        return new_loader(
            sl.Mix([(sl.Dataset.from_arrays({"id": [1, 2]}), 1)] * count), repeat=True
        )

    dcp.save({"loader": mix(3)}, checkpoint_id=tmp_path)
    with pytest.raises(sl.Error, match="the number of datasets is 3 there, and 2 here"):
        dcp.load({"loader": mix(2)}, checkpoint_id=tmp_path)


@pytest.mark.parametrize("name", ["plain", "gzip", "mix", "filter"])
def test_the_changelogs_way_to_load_a_checkpoint_of_the_first_release(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    example = recorded(FILES.with_name("version-1-runs.json"))[name]
    saved = {"loader": example["states"][0], "model": {"weight": torch.ones(3)}}
    dcp.save(saved, checkpoint_id="checkpoint")
    loader = loaders(RUNS[name], RUNS[name].ranks)[0]
    with pytest.raises(dcp.CheckpointException, match="Missing key"):
        dcp.load({"loader": loader}, checkpoint_id="checkpoint")
    partial = dcp.DefaultLoadPlanner(allow_partial_load=True)
    with pytest.raises(sl.Error, match=r"from Shardline 0\.1"):
        dcp.load({"loader": loader}, checkpoint_id="checkpoint", planner=partial)
    run_examples("CHANGELOG.md#a-torchdistributedcheckpoint-from-01", loader=loader)
    assert described(first_steps(loader, STEPS)) == example["following"][0]
