"""The soak's trainer. It runs until it is killed, and the next one resumes from its saved state.

It appends a line "STEP FINGERPRINT" to `BATCHES` for each batch, so the steps between a saved state
and a kill are there twice.
"""

import json
import os
import sys
from pathlib import Path

import shardline as sl
from benchmarks.soak import pipelines
from shardline_loader.process import Parent

BATCHES = "batches.log"
DEADLINE_S = 120
_LOCAL_WORKERS = 3  # with more than two, workers also assemble the batches
_SAVE_STEPS = 7


def main(root: str, pipeline: str, seed: str, address: str, parent: str) -> None:
    """An empty `address` means a local service."""
    if not Parent(int(parent)).die_with_parent().alive():
        return
    folder = Path(root)
    checkpoint, draft, step = folder / "state.json", folder / "state.draft", 0
    options = sl.Options(
        timeout=DEADLINE_S, connect_timeout=DEADLINE_S, index_cache=folder / "cache", progress=False
    )
    where = {"address": address, "workers": None if address else _LOCAL_WORKERS, "options": options}
    with (
        pipelines.open_loader(folder, pipeline, int(seed), pipelines.ROW_S, **where) as loader,
        open(folder / BATCHES, "ab", buffering=0) as log,
    ):
        state = None
        if checkpoint.exists():
            step, state = json.loads(checkpoint.read_text())
        while True:
            try:
                if state:
                    loader.load_state_dict(state)
                    state = None
                for fingerprint in pipelines.fingerprints(loader):
                    log.write(f"{step} {fingerprint}\n".encode())
                    if (step := step + 1) % _SAVE_STEPS == 0:
                        draft.write_text(json.dumps([step, loader.state_dict()]))
                        os.replace(draft, checkpoint)
            except sl.ServiceError as error:
                # The one fault that a loader passes on. It then starts another supervisor.
                if address or "supervisor has ended" not in str(error):
                    raise
                state = state or loader.state_dict()


if __name__ == "__main__":
    main(*sys.argv[1:])
