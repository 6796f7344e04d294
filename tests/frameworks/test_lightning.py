"""A Loader as Lightning's data loader."""

import json
from itertools import islice

import pytest
from launching import CLEAN_EXIT, SCRIPTS, run_python
from lightning.pytorch.callbacks import ModelCheckpoint
from scripts.lightning_job import Recorder, loader, trainer
from scripts.scenarios import KINDS, reports

import shardline as sl
from support import ids, write_numbered

ROWS, STEPS = 75, 10
EVERY_ID = list(range(ROWS))


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("shards"), [1, 7, ROWS - 8])


def plain_epochs(shards, **arguments):
    """What three bare `for` loops see."""
    with loader(shards, **arguments) as batches:
        return [ids(batches) for _ in range(3)]


@pytest.mark.filterwarnings("error:epoch .* was left")  # as by Lightning's sanity check
@pytest.mark.parametrize("workers", [0, 1])
def test_each_epoch_has_a_new_order(shards, workers):
    model = Recorder()
    with loader(shards, workers=workers) as training, loader(shards, shuffle=False) as validation:
        assert len(training) == STEPS
        trainer().fit(model, training, validation)
    epochs = list(model.trained.values())
    assert epochs == plain_epochs(shards)
    assert [sorted(epoch) for epoch in epochs] == [EVERY_ID] * 3
    assert len(set(map(tuple, epochs))) == 3
    assert list(model.validated.values()) == [EVERY_ID] * 3


def test_epochs_that_lightning_cuts_short_are_new_too(shards):
    model = Recorder()
    trainer(limit_train_batches=3).fit(model, loader(shards))
    assert list(model.trained.values()) == [epoch[: 3 * 8] for epoch in plain_epochs(shards)]


def test_predict_sees_each_record_once(shards):
    predictions = trainer().predict(Recorder(), loader(shards, shuffle=False))
    assert [number for some in predictions for number in some] == EVERY_ID


def test_a_loader_without_len_has_new_epochs(shards):
    model, dataset = Recorder(), sl.Dataset(shards, transform=sl.Filter(lambda row: row["id"] % 3))
    trainer().fit(model, loader(dataset))
    assert list(model.trained.values()) == plain_epochs(dataset)


@pytest.mark.parametrize(
    ("when", "steps"),
    [("every_n_train_steps", [1, 4, 9, 10, 11, 16, 20, 29]), ("every_n_epochs", [10, 20])],
)
def test_lightnings_checkpoints_resume_with_the_next_batch(shards, tmp_path, when, steps):
    whole = Recorder()
    saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **{when: 1})
    trainer(callbacks=saving, enable_checkpointing=True).fit(whole, loader(shards))
    seen = [(epoch, number) for epoch, some in whole.trained.items() for number in some]
    for step in steps:
        model = Recorder()
        trainer().fit(model, loader(shards), ckpt_path=tmp_path / f"step={step}.ckpt")
        rest = [(epoch, number) for epoch, some in model.trained.items() for number in some]
        assert rest == seen[step // STEPS * ROWS + step % STEPS * 8 :], step
        assert model.weight.item() == whole.weight.item()


@pytest.fixture(scope="module")
def two_ranks(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    code, output = run_python(CLEAN_EXIT, SCRIPTS / "lightning_job.py", shards, cwd=folder)
    assert code == 0, output
    return [json.loads((folder / f"result-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("habit", ["untouched", "measured", "peeked"])
def test_two_ranks_share_each_epoch_in_a_new_order(shards, two_ranks, habit):
    trained, validated = zip(*(result[habit] for result in two_ranks), strict=True)
    for rank, epochs in enumerate(trained):
        assert epochs == plain_epochs(shards, rank=rank, world_size=2)
        assert len(set(map(frozenset, epochs))) == 3
    for first, second in (trained, validated):
        assert [sorted(a + b) for a, b in zip(first, second, strict=True)] == [EVERY_ID] * 3


def test_before_the_fit_all_ranks_agree_on_len(two_ranks):
    assert [result["len"] for result in two_ranks] == [STEPS, STEPS]


def test_an_endless_loader_that_was_peeked_at_is_shared_too(two_ranks):
    first, second = (result["endless"][0][0][: (ROWS - 8) // 2] for result in two_ranks)
    assert len(set(first + second)) == (ROWS - 8) // 2 * 2


def flat(model):
    return [number for some in model.trained.values() for number in some]


@pytest.mark.parametrize(
    ("kind", "limits", "when", "steps"),
    [
        ("endless", {"max_steps": 6}, "every_n_train_steps", [1, 4]),
        ("mix", {"max_steps": 6}, "every_n_train_steps", [1, 4]),
        ("endless", {"limit_train_batches": 3}, "every_n_train_steps", [2, 3, 4]),
        ("endless", {"limit_train_batches": 3}, "every_n_epochs", [3, 6]),
        ("uneven filter", {}, "every_n_train_steps", [1, 15, 16, 17, 32]),
        ("uneven filter", {}, "every_n_epochs", [16, 32]),
        ("uneven filter", {"limit_train_batches": 3}, "every_n_epochs", [3, 6]),
    ],
)
def test_a_loader_without_len_resumes_with_the_next_batch(tmp_path, kind, limits, when, steps):
    saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **{when: 1})
    fit = trainer(callbacks=saving, enable_checkpointing=True, **limits)
    fit.fit(whole := Recorder(), KINDS[kind](collate=sl.to_torch))
    for step in steps:
        checkpoint, model = tmp_path / f"step={step}.ckpt", Recorder()
        trainer(**limits).fit(model, KINDS[kind](collate=sl.to_torch), ckpt_path=checkpoint)
        assert flat(model) == flat(whole)[4 * step :], step


def test_the_batch_that_lightning_took_ahead_comes_again_after_the_fit():
    endless, model = KINDS["endless"](collate=sl.to_torch), Recorder()
    for _ in range(2):
        trainer(max_steps=3).fit(model, endless)
    assert flat(model) + ids([next(iter(endless))]) == ids(islice(KINDS["endless"](), 7))


@pytest.fixture(scope="module")
def in_a_pod(tmp_path_factory):
    """Kubeflow sets these two for a whole pod, in which Lightning then starts the ranks."""
    folder = tmp_path_factory.mktemp("job")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANK", "0")
        patch.setenv("WORLD_SIZE", "1")
        code, output = run_python(CLEAN_EXIT, SCRIPTS / "lightning_scenarios.py", cwd=folder)
    assert code == 0, output
    return reports(folder)


def test_torchs_ranks_replace_those_from_the_environment(in_a_pod):
    assert [results["len"] for results in in_a_pod] == [24, 24]
    assert sorted(in_a_pod[0]["measured"] + in_a_pod[1]["measured"]) == list(range(96))


@pytest.mark.parametrize("kind", ["mix", "filter"])
def test_two_ranks_without_len_resume_from_one_checkpoint(in_a_pod, kind):
    for rank, results in enumerate(in_a_pod):
        whole = ids(islice(KINDS[kind](rank=rank, world_size=2), 6))
        assert results[kind] == [whole, whole[12:]]


def test_two_filtered_ranks_get_new_epochs_where_lightning_cuts_them_short(in_a_pod):
    for rank, results in enumerate(in_a_pod):
        bare = KINDS["uneven filter"](rank=rank, world_size=2)
        epochs = [ids(iter(bare))[:8] for _ in range(3)]
        assert results["short epochs"] == [number for epoch in epochs for number in epoch]


def test_ranks_with_files_of_their_own_resume_from_one_checkpoint(in_a_pod):
    for rank, results in enumerate(in_a_pod):
        whole, rest = results["own files"]
        assert {number // 1000 for number in whole} == {rank}
        assert (len(rest), rest) == (12, whole[12:])
