"""A Loader under Accelerate and transformers.Trainer gives all its rows, or raises."""

import pytest
from accelerate import Accelerator
from launching import SCRIPTS, torchrun
from scripts.scenarios import new_loader, reports, steps
from torch.utils.data import DataLoader

import shardline as sl


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    code, output = torchrun(
        SCRIPTS / "hf_scenarios.py", cwd=(cwd := tmp_path_factory.mktemp("job"))
    )
    assert code == 0, output
    return reports(cwd)


@pytest.mark.parametrize("dispatch", [True, False])
@pytest.mark.parametrize("form", ["trainer", "wrapped"])
def test_forms_that_divide_the_data_again_raise_on_every_rank(job, form, dispatch):
    for results in job:
        assert "train on 1/2 of the data" in results[f"{form}, dispatch={dispatch}"]
        assert "shardline.hf.Trainer" in results[f"{form}, dispatch={dispatch}"]


def test_the_forms_that_the_error_names_work(job):
    for rank, results in enumerate(job):
        loader = new_loader(rank=rank, world_size=2)
        epochs = steps(loader), steps(loader)
        assert (results["bare"], results["subclass"]) == (epochs[0], epochs[0] + epochs[1])


def test_in_one_process_all_rows_come_and_no_state_skips_a_batch():
    loader = new_loader(collate=sl.to_torch)
    wrapped = Accelerator(cpu=True).prepare(DataLoader(loader, batch_size=None))
    seen = steps(loop := iter(wrapped), 3)
    with pytest.raises(sl.Error, match="ahead of the training step"):
        loader.state_dict()
    bare = new_loader()
    assert seen + steps(loop) == steps(bare)
    assert loader.state_dict() == bare.state_dict()


def test_one_process_may_be_a_rank_of_something_else():
    loader = new_loader(collate=sl.to_torch, rank=1, world_size=2)
    wrapped = Accelerator(cpu=True).prepare(DataLoader(loader, batch_size=None))
    assert steps(wrapped) == steps(new_loader(rank=1, world_size=2))
