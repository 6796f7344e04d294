"""Lets Lightning set the epoch, and save and restore the exact position."""

import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .call_stack import caller


class Sampler(NamedTuple):
    set_epoch: Callable[[int], None]


class BatchSampler(NamedTuple):
    """Provides `loader.batch_sampler.sampler.set_epoch`, which Lightning calls for each epoch.

    That call is the only way to learn of a new epoch after `limit_train_batches` cut one short.
    """

    batch_size: int
    sampler: Sampler | None


def lightning_is_launching() -> bool:
    """Whether Lightning started this process, which learns its rank only when the fit begins."""
    if "NODE_RANK" not in os.environ or not sys.modules.keys() & {"lightning", "lightning_fabric"}:
        return False
    # Kubeflow sets RANK for a whole pod, and Lightning's processes there inherit it.
    rank, local_rank = os.environ.get("RANK", ""), os.environ.get("LOCAL_RANK", "")
    return not rank or (rank.isdecimal() and local_rank.isdecimal() and int(local_rank) > int(rank))


def lightning_reads_ahead() -> bool:
    """Whether the caller is Lightning fetching one batch ahead, as it does without a len()."""
    fetcher = caller("loops.fetchers")
    return bool(getattr(fetcher, "prefetch_batches", 0)) and fetcher.length is None


def unrestored_by_lightning(loader: object) -> tuple[int, dict[str, Any]] | None:
    """Return the epoch and the saved state that Lightning did not restore, once, or None.

    Lightning skips restoring a checkpoint that was taken at the end of an epoch, because it assumes
    that a loader starts afresh with each epoch.
    """
    fit = caller("loops.fit_loop")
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
    """Under Lightning, gather all ranks' states into one, since it saves only rank 0's."""
    torch = sys.modules.get("torch.distributed")
    if not torch or caller("utilities.combined_loader") is None or not torch.is_initialized():
        return state
    states: list[Any] = [None] * torch.get_world_size()
    torch.all_gather_object(states, state)
    return state if states.count(state) == len(states) else {"by_process": states}


def own_state(state: Any) -> Any:
    """Pick this process's state from what `with_other_ranks` returned."""
    states = state.get("by_process") if isinstance(state, dict) else None
    if not (states and isinstance(states, list)):
        return state
    torch = sys.modules.get("torch.distributed")
    return states[torch.get_rank() % len(states) if torch and torch.is_initialized() else 0]
