"""Calls a loader's `batch_transform` on whole batches, and checks its results."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from shardline_loader.data import Allocate, Array, Batches, Ragged
from shardline_loader.errors import TransformError, printable

from . import global_rngs
from .carried_rngs import CarriedGenerators
from .stacking import checked_array, checked_ragged
from .wrappers import Function, as_dict, describe_failure

Batch: TypeAlias = dict[str, Any]
_Results: TypeAlias = tuple[list[Batches], TransformError | None]


class BatchTransform(Function):
    """A function from batch to batch. Every generator that it uses is seeded for each batch."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._carried = CarriedGenerators([function], [])

    def __repr__(self) -> str:
        return printable(f"batch_transform {self._name}")

    def apply(
        self, gather: Callable[[], list[Batch]], keys: Sequence[int], empty: Allocate
    ) -> _Results:
        """Transform the batches that `gather` makes, each with its key as the seed.

        Returns the results up to the first error, and that error.
        """
        # With workers=0 the trainer may replace a generator at any time, so always search.
        watched = self._carried.start(len(keys), keys)
        results = self._seeded(gather(), keys, empty)
        # If the function has just created a generator, run it again with that one seeded too.
        if watched and self._carried.found_more():
            return self._seeded(gather(), keys, empty)
        return results

    def _seeded(self, batches: list[Batch], keys: Sequence[int], empty: Allocate) -> _Results:
        results: list[Batches] = []
        with global_rngs.preserved(), self._carried.seeding() as seed_carried:
            for batch, key in zip(batches, keys, strict=True):
                global_rngs.seed_globals(key)
                seed_carried(key)
                try:
                    # Copied at once, since the function may reuse the arrays that it returns.
                    results.append(Batches.of(self._call(batch, key), empty))
                except TransformError as error:
                    return results, error
        return results, None

    def _call(self, batch: Batch, key: int) -> dict[str, Array | Ragged]:
        try:
            result = as_dict(self._bound(key)(batch))
        except Exception as error:
            raise TransformError(describe_failure(repr(self), error, "", "Correct it")) from None
        if not result or not all(isinstance(name, str) for name in result):
            raise TransformError(f"{self!r} gives the keys {list(result)}. Return named columns.")
        return {name: self._checked(name, value) for name, value in result.items()}

    def _checked(self, name: str, value: Any) -> Array | Ragged:
        def error(problem: str) -> TransformError:
            return TransformError(f"{self!r} gives column {name!r} {problem}.")

        if isinstance(value, Ragged):
            return checked_ragged(value, error)
        return checked_array(value, error)
