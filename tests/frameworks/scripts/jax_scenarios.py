"""One of two JAX processes: Orbax checkpoints, and ranks that disagree. Arguments: port, number."""

import sys
from pathlib import Path

import jax
import orbax.checkpoint as ocp
from jax._src.distributed import global_state
from scenarios import KINDS, new_loader, outcome, report, steps


def as_one_tree(path, first, second):
    checkpointer = ocp.PyTreeCheckpointer()
    checkpointer.save(path, {"loader": first.state_dict()})
    wanted = ocp.args.PyTreeRestore({"loader": second.state_dict()}, partial_restore=True)
    second.load_state_dict(checkpointer.restore(path, wanted)["loader"])


def with_a_file_for_each_rank(path, first, second):
    every_host = ocp.options.MultiprocessingOptions(primary_host=None)
    handler = ocp.JsonCheckpointHandler(f"{first.rank}.json", multiprocessing_options=every_host)
    checkpointer = ocp.Checkpointer(handler)
    checkpointer.save(path, ocp.args.JsonSave(first.state_dict()))
    second.load_state_dict(checkpointer.restore(path))


def resume(kind, save_and_restore):
    first, second = KINDS[kind](), KINDS[kind]()
    steps(loop := iter(first), 3)
    save_and_restore(Path(f"{kind} {save_and_restore.__name__}").absolute(), first, second)
    return steps(loop, 4), steps(second, 4)


def main(port, rank):
    early = iter(new_loader(repeat=True))
    results = {"before JAX": steps(early, 1)}
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    results["after JAX"] = steps(early, 11)
    results |= {kind: outcome(resume, kind, as_one_tree) for kind in KINDS}
    results["filter, apart"] = outcome(resume, "filter", with_a_file_for_each_rank)
    disagreeing = new_loader(seed=rank)
    for turn in range(2):
        if turn == rank:
            results["seeds"] = outcome(steps, disagreeing)
        global_state.client.wait_at_barrier(f"turn {turn}", 60_000)
    del jax.distributed.is_initialized
    results["older JAX"] = steps(new_loader())
    report(rank, results)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
