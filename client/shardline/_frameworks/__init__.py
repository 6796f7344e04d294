"""Support for PyTorch, JAX, Lightning and Accelerate. None is imported unless the user has."""

from .accelerate import accelerate_wrapper, divides_batches, read_ahead_by_accelerate, sharded_twice
from .lightning import (
    BatchSampler,
    Sampler,
    lightning_is_launching,
    lightning_reads_ahead,
    own_part,
    unrestored_by_lightning,
    with_other_ranks,
)
from .registration import register_types
from .torch import refuse_in_torch_worker, to_torch

__all__ = [
    "BatchSampler",
    "Sampler",
    "accelerate_wrapper",
    "divides_batches",
    "lightning_is_launching",
    "lightning_reads_ahead",
    "own_part",
    "read_ahead_by_accelerate",
    "refuse_in_torch_worker",
    "register_types",
    "sharded_twice",
    "to_torch",
    "unrestored_by_lightning",
    "with_other_ranks",
]
