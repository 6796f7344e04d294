"""Data-parallel training that resumes from rank 0's checkpoint in the working folder, if any.

Arguments: the shards, and optionally the step at which rank 1 is killed.
"""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported after init_process_group, it would keep the group for good

import shardline as sl

EPOCHS, STEPS_PER_CHECKPOINT = 3, 4
CHECKPOINT = Path("checkpoint.pt")


def jitter(row, rng):
    return row | {"x": row["x"] + rng.normal(0, 0.1, 3).astype("float32")}


def train(loader, fatal_step):
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    step = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    first_step = step
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            (model(batch["x"])[:, 0] - batch["y"]).square().mean().backward()
            optimizer.step()
            step += 1
            if loader.rank == 0 and step % STEPS_PER_CHECKPOINT == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save(states | {"step": step}, CHECKPOINT)
            if loader.rank == 1 and step == fatal_step:
                os.kill(os.getpid(), signal.SIGKILL)
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    return {"weights": weights, "steps": (first_step, step)}


def validate(loader):
    """How often all ranks saw each id. A rank with a step too many would wait here for ever."""
    counts = torch.zeros(1000, dtype=torch.int64)
    for batch in loader:
        seen = torch.bincount(batch["id"][batch["_valid"]], minlength=len(counts))
        dist.all_reduce(seen)
        counts += seen
    return counts.tolist()


def main(shards, fatal_step=0):
    dist.init_process_group("gloo")
    dataset = sl.Dataset(shards, transform=jitter)
    with sl.Loader(dataset, 8, shuffle=40, seed=3, collate=sl.to_torch) as loader:
        result = train(loader, int(fatal_step))
    with sl.Loader(shards, 16, last="pad", workers=0, collate=sl.to_torch) as loader:
        result["counts"] = validate(loader)
    torch.save(result, f"result-{dist.get_rank()}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
