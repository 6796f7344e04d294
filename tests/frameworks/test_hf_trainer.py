"""shardline.hf.Trainer trains on each row once, resumes exactly, and scores each row once."""

import json
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from launching import torchrun
from scripts.hf_training import (
    EVALUATIONS,
    ON_TWO_RANKS,
    RESUMED_AT,
    RUNS,
    Echo,
    Recorder,
    documents,
    evaluate,
    gpt2,
    labelled,
    language_model,
    loader_of,
    loss_one_by_one,
    new_trainer,
    ragged,
    summary,
    train,
    train_on,
)
from scripts.scenarios import numbers, reports, steps

import shardline as sl


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def alone(folder):
    """An uninterrupted run of each kind in this process, with a checkpoint at every step."""
    return {kind: train(kind, folder / "one" / kind) for kind in RUNS}


@pytest.fixture(scope="module")
def job(folder, alone):
    code, output = torchrun(Path(__file__).with_name("hf_trainer_job.py"), cwd=folder)
    assert code == 0, output
    return reports(folder)


def rows_of(*runs):
    return Counter(chain.from_iterable(chain.from_iterable(runs)))


def assert_resumes(resumed, whole):
    assert 0 < len(resumed["seen"]) < len(whole["seen"])
    assert resumed["seen"] == whole["seen"][-len(resumed["seen"]) :]
    assert (resumed["weights"], resumed["step"]) == (whole["weights"], whole["step"])
    assert resumed["delivered"] == len(resumed["seen"])  # none was read and skipped


@pytest.mark.parametrize("kind", RUNS)
def test_it_trains_on_the_loaders_batches(alone, kind):
    dataset, arguments, _ = RUNS[kind]
    loader, seen = loader_of(dataset(), shuffle=20, **arguments), alone[kind]["seen"]
    assert len(seen) >= 20
    assert seen == steps(chain(loader, loader, loader), len(seen))


@pytest.mark.parametrize("kind", RUNS)
def test_one_process_resumes_at_every_step(alone, folder, kind):
    for step in range(1, alone[kind]["step"]):
        checkpoint = folder / "one" / kind / f"checkpoint-{step}"
        assert_resumes(train(kind, "output", checkpoint), alone[kind])


@pytest.mark.parametrize("step", RESUMED_AT)
@pytest.mark.parametrize("kind", ON_TWO_RANKS)
def test_two_ranks_resume_to_the_same_weights(job, kind, step):
    for results in job:
        assert_resumes(results[f"{kind} from {step}"], results[kind])
        assert results[f"{kind} from {step}"]["epoch"] == results[kind]["epoch"]


def test_two_ranks_train_on_each_row_once_in_an_epoch(job):
    assert rows_of(*(one["epochs"]["seen"] for one in job)) == dict.fromkeys(range(53), 3)


def test_one_rank_resumes_on_two(alone, job):
    before = alone["epochs"]["seen"][:6]
    after = [one["epochs from one rank"] for one in job]
    assert rows_of(before, *(one["seen"] for one in after)) == dict.fromkeys(range(53), 3)
    assert (after[0]["step"], after[0]["epoch"]) == (3 + 2 + 4 + 4, 3)

    before = alone["endless"]["seen"][:6]
    rows = rows_of(before, *(one["endless from one rank"]["seen"] for one in job))
    assert (rows.total(), len(rows), set(rows.values())) == (3 * 8 + 7 * 16, 53, {2, 3})


@pytest.mark.parametrize(("step", "batches"), [(1, 2), (3, 6), (4, 7), (6, 11), (11, 20)])
def test_two_ranks_resume_on_one(job, folder, step, batches):
    after = train("epochs", "output", folder / f"epochs/checkpoint-{step}")
    before = [one["epochs"]["seen"][:batches] for one in job]
    assert rows_of(*before, after["seen"]) == dict.fromkeys(range(53), 3)
    assert after["epoch"] == 3


def test_max_steps_are_reached_where_epochs_have_become_shorter(alone, folder):
    loader, settings = loader_of(numbers(53), 20, shuffle=20), {"max_steps": 30}
    trainer = new_trainer(Recorder(), settings=settings, train_dataset=loader)
    assert trainer.train(str(folder / "one/steps/checkpoint-9")).global_step == 30


def test_a_filter_resumes_only_on_as_many_ranks(job, folder):
    with pytest.raises(sl.Error, match=r"each of 2 ranks.*ignore_data_skip=True"):
        train("filter", "output", folder / "filter/checkpoint-3")
    for results in job:
        assert "rank 0 of 1" in results["filter from one rank"]


class Stop(transformers.TrainerCallback):
    """Stops the run when a step's batches have been fetched, and before its optimizer step."""

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 3:
            control.should_training_stop = True


def test_a_checkpoint_within_a_step_does_not_count_its_batches(alone):
    stopped = train("epochs", "output", callbacks=[Stop()], save_strategy="epoch")
    assert (stopped["step"], stopped["delivered"]) == (3, 8)
    assert train("epochs", "output", True)["seen"] == alone["epochs"]["seen"][6:]


@pytest.mark.parametrize("kind", ["epochs", "endless", "finite filter"])
def test_a_finished_run_takes_no_more_steps(alone, folder, kind):
    resumed = train(kind, folder / "one" / kind, True)
    assert (resumed["seen"], resumed["weights"]) == ([], alone[kind]["weights"])


@pytest.mark.parametrize("content", [None, "", "[]"])
def test_a_checkpoint_without_a_state_is_refused(content, tmp_path):
    whole = train("steps", "output", max_steps=2)
    state = tmp_path / "output/checkpoint-2/shardline_state.json"
    state.unlink() if content is None else state.write_text(content)
    with pytest.raises(sl.Error, match=r"no readable loader state.*ignore_data_skip=True"):
        train("steps", "output", True)
    again = train("steps", "output", True, ignore_data_skip=True)
    assert (again["seen"][:4], again["step"]) == (whole["seen"], 10)


def test_a_new_run_begins_where_the_loader_is_and_resumes_there():
    def run(loader, checkpoint=None):
        settings = {"num_train_epochs": 2, "save_steps": 2, "save_strategy": "steps"}
        new_trainer(model := Recorder(), settings=settings, train_dataset=loader).train(checkpoint)
        return model.seen

    loader, bare = (loader_of(numbers(12), shuffle=20) for _ in range(2))
    loader.set_epoch(5), bare.set_epoch(5)
    next(iter(loader))
    expected = steps(bare) + steps(bare)
    assert run(loader) == expected
    assert run(loader_of(numbers(12), shuffle=20), "output/checkpoint-4") == expected[4:]


def test_padding_rows_are_not_trained_on(job):
    assert train_on(loader_of(labelled(3), last="pad")) == 1 - np.mean([0, 1, 2])
    # One rank has a gradient of 1, and the other has only padding.
    assert [results["padded step"] for results in job] == [0.5, 0.5]


@pytest.mark.parametrize(
    ("case", "remedy"),
    [("finite filter", "repeat=True"), ("uneven", "even=False"), ("undivided", "world_size=")],
)
def test_ranks_that_would_hang_or_overlap_are_refused(job, case, remedy):
    for results in job:
        assert remedy in results[case]


@pytest.mark.parametrize("case", EVALUATIONS)
def test_evaluation_scores_each_row_once_and_in_order(job, case):
    rows, kept, _ = EVALUATIONS[case]
    ids = np.arange(kept or rows)
    for found in (evaluate(case), *(results[case] for results in job)):
        assert found["eval_loss"] == pytest.approx(ids.mean())
        assert found["eval_predicted"] == found["eval_inputs"] == found["predict"] == ids.tolist()
        assert found["eval_labels"] == (-ids).tolist()


def test_batch_eval_metrics_get_each_row_once(job):
    for results in job:
        batches, is_last = zip(*results["by batch"], strict=True)
        assert (sorted(chain(*batches)), is_last) == (list(range(9)), (False, False, True))


@pytest.mark.parametrize("count", [17, 23])
def test_causal_lm_has_the_loss_and_gradient_of_a_mean_over_tokens(job, count):
    loss = loss_one_by_one(model := gpt2(), documents(count))
    loss.backward()
    weights = model.transformer.ln_f.weight
    for found in (language_model(count), *(results[f"{count} documents"] for results in job)):
        assert found["loss"] == pytest.approx(loss.item(), rel=1e-5)
        assert found["weights"] == pytest.approx((weights - weights.grad).tolist(), abs=1e-5)


def test_the_loss_of_padded_documents_is_a_mean_over_tokens():
    rows = documents()
    columns = {"input_ids": ragged(rows).to_padded(), "labels": ragged(rows).to_padded(-100)}
    found = new_trainer(gpt2()).evaluate(loader_of(sl.Dataset.from_arrays(columns)))
    assert found["eval_loss"] == pytest.approx(loss_one_by_one(gpt2(), rows).item(), rel=1e-5)


def test_evaluations_during_training_score_the_same_rows_and_move_no_loader():
    shuffled = loader_of(labelled(12), shuffle=20, workers=1)
    others = [{"id": torch.tensor(7), "labels": torch.tensor(0)}]
    settings = {"eval_strategy": "steps", "eval_steps": 2, "num_train_epochs": 2}
    trainer = new_trainer(
        Echo(),
        settings=settings | {"learning_rate": 0},
        train_dataset=shuffled,
        eval_dataset={"same": shuffled, "list": others},
        compute_metrics=lambda prediction: {"ids": prediction.predictions.tolist()},
    )
    with shuffled:
        trainer.train()
    log, expected = trainer.state.log_history, steps(loader_of(labelled(12), shuffle=20))
    assert [one["eval_same_ids"] for one in log if "eval_same_ids" in one] == [
        list(chain(*expected))
    ] * 3
    assert [one["eval_list_ids"] for one in log if "eval_list_ids" in one] == [[7]] * 3
    assert (trainer.state.global_step, shuffled.epoch) == (6, 2)


@pytest.mark.parametrize(
    ("arguments", "message"), [({"repeat": True}, "endless"), ({"last": "drop"}, 'last="keep"')]
)
def test_a_loader_that_cannot_give_each_row_once_is_refused(arguments, message):
    loader = loader_of(labelled(9), **arguments)
    with pytest.raises(sl.Error, match=message):
        new_trainer(Echo(), eval_dataset={"name": loader})
    with pytest.raises(sl.Error, match=message):
        new_trainer(Echo()).predict(loader)


def test_the_logged_counts_are_the_loaders(monkeypatch, tmp_path):
    def counts(split, start_time, num_samples=None, num_steps=None):
        return {"rows": num_samples, "steps": num_steps}

    monkeypatch.setattr(transformers.trainer, "speed_metrics", counts)
    loader, settings = loader_of(labelled(10), 3, last="pad"), {"save_strategy": "epoch"}
    trainer = new_trainer(Echo(), settings=settings, train_dataset=loader)
    trained, scored = trainer.train().metrics, trainer.evaluate(loader)
    assert (trained["rows"], trained["steps"], scored["rows"], scored["steps"]) == (30, 12, 10, 4)
    assert trainer.num_examples(trainer.get_train_dataloader()) == 10
    state = json.loads((tmp_path / "output/checkpoint-4/trainer_state.json").read_text())
    assert state["train_batch_size"] == 3
    assert trainer.train("output/checkpoint-4").metrics["rows"] == 20


class TakesAnything(Echo):
    def forward(self, id, labels=None, **others):
        self.got = {"labels": labels is not None, **others}
        return super().forward(id, labels)


@pytest.mark.parametrize(("remove", "extra"), [(True, set()), (False, {"text", "label"})])
def test_the_model_gets_only_its_columns(remove, extra):
    ids = np.arange(3)
    columns = {"id": ids, "label": ids, "text": ["a", "b", "c"], "_path": ids, "_record": ids}
    mix = sl.Mix([(sl.Dataset.from_arrays(columns), 1)] * 2)
    model, settings = TakesAnything(), {"max_steps": 1, "remove_unused_columns": remove}
    loader = loader_of(mix, repeat=True, last="pad")
    new_trainer(model, settings=settings, train_dataset=loader).train()
    assert model.got.pop("labels")
    assert model.got.keys() - {"num_items_in_batch"} == extra


def test_settings_and_batches_that_cannot_work_are_reported():
    loader = loader_of(labelled(3))
    with pytest.warns(UserWarning, match="Use the Loader's collate="):
        new_trainer(Echo(), train_dataset=loader, data_collator=list)
    with pytest.raises(sl.Error, match="auto_find_batch_size"):
        train_on(loader, auto_find_batch_size=True)
    with pytest.raises(sl.Error, match="returned a list"):
        train_on(loader_of(labelled(3), collate=list))
    with pytest.raises(sl.Error, match=r"none of the columns \['x'\]"):
        train_on(loader_of(sl.Dataset.from_arrays({"x": np.arange(3)})))
    with pytest.raises(sl.Error, match="no batch in its 3 rows"):
        train_on(loader_of(labelled(3), last="drop"), max_steps=1)


def test_other_datasets_are_left_to_the_base_class():
    def run(checkpoint=None, **kind):
        rows = [{"id": torch.tensor(id), "labels": torch.tensor(0)} for id in range(20)]
        settings = {"save_strategy": "steps", "save_steps": 4, "include_for_metrics": ["inputs"]}
        (model := Echo()).main_input_name = "id"
        trainer = new_trainer(
            model, "output", settings, train_dataset=rows, compute_metrics=summary, **kind
        )
        trainer.train(checkpoint)
        return trainer.predict(rows).metrics["test_predicted"]

    assert run(kind=transformers.Trainer) == run("output/checkpoint-4") == run()
