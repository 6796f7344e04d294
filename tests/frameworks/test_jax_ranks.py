"""Two JAX processes: their ranks, Orbax's checkpoints, and settings that disagree."""

import orbax.checkpoint as ocp
import pytest
from launching import jax_job
from scripts.scenarios import KINDS, ROWS, new_loader, steps

import shardline as sl
from support.manual import run_examples
from support.recorded_runs import FILES, RUNS, STEPS, described, first_steps, loaders, recorded

job = jax_job("jax_scenarios.py")


def rest(kind, rank):
    return [steps(KINDS[kind](rank=rank, world_size=2), 7)[3:]] * 2


@pytest.mark.parametrize("kind", ["plain", "endless", "mix"])
def test_a_partial_restore_resumes_each_rank_exactly(job, kind):
    assert [results[kind] for results in job] == [rest(kind, 0), rest(kind, 1)]


def test_filtered_ranks_resume_from_a_file_each(job):
    assert [results["filter, apart"] for results in job] == [rest("filter", 0), rest("filter", 1)]


@pytest.mark.parametrize("kind", ["filter", "uneven filter"])
def test_a_filtered_rank_whose_state_orbax_left_out_raises(job, kind):
    assert job[0][kind] == rest(kind, 0)
    assert "each rank saves and restores its own" in job[1][kind]


@pytest.mark.parametrize("kind", ["filter", "uneven filter"])
def test_merged_states_of_filtered_ranks_resume_from_one_tree(tmp_path, kind):
    states = {}
    for rank in range(2):
        steps(loader := KINDS[kind](rank=rank, world_size=2), 3)
        states |= loader.state_dict()
    ocp.PyTreeCheckpointer().save(tmp_path / "saved", {"loader": states})
    for rank in range(2):
        loader = KINDS[kind](rank=rank, world_size=2)
        wanted = ocp.args.PyTreeRestore({"loader": loader.state_dict()}, partial_restore=True)
        loader.load_state_dict(
            ocp.PyTreeCheckpointer().restore(tmp_path / "saved", wanted)["loader"]
        )
        assert steps(loader, 4) == rest(kind, rank)[0]


def test_a_rank_with_another_seed_raises(job):
    assert len(job[0]["seeds"]) == ROWS // 8
    assert "seed is 0 on rank 0, and 1 on rank 1" in job[1]["seeds"]


def test_ranks_are_found_without_is_initialized(job):
    for rank, results in enumerate(job):
        assert results["older JAX"] == steps(new_loader(rank=rank, world_size=2))


def test_a_loop_that_began_before_jax_is_shared_from_then_on(job):
    batches = job[0]["before JAX"] + job[0]["after JAX"] + job[1]["after JAX"]
    assert len({number for batch in batches for number in batch}) == 4 * len(batches)


@pytest.mark.parametrize("name", ["plain", "gzip", "mix", "filter"])
def test_the_changelogs_way_to_load_a_checkpoint_of_the_first_release(tmp_path, name):
    example = recorded(FILES.with_name("version-1-runs.json"))[name]
    ocp.PyTreeCheckpointer().save(path := tmp_path / "saved", {"loader": example["states"][0]})
    loader = loaders(RUNS[name], RUNS[name].ranks)[0]
    wanted = ocp.args.PyTreeRestore({"loader": loader.state_dict()}, partial_restore=True)
    with pytest.raises(sl.Error, match=r"from Shardline 0\.1"):
        loader.load_state_dict(ocp.PyTreeCheckpointer().restore(path, wanted)["loader"])
    run_examples("CHANGELOG.md#an-orbax-checkpoint-from-01", loader=loader, path=path)
    assert described(first_steps(loader, STEPS)) == example["following"][0]
