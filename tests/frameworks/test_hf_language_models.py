"""shardline.hf.Trainer and causal_lm with Pack, Mix, buckets, origins and a device."""

from itertools import chain, islice

import pytest
import torch
from scripts.hf_training import (
    ONE_SGD_STEP,
    documents,
    gpt2,
    loader_of,
    loss_one_by_one,
    new_trainer,
)
from torch_threads import one_thread  # noqa: F401

import shardline as sl
from shardline.hf import causal_lm

DOCUMENTS = documents(45)
PACK = sl.Pack("tokens", 24)
# Each case's transform, and its loader's arguments.
CASES = {
    "packed": (PACK, {}),
    "packed on workers": (PACK, {"workers": 1}),
    "packed with origins": (PACK, {"origin": True, "last": "pad"}),
    "packed tensors with origins": (PACK, {"origin": True, "last": "pad", "device": "cpu"}),
    "buckets": ((), {"bucket_by": "tokens"}),
    "buckets of tensors with origins": (
        (),
        {"bucket_by": "tokens", "origin": True, "last": "pad", "device": "cpu"},
    ),
}


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sl.Writer("train", shards=2) as writer:
        for document in DOCUMENTS:
            writer.write({"tokens": document, "title": "a column that the model doesn't take"})


def new_loader(case, mixed=False, **more):
    transform, arguments = CASES[case]
    features = {"tokens": sl.VarLen("int64"), "title": sl.Fixed("str")}
    dataset = sl.Dataset("train-*", features, transform=transform)
    if mixed:
        dataset = sl.Mix([(dataset[:30], 3), (dataset[30:], 1)])
    return loader_of(dataset, 4, shuffle=20, repeat=mixed, **arguments | more)


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_gradient_are_those_of_the_documents_one_by_one(case):
    expected = loss_one_by_one(plain := gpt2(), DOCUMENTS)
    expected.backward()
    with new_loader(case, collate=causal_lm) as loader:
        settings = ONE_SGD_STEP | {"gradient_accumulation_steps": len(loader)}
        trainer = new_trainer(model := gpt2(), settings=settings, train_dataset=loader)
        assert trainer.evaluate(loader)["eval_loss"] == pytest.approx(expected.item(), rel=1e-5)
        trainer.train()
    for found, old in zip(model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(found, old - old.grad, rtol=0, atol=1e-5)


def train(case, mixed, checkpoint=None):
    """The tokens of each batch that was trained on, and the weights in the end."""
    model, seen = gpt2(), []

    def record(module, _, inputs):
        if module.training:
            seen.append(inputs["input_ids"].tolist())

    model.register_forward_pre_hook(record, with_kwargs=True)
    settings = {"max_steps": 14, "save_strategy": "steps", "save_steps": 3}
    with new_loader(case, mixed, collate=causal_lm) as loader:
        new_trainer(model, settings=settings, train_dataset=loader).train(checkpoint)
    return seen, model.state_dict()


@pytest.mark.parametrize("mixed", [False, True], ids=["alone", "in a mix"])
@pytest.mark.parametrize("case", CASES)
def test_it_trains_on_the_loaders_batches_and_resumes(case, mixed):
    seen, weights = train(case, mixed)
    with new_loader(case, mixed, collate=causal_lm) as loader:
        batches = islice(chain.from_iterable([loader] * 14), 14)
        assert seen == [batch["input_ids"].tolist() for batch in batches]
    rest, resumed_weights = train(case, mixed, "output/checkpoint-3")
    assert rest == seen[3:]
    torch.testing.assert_close(resumed_weights, weights, rtol=0, atol=0)


@pytest.mark.parametrize("case", ["packed with origins", "packed tensors with origins"])
def test_a_collate_gets_the_origins_of_the_real_rows(case):
    origins, sizes = [], []

    def collate(batch):
        sizes.append(len(batch["tokens"]))
        paths, records = batch["_path"], batch["_record"]
        assert paths.lengths.tolist() == [max(row) for row in batch["segment_ids"].tolist()]
        origins.extend(zip(paths.values.tolist(), records.values.tolist(), strict=True))
        return causal_lm(batch)

    new_trainer(gpt2()).evaluate(new_loader(case, collate=collate))
    assert sizes[-1] < 4
    assert len(origins) == len(set(origins)) == len(DOCUMENTS)
    assert {path[-14:] for path, _ in origins} == {"00000-of-00002", "00001-of-00002"}
