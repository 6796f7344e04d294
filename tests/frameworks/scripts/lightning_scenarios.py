"""A two-process Lightning job that checkpoints loaders without len(), and resumes them."""

from pathlib import Path

import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_job import Recorder, leave_process_group, trainer
from scenarios import KINDS, new_loader, numbers, outcome, report

import shardline as sl

DDP = {"devices": 2, "strategy": "ddp"}


def trained(loader, checkpoint=None, **arguments):
    trainer(**DDP, **arguments).fit(model := Recorder(), loader, ckpt_path=checkpoint)
    return [number for epoch in model.trained.values() for number in epoch]


def own_files(**arguments):
    first = 1000 * torch.distributed.get_rank()
    return new_loader(numbers(first=first), rank=0, world_size=1, **arguments)


def resume(kind):
    make = (KINDS | {"own files": own_files})[kind]
    saving = ModelCheckpoint(kind, "{step}", every_n_train_steps=3, save_top_k=-1)
    whole = trained(
        make(collate=sl.to_torch), max_steps=6, callbacks=saving, enable_checkpointing=True
    )
    return whole, trained(make(collate=sl.to_torch), Path(kind, "step=3.ckpt"), max_steps=6)


def main():
    measured = new_loader(collate=sl.to_torch)
    results = {"len": len(measured), "measured": trained(measured, max_epochs=1)}
    results |= {kind: outcome(resume, kind) for kind in ("mix", "filter", "own files")}
    short = KINDS["uneven filter"](collate=sl.to_torch)
    results["short epochs"] = outcome(lambda: trained(short, limit_train_batches=2))
    report(measured.rank, results)


if __name__ == "__main__":
    main()
    leave_process_group()
