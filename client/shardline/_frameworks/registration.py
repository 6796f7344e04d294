"""Registers Loader with torch and Ragged with JAX."""

import sys
from contextlib import suppress

from shardline_loader.data import Ragged


def register_types(loader_class: type) -> None:
    """Register Loader as an IterableDataset and Ragged as a pytree, if torch or JAX is imported."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(loader_class)
    if jax := sys.modules.get("jax"):
        with suppress(ValueError):  # already done
            jax.tree_util.register_pytree_node(
                Ragged, lambda rows: ((rows.values, rows.offsets), None), lambda _, p: Ragged(*p)
            )
