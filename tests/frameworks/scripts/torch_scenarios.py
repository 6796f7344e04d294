"""Two ranks under torchrun: distributed checkpoints, and ranks that disagree."""

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from scenarios import KINDS, new_loader, numbers, outcome, report, steps


def resume(kind):
    first, second = KINDS[kind](), KINDS[kind]()
    steps(loop := iter(first), 3)
    dcp.save({"loader": first}, checkpoint_id=kind)
    dcp.load({"loader": second}, checkpoint_id=kind)
    return steps(loop, 4), steps(second, 4)


def in_turn(rank, loader):
    """Rank 0 reads before rank 1 has begun, so it can't have waited for it."""
    for turn in range(2):
        if turn == rank:
            result = outcome(steps, loader)
        dist.barrier()
    return result


def main():
    switching = iter(new_loader(repeat=True))
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    results = {kind: outcome(resume, kind) for kind in KINDS}
    if rank == 0:
        steps(new_loader(numbers(5), seed=99))  # a loader that rank 1 knows nothing of
    loaders = {
        "alike": new_loader(),
        "seeds": new_loader(seed=42 + rank),
        "files": new_loader(numbers(96 + rank)),
        "buffers": new_loader(shuffle=20 + rank),
        "seeds without shuffle": new_loader(seed=rank, shuffle=False),
        "files of its own": new_loader(numbers(8, first=8 * rank), rank=0, world_size=1),
    }
    results |= {name: in_turn(rank, loader) for name, loader in loaders.items()}
    given = [{"rank": 0, "world_size": 1}] * (rank == 0) + [{}, {}]
    made = [new_loader(numbers(8 * (len(given) - n)), **one) for n, one in enumerate(given)]
    results["after one of rank 0's"] = [in_turn(rank, loader) for loader in made[-2:]][-1]
    results["short loops"] = [outcome(steps, loaders["alike"], 2) for _ in range(2)]
    results["made before torch"] = steps(switching, 12)
    report(rank, results)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
