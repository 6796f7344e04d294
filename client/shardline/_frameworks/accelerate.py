"""Detects the uses of Hugging Face Accelerate that would lose rows, and has their errors."""

from typing import Any

from shardline_loader.errors import Refused

from .call_stack import caller

_ACCELERATE_REMEDY = (
    "Iterate over the Loader itself, with no DataLoader or accelerator.prepare() around it. In "
    "place of transformers.Trainer, use shardline.hf.Trainer."
)


def accelerate_wrapper() -> Any:
    """The Accelerate data loader that is calling this code, or None."""
    return caller("accelerate.data_loader")


def divides_batches(wrapper: Any) -> bool:
    """Whether this Accelerate data loader divides its batches among several processes."""
    return bool(getattr(getattr(wrapper, "state", wrapper), "num_processes", 1) > 1)


def sharded_twice_error(world_size: int) -> Refused:
    return Refused(
        f"Accelerate would divide this rank's batches among the {world_size} ranks again, so the "
        f"job would train on 1/{world_size} of the data. {_ACCELERATE_REMEDY}"
    )


def read_ahead_error() -> Refused:
    return Refused(
        "Accelerate takes batches from this Loader ahead of the training step, so this state "
        f"would skip them. Save it between epochs, or else: {_ACCELERATE_REMEDY}"
    )
