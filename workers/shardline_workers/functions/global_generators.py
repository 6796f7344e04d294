"""The global random generators that users' functions draw from, and their `rng`."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardline_loader.plan import derive


def _torch_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def globals_by_name() -> dict[str, Any]:
    """The objects behind `random.random`, `np.random.rand` and, once imported, `torch.rand`."""
    found = {
        "random:_inst": vars(random)["_inst"],
        "numpy.random.mtrand:_rand": np.random.mtrand._rand,
    }
    torch = _torch_generator()
    return found if torch is None else found | {"torch:default_generator": torch}


@contextmanager
def preserved() -> Iterator[None]:
    """Leave the global generators as they were, since they may be the trainer's."""
    torch = _torch_generator()
    states = random.getstate(), np.random.get_state(), torch and torch.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch is not None:
            torch.set_state(states[2])


def seed_globals(key: int) -> None:
    torch = _torch_generator()
    random.seed(derive(key, 1))
    np.random.seed(derive(key, 2) % 2**32)  # a longer seed takes several times as long
    if torch is not None:
        torch.manual_seed(derive(key, 3))


def function_rng(key: int, step: int) -> np.random.Generator:
    """A function's `rng`. Its seed is derived with a number past those of the global ones."""
    return np.random.Generator(np.random.PCG64(derive(key, 4 + step)))
