"""Runs of shardline.hf.Trainer that the tests make both in one process and on two ranks."""

import os

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel, PrinterCallback, TrainingArguments

import shardline as sl
from shardline.hf import Trainer, causal_lm

from .scenarios import filtered, mixed, numbers

VOCABULARY = 50


class Recorder(torch.nn.Module):
    """Its weights depend on the order of the batches, and on torch's random state."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(3)), []

    def forward(self, id):
        self.seen.append(id.tolist())
        inputs = torch.sin(id[:, None] * torch.arange(1, 4))
        return {"loss": (torch.dropout(inputs, 0.2, True) @ self.weight - 1).square().mean()}


class Echo(torch.nn.Module):
    """Predicts each row's id, which is also its loss."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, id, labels):
        return {"loss": (id * self.weight).mean(), "logits": id * self.weight}


def gpt2(attention="sdpa"):
    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 2, "n_head": 2}
    dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = GPT2Config(**sizes, **dropout, initializer_range=0.3, attn_implementation=attention)
    return GPT2LMHeadModel(config)


def documents(count=23):
    rng = np.random.default_rng(0)
    return [rng.integers(VOCABULARY, size=rng.integers(1, 12)) for _ in range(count)]


def ragged(rows):
    return sl.Ragged(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))


def packed(documents, length=24, **arguments):
    pack = sl.Pack("tokens", length, **arguments)
    return sl.Dataset.from_arrays({"tokens": ragged(documents)}, transform=pack)


def loss_one_by_one(model, documents):
    """The mean over all predicted tokens, with each document in a call of its own."""
    rows = [torch.tensor(document)[None] for document in documents if len(document) > 1]
    total = sum(model(row, labels=row).loss * (row.numel() - 1) for row in rows)
    return total / sum(row.numel() - 1 for row in rows)


def new_trainer(model, folder="output", settings=(), kind=Trainer, **arguments):
    defaults = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
    if "RANK" in os.environ:
        defaults["ddp_backend"] = "gloo"
    trainer = kind(model, TrainingArguments(str(folder), **defaults | dict(settings)), **arguments)
    trainer.remove_callback(PrinterCallback)
    return trainer


def loader_of(dataset, batch_size=4, **arguments):
    return sl.Loader(dataset, batch_size, **{"workers": 0} | arguments)


# Each kind's dataset, its loader's arguments, and the length of its run. On two ranks, an epoch of
# 53 rows has 7 batches, and so its last step has one batch of the usual two.
RUNS = {
    "epochs": (lambda: numbers(53), {}, {"num_train_epochs": 3}),
    "steps": (lambda: numbers(53), {}, {"max_steps": 10}),
    "endless": (lambda: numbers(53), {"repeat": True}, {"max_steps": 10}),
    "mix": (mixed, {"repeat": True}, {"max_steps": 10}),
    "filter": (filtered, {"repeat": True}, {"max_steps": 10}),
    "finite filter": (filtered, {"even": False}, {"max_steps": 18}),
}
ON_TWO_RANKS = [kind for kind in RUNS if kind != "finite filter"]
RESUMED_AT = 1, 3, 4, 6  # on two ranks: within an epoch, before its last step, at its end, later


def train(kind, folder, checkpoint=None, callbacks=None, **settings):
    dataset, arguments, length = RUNS[kind]
    loader, model = loader_of(dataset(), shuffle=20, **arguments), Recorder()
    usual = {"gradient_accumulation_steps": 2, "learning_rate": 0.1}
    saving = {"save_strategy": "no" if checkpoint else "steps", "save_steps": 1}
    settings = usual | saving | length | settings
    trainer = new_trainer(model, folder, settings, train_dataset=loader, callbacks=callbacks)
    trainer.train(checkpoint if checkpoint in (None, True) else str(checkpoint))
    return {
        "seen": model.seen,
        "weights": model.weight.tolist(),
        "step": trainer.state.global_step,
        "epoch": trainer.state.epoch,
        "delivered": loader.stats()["batches"],
    }


def labelled(count, transform=()):
    ids = np.arange(count)
    return sl.Dataset.from_arrays({"id": ids, "labels": -ids, "unused": ids}, transform=transform)


# Each case's rows, how many of the first a Filter keeps, and its loader's arguments.
EVALUATIONS = {
    "a short batch": (37, None, {}),
    "padding": (37, None, {"last": "pad"}),
    "a batch of only padding": (33, None, {"last": "pad"}),
    "padding in tensors": (37, None, {"last": "pad", "device": "cpu"}),
    "a collate that drops _valid": (
        37,
        None,
        {"last": "pad", "collate": lambda batch: {n: batch[n] for n in ("id", "labels")}},
    ),
    "uneven steps": (7, None, {"batch_size": 1}),
    "one row": (1, None, {}),
    "one padded row": (1, None, {"last": "pad"}),
    "a filter that leaves a rank nothing": (40, 13, {}),
}


def summary(prediction):
    return {
        "predicted": prediction.predictions.tolist(),
        "labels": prediction.label_ids.tolist(),
        "inputs": prediction.inputs.tolist(),
    }


def evaluate(case):
    rows, kept, arguments = EVALUATIONS[case]
    transform = sl.Filter(lambda row: row["id"] < kept) if kept else ()
    loader, model = loader_of(labelled(rows, transform), **arguments), Echo()
    model.main_input_name = "id"
    settings = {"include_for_metrics": ["inputs"]}
    trainer = new_trainer(model, settings=settings, eval_dataset=loader, compute_metrics=summary)
    return trainer.evaluate() | {"predict": trainer.predict(loader).predictions.tolist()}


def evaluate_by_batch():
    calls = []

    def collect(prediction, compute_result):
        calls.append((prediction.predictions.tolist(), compute_result))
        return {"calls": calls}

    trainer = new_trainer(Echo(), settings={"batch_eval_metrics": True}, compute_metrics=collect)
    return trainer.evaluate(loader_of(labelled(9)))["eval_calls"]


ONE_SGD_STEP = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "num_train_epochs": 1}


def language_model(count):
    """The evaluation loss, and then the weights after one step over all the documents.

    In this order, transformers.Trainer would train without DDP.
    """
    dataset, model = packed(documents(count), max_segments=2), gpt2()
    loader = loader_of(dataset, 2, last="pad", collate=causal_lm)
    settings = ONE_SGD_STEP | {"gradient_accumulation_steps": 8}
    trainer = new_trainer(model, settings=settings, train_dataset=loader, eval_dataset=loader)
    loss = trainer.evaluate()["eval_loss"]
    trainer.train()
    return {"loss": loss, "weights": model.transformer.ln_f.weight.tolist()}


def train_on(loader, **settings):
    model = Echo()
    new_trainer(model, settings=ONE_SGD_STEP | settings, train_dataset=loader).train()
    return model.weight.item()
