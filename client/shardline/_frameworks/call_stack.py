"""Recognises the training tools that iterate over a loader on the user's behalf.

Lightning and Accelerate read ahead of the training step, divide the batches among ranks again, or
save only rank 0's state. Neither tells the loader, so these functions search the call stack.
"""

import sys
from types import FrameType
from typing import Any

from shardline_loader.errors import Refused

_ACCELERATE_REMEDY = (
    "Iterate over the Loader itself, with no DataLoader or accelerator.prepare() around it. For "
    "transformers.Trainer, make a subclass whose get_train_dataloader() returns the Loader."
)


def _caller(module: str) -> Any:
    """The innermost object whose method, in a module whose name ends like this, is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).endswith(module) and "self" in frame.f_locals:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def accelerate_wrapper() -> Any:
    """The data loader of Accelerate's that is calling, or None."""
    return _caller("accelerate.data_loader")


def divides_batches(wrapper: Any) -> bool:
    """Whether this data loader of Accelerate's serves several processes."""
    return bool(getattr(getattr(wrapper, "state", wrapper), "num_processes", 1) > 1)


def sharded_twice(world_size: int) -> Refused:
    return Refused(
        f"Accelerate would divide this rank's batches among the {world_size} ranks again, so the "
        f"job would train on 1/{world_size} of the data. {_ACCELERATE_REMEDY}"
    )


def read_ahead_by_accelerate() -> Refused:
    return Refused(
        "Accelerate takes batches from this Loader ahead of the training step, so this state "
        f"would skip them. Save it between epochs, or else: {_ACCELERATE_REMEDY}"
    )


def lightning_reads_ahead() -> bool:
    """Whether the caller is Lightning, which keeps one batch in hand where it has no len()."""
    fetcher = _caller("loops.fetchers")
    return bool(getattr(fetcher, "prefetch_batches", 0)) and fetcher.length is None


def unrestored_by_lightning(loader: object) -> tuple[int, dict[str, Any]] | None:
    """Lightning's epoch and this loader's state, once, if the checkpoint ended an epoch.

    Lightning leaves such a state unused, as if each loader could start anew with each epoch.
    """
    fit = _caller("loops.fit_loop")
    states = getattr(fit, "_combined_loader_states_to_load", None)
    if not states or fit._combined_loader is None:
        return None
    stateful = [one for one in fit._combined_loader.flattened if hasattr(one, "load_state_dict")]
    for number, (one, state) in enumerate(zip(stateful, states, strict=False)):
        if one is loader and state is not None:
            states[number] = None
            return fit.epoch_progress.current.processed, state
    return None


def with_other_ranks(state: dict[str, Any]) -> dict[str, Any]:
    """Lightning asks every rank for its state, and saves only rank 0's. So each gives them all."""
    torch = sys.modules.get("torch.distributed")
    if not torch or _caller("utilities.combined_loader") is None or not torch.is_initialized():
        return state
    states: list[Any] = [None] * torch.get_world_size()
    torch.all_gather_object(states, state)
    return state if states.count(state) == len(states) else {"by_process": states}


def own_part(state: Any) -> Any:
    """This process's state, of those that `with_other_ranks` gathered."""
    states = state.get("by_process") if isinstance(state, dict) else None
    if not (states and isinstance(states, list)):
        return state
    torch = sys.modules.get("torch.distributed")
    return states[torch.get_rank() % len(states) if torch and torch.is_initialized() else 0]
