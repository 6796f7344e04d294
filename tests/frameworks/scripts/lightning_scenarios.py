"""A two-process Lightning job that checkpoints loaders without len(), and resumes them."""

from pathlib import Path

from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_job import Recorder, trainer
from scenarios import KINDS, new_loader, outcome, report

import shardline as sl

DDP = {"devices": 2, "strategy": "ddp"}


def trained(loader, checkpoint=None, **arguments):
    trainer(**DDP, **arguments).fit(model := Recorder(), loader, ckpt_path=checkpoint)
    return [number for epoch in model.trained.values() for number in epoch]


def resume(kind):
    saving = ModelCheckpoint(kind, "{step}", every_n_train_steps=3, save_top_k=-1)
    whole = trained(
        KINDS[kind](collate=sl.to_torch), max_steps=6, callbacks=saving, enable_checkpointing=True
    )
    return whole, trained(KINDS[kind](collate=sl.to_torch), Path(kind, "step=3.ckpt"), max_steps=6)


def main():
    measured = new_loader(collate=sl.to_torch)
    results = {"len": len(measured), "measured": trained(measured, max_epochs=1)}
    results |= {kind: outcome(resume, kind) for kind in ("mix", "filter")}
    short = KINDS["uneven filter"](collate=sl.to_torch)
    results["short epochs"] = outcome(lambda: trained(short, limit_train_batches=2))
    report(measured.rank, results)


if __name__ == "__main__":
    main()
