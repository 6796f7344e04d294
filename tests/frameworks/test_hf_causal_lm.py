"""causal_lm gives Transformers' padding-free form, in which documents don't see each other."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers
from scripts.hf_training import (
    VOCABULARY,
    documents,
    gpt2,
    loader_of,
    loss_one_by_one,
    new_trainer,
    packed,
    ragged,
)
from torch_threads import one_thread  # noqa: F401

import shardline as sl
from shardline.hf import causal_lm

DOCUMENTS = documents(9)
# The first half of each document is a prompt.
LABELS = [np.where(np.arange(len(one)) < len(one) // 2, -100, one) for one in DOCUMENTS]


def batch_of(dataset, **arguments):
    (batch,) = loader_of(dataset, 16, **arguments)
    return batch


def assert_flattens(found, tokens, labels=None):
    rows = [{"input_ids": one} for one in tokens]
    if labels is not None:
        rows = [row | {"labels": one} for row, one in zip(rows, labels, strict=True)]
    expected = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)(rows)
    assert found.pop("use_cache") is False
    assert {name: type(one) for name, one in found.items()} == {
        name: type(one) for name, one in expected.items()
    }
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("last", ["keep", "pad"])
@pytest.mark.parametrize("labels", [None, LABELS])
@pytest.mark.parametrize("form", ["packed", "ragged"])
def test_it_equals_transformers_collator(form, labels, last, device, tmp_path):
    names = ["input_ids", "labels"][: 2 if labels else 1]
    with sl.Writer(tmp_path / "train") as writer:
        for row in zip(DOCUMENTS, LABELS, strict=True):
            writer.write(dict(zip(names, row, strict=False)))
    features = dict.fromkeys(names, sl.VarLen("int64"))
    transform = sl.Pack(names, 24) if form == "packed" else ()
    dataset = sl.Dataset(tmp_path / "train-*", features, transform=transform)
    order = np.hstack(list(batch_of(dataset, origin=True)["_record"]))
    assert sorted(order) == list(range(len(DOCUMENTS)))
    (found,) = loader_of(dataset, 16, last=last, device=device, collate=causal_lm)
    assert_flattens(found, [DOCUMENTS[n] for n in order], labels and [labels[n] for n in order])


def test_another_column_and_dtype_with_empty_documents():
    rows = [np.array(one, np.uint16) for one in ([], [60000, 1], [], [2], [3, 4])]
    batch = {"text": ragged(rows), "tokens": None, "_valid": np.array([1, 1, 1, 0, 1], bool)}
    assert_flattens(partial(causal_lm, column="text")(batch), [rows[1], rows[4]])


def test_the_batch_is_not_changed():
    batch = {"tokens": ragged(DOCUMENTS), "labels": ragged(DOCUMENTS)}
    causal_lm(batch)
    assert batch["labels"].values.min() >= 0 <= batch["tokens"].values.min()


def test_a_batch_of_only_padding_can_be_run_and_has_no_label():
    inputs = causal_lm(batch_of(packed(DOCUMENTS[:2])) | {"_valid": np.array([False])})
    assert gpt2()(**inputs, num_items_in_batch=1).loss == 0


@pytest.mark.parametrize(
    ("batch", "remedy"),
    [
        ({"text": ragged(DOCUMENTS)}, "column=NAME"),
        ({"tokens": ragged(DOCUMENTS).to_padded()}, "no pad="),
        ({"tokens": ragged(DOCUMENTS), "labels": ragged(DOCUMENTS[::-1])}, "one label for each"),
        ({"tokens": ragged([[0.5]])}, "one integer for each"),
        ({"tokens": ragged([np.array([b"a"], object)])}, "Tokenize"),
    ],
)
def test_what_it_cannot_flatten_is_refused(batch, remedy):
    with pytest.raises(sl.Error, match=remedy):
        causal_lm(batch)


def test_a_label_for_each_packed_document_is_refused():
    columns = {"tokens": ragged(DOCUMENTS), "labels": np.arange(len(DOCUMENTS))}
    dataset = sl.Dataset.from_arrays(columns, transform=sl.Pack("tokens", 24))
    with pytest.raises(sl.Error, match="Pack the two together"):
        batch_of(dataset, collate=causal_lm)


# Each case's arguments for Pack, and the sequences that the model should see.
PACKINGS = {
    "whole": ({}, DOCUMENTS),
    "truncated": ({"length": 7, "truncate": True}, [one[:7] for one in DOCUMENTS]),
    "split": (
        {"length": 7, "split": True},
        np.split(
            (joined := ragged(DOCUMENTS)).values,
            np.union1d(joined.offsets, range(0, len(joined.values), 7)),
        ),
    ),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_gpt2_has_the_loss_of_the_documents_one_by_one(attention, packing):
    arguments, sequences = PACKINGS[packing]
    model, inputs = gpt2(attention), batch_of(packed(DOCUMENTS, **arguments), collate=causal_lm)
    expected = pytest.approx(loss_one_by_one(model, sequences).item(), rel=1e-5)
    assert model(**inputs).loss.item() == expected
    del inputs["use_cache"]  # which leaves what Transformers' own collator gives
    assert model(**inputs).loss.item() != expected


def small(name, **more):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(name, vocab_size=VOCABULARY, **sizes, **more)
    return transformers.AutoModelForCausalLM.from_config(config)


def trainer_for(model, folder):
    loader = loader_of(packed(DOCUMENTS), collate=causal_lm)
    return new_trainer(model, folder, {"max_steps": 1}, train_dataset=loader, eval_dataset=loader)


@pytest.mark.parametrize("method", ["train", "evaluate"])
@pytest.mark.parametrize("name", ["bloom", "mamba"])
def test_the_trainer_refuses_a_model_that_mixes_the_documents(name, method, tmp_path):
    with pytest.raises(sl.Error, match="see each other"):
        getattr(trainer_for(small(name), tmp_path), method)()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_the_trainer_accepts_models_that_keep_them_apart(name, dtype, tmp_path):
    model = small(name, num_key_value_heads=2, intermediate_size=16).to(dtype)
    expected = pytest.approx(loss_one_by_one(model, DOCUMENTS).item(), rel=1e-3)
    assert trainer_for(model, tmp_path).evaluate()["eval_loss"] == expected


def test_the_trainer_refuses_a_model_without_positions(tmp_path):
    class Plain(torch.nn.Linear):
        def forward(self, input_ids, labels):
            raise AssertionError

    with pytest.raises(sl.Error, match="takes no position_ids"):
        trainer_for(Plain(1, 1), tmp_path).train()
