"""Two ranks under torchrun: the runs that test_hf_trainer.py checks.

It is beside `scripts`, so that it imports from there as the tests do.
"""

from pathlib import Path

import torch
from scripts.hf_training import (
    EVALUATIONS,
    ON_TWO_RANKS,
    RESUMED_AT,
    evaluate,
    evaluate_by_batch,
    labelled,
    language_model,
    loader_of,
    train,
    train_on,
)
from scripts.scenarios import outcome, report


def main():
    results = {}
    for kind in ON_TWO_RANKS:
        results[kind] = train(kind, kind)
        torch.distributed.barrier()
        for step in RESUMED_AT:
            results[f"{kind} from {step}"] = train(kind, "output", Path(kind, f"checkpoint-{step}"))
    for kind in ("epochs", "endless", "filter"):
        results[f"{kind} from one rank"] = outcome(
            train, kind, "output", f"one/{kind}/checkpoint-3"
        )
    results |= {case: evaluate(case) for case in EVALUATIONS}
    results["by batch"] = evaluate_by_batch()
    results |= {f"{count} documents": language_model(count) for count in (17, 23)}
    results["padded step"] = train_on(loader_of(labelled(1, plus_one), last="pad"))
    results["finite filter"] = outcome(train, "finite filter", "output")
    results["uneven"] = outcome(train_on, loader_of(labelled(9), even=False))
    results["undivided"] = outcome(train_on, loader_of(labelled(8), rank=0, world_size=1))
    report(torch.distributed.get_rank(), results)
    torch.distributed.destroy_process_group()


def plus_one(row):
    return row | {"id": row["id"] + 1}


if __name__ == "__main__":
    main()
