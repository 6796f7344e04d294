"""Integration with PyTorch, JAX, Lightning and Accelerate.

Only `to_torch` imports a framework. The rest uses those that the user has already imported. The
Trainer for Transformers is in ../hf.

- torch.py: converts batches to tensors, and refuses to run in a DataLoader's worker.
- columns.py: finds and replaces the numeric arrays in a batch.
- lightning.py: lets Lightning set the epoch, and save and restore the position.
- accelerate.py: refuses the uses of Accelerate that would lose rows.
- registration.py: registers Loader with torch, and Ragged with JAX.
- call_stack.py: detects that Lightning or Accelerate is the caller.
"""

from .accelerate import accelerate_wrapper, divides_batches, read_ahead_error, sharded_twice_error
from .columns import is_numeric, map_arrays
from .lightning import (
    BatchSampler,
    Sampler,
    lightning_is_launching,
    lightning_reads_ahead,
    own_state,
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
    "is_numeric",
    "lightning_is_launching",
    "lightning_reads_ahead",
    "map_arrays",
    "own_state",
    "read_ahead_error",
    "refuse_in_torch_worker",
    "register_types",
    "sharded_twice_error",
    "to_torch",
    "unrestored_by_lightning",
    "with_other_ranks",
]
