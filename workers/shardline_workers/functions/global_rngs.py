"""Seeds the global generators of `random`, NumPy and torch, and creates a function's `rng`."""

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


def states() -> tuple[Any, ...]:
    """The global generators' states, in a form that compares with ==."""
    torch, (_, key, *rest) = _torch_generator(), np.random.get_state()
    own = torch and torch.get_state().numpy().tobytes()
    return random.getstate(), np.asarray(key).tobytes(), rest, own


@contextmanager
def preserved() -> Iterator[None]:
    """Restore the global generators on exit, since with workers=0 they are the trainer's."""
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
    """Seed each global generator with its own seed, derived from `key`."""
    torch = _torch_generator()
    random.seed(derive(key, 1))
    np.random.seed(derive(key, 2) % 2**32)  # a longer seed takes several times as long
    if torch is not None:
        torch.manual_seed(derive(key, 3))


def function_rng(key: int, step: int) -> np.random.Generator:
    """The `rng` argument for the function at position `step`, apart from the global seeds."""
    return np.random.Generator(np.random.PCG64(derive(key, 4 + step)))
