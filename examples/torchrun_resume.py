"""Data-parallel training in PyTorch that goes on from its checkpoint, with the very next batch."""

import os
import sys
from pathlib import Path
from typing import Any

import click

import shardline as sl
from mnist import mnist

try:
    import torch
    import torch.distributed as dist

    # DistributedDataParallel imports this. If a process group exists by then, the module keeps it
    # for good, and the group's threads can abort the process as Python shuts down.
    import torch.distributed.nn
    from torch import nn
except ImportError as error:
    sys.exit(f"This example needs PyTorch ({error}). Run: pip install torch")


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def save(path: Path, parts: dict[str, Any], step: int) -> None:
    """One rank's state restores all ranks. The rename keeps a crash from leaving half a file."""
    if dist.get_rank() == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save(states | {"step": step}, f"{path}.partial")
        os.replace(f"{path}.partial", path)


def restore(path: Path, parts: dict[str, Any]) -> int:
    saved = torch.load(path)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    return int(saved["step"])


def evaluate(model: nn.Module, dataset: sl.Dataset) -> str:
    """Padding gives all ranks full batches, and "_valid" keeps it out of the counts."""
    counts = torch.zeros(2, dtype=torch.int64)
    with sl.Loader(dataset, 500, last="pad", workers=0, collate=sl.to_torch) as loader:
        for batch in loader:
            hits = (model(batch["image"]).argmax(1) == batch["label"])[batch["_valid"]]
            counts += torch.tensor([hits.sum(), len(hits)])
    dist.all_reduce(counts)
    right, rows = counts.tolist()
    return f"test accuracy {right / rows:.2%} on {rows:,} records"


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("checkpoint", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--epochs", default=5, type=click.IntRange(1), help="In all, over every restart.")
@click.option("--batch-size", default=50, type=click.IntRange(1), help="Rows for each rank.")
@click.option("--save-every", default=200, type=click.IntRange(1), help="Steps.")
@click.option("--workers", type=click.IntRange(0), help="For each rank; by default its CPUs.")
def main(
    folder: Path,
    checkpoint: Path,
    epochs: int,
    batch_size: int,
    save_every: int,
    workers: int | None,
) -> None:
    """Train on the shards that mnist_to_shards.py wrote to FOLDER, saving to CHECKPOINT.

    Start it with torchrun. Kill it whenever you like, and start it again, with as many
    processes or with another number.
    """
    if not dist.is_torchelastic_launched():
        raise click.UsageError(f"start it as: torchrun --nproc-per-node 2 {sys.argv[0]} ...")
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 500), nn.ReLU(), nn.Linear(500, 10))
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=0.0001)

    # The loader learns its rank from torch, and gives every rank the same number of steps.
    with sl.Loader(
        mnist(folder, "train"), batch_size, shuffle=10_000, workers=workers, collate=sl.to_torch
    ) as loader:
        parts = {"model": model, "optimizer": optimizer, "loader": loader}
        step = restore(checkpoint, parts) if checkpoint.exists() else 0
        say(f"starting after step {step:,}")

        while loader.epoch < epochs:
            for batch in loader:  # after a restore, what is left of the epoch
                optimizer.zero_grad()
                nn.functional.cross_entropy(parallel(batch["image"]), batch["label"]).backward()
                optimizer.step()
                step += 1
                if step % save_every == 0:
                    save(checkpoint, parts, step)
            say(f"epoch {loader.epoch} ended at step {step:,}")
        save(checkpoint, parts, step)

    with torch.no_grad():
        say(evaluate(model, mnist(folder, "test")))
    del parallel  # it holds the process group, whose threads must end before Python does
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
