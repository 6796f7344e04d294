"""Seeds the random generators that users' functions hold, as albumentations' transforms do.

A generator is *carried* if a function refers to it through a closure, global or attribute. Each
worker unpickles its own copy, so without seeding all the workers would make the same draws.
"""

import hashlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardline_loader.plan import derive

from . import global_rngs
from .references import search

# A function may create its generator on first use. For this many rows, the caller checks for that
# after a chunk, and runs the chunk again with the new generator seeded.
_WATCHED_ROWS = 1024
_OBJECTS_PER_CHUNK = 50  # the search budget: a larger object graph is searched less often


class CarriedGenerators:
    """Finds and seeds the generators of the functions in one stage (step) of the pipeline.

    `earlier` holds the CarriedGenerators of the stages before it.
    """

    def __init__(self, functions: Sequence[object], earlier: Sequence["CarriedGenerators"]) -> None:
        self._functions, self._earlier = list(functions), list(earlier)
        self._found: dict[str, Any] = {}  # by path
        self._rows = self._chunks_until_search = 0
        self._epoch: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy searches again, since the generators of an imported module are not copied."""
        return CarriedGenerators, (self._functions, self._earlier)

    def start(self, rows: int, epoch: object) -> bool:
        """Search for generators if it is due, as it is when `epoch` changes.

        Call this before each task's `rows`. Returns whether to call `found_more` afterwards.
        """
        early, self._rows = self._rows < _WATCHED_ROWS, self._rows + rows
        last, self._epoch = self._epoch, epoch
        if self._chunks_until_search and self._epoch == last:
            self._chunks_until_search -= 1
            return False
        self.found_more()
        return early

    def found_more(self) -> bool:
        """Search again, and return whether a function has created and kept a new generator."""
        kinds = [random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator]
        if torch_kind := getattr(sys.modules.get("torch"), "Generator", None):
            kinds.append(torch_kind)
        known, (found, size) = self._found, search(self._functions, tuple(kinds))
        self._chunks_until_search = size // _OBJECTS_PER_CHUNK
        self._found, seen = {}, set(map(id, global_rngs.globals_by_name().values()))
        for path, each in found.items():
            each = each.bit_generator if isinstance(each, np.random.Generator) else each
            if id(each) not in seen and not isinstance(each, random.SystemRandom):
                seen.add(id(each))
                self._found[path] = each
        return not self._found.keys() <= known.keys()

    def states(self) -> tuple[Any, ...]:
        """The states of these generators and the global ones, in a form that compares with ==."""
        return global_rngs.states(), [pickle.dumps(_state(each)) for each in self._found.values()]

    @contextmanager
    def seeding(self) -> Iterator[Callable[..., None]]:
        """Yield a function that seeds the generators from integers. Restore them on exit."""
        found = list(self._found.values())
        states, streams = list(map(_state, found)), list(zip(found, self._streams(), strict=True))

        def seed(*parts: int) -> None:
            for generator, stream in streams:
                _seed(generator, derive(stream, *parts))

        try:
            yield seed
        finally:
            for generator, state in zip(found, states, strict=True):
                _restore(generator, state)

    def _streams(self) -> list[int]:
        """A stream number for each generator, hashed from its stage and its path in the function.

        Generators in the same state share the first one's number, since the user seeded them alike
        to get the same draws, as for an image and its mask. A generator that several stages use
        gets a different stream in each.
        """
        if not self._found:
            return []
        first: dict[bytes, str] = {}
        for number, stage in enumerate([*self._earlier, self]):
            names = [
                first.setdefault(pickle.dumps(_state(generator)), f"{number}{path}")
                for path, generator in stage._found.items()
            ]
        used = [id(generator) for stage in self._earlier for generator in stage._found.values()]
        return [
            int.from_bytes(
                hashlib.sha256(ascii((name, used.count(id(each)))).encode()).digest()[:8]
            )
            for name, each in zip(names, self._found.values(), strict=True)
        ]


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.get_state().numpy().tobytes()


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = state
    else:
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):
        if isinstance(bits := generator._bit_generator, np.random.MT19937):
            generator.seed(seed % 2**32)  # any other way takes several times as long
        else:
            _restore(generator, type(bits)(seed).state)
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    else:
        generator.manual_seed(seed)
