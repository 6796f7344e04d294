"""A dataset as workers run it: a source, and the ops that its chunks go through."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from time import perf_counter

from shardline_loader.manifest import Manifest

from .chunk import Chunk
from .example import Feature, Parse
from .infer import infer
from .ops.base import Op
from .ops.functions import Batched, ColumnFunction, Filter, FlatMap, RowFunction, RowFunctions
from .ops.stacking import Declare, Outputs
from .sources.base import Source


@dataclass(frozen=True)
class Pipeline:
    """`features` is None until they are inferred, and empty where records stay as they are."""

    source: Source
    features: Mapping[str, Feature] | None
    transforms: tuple[Op | RowFunction | Batched, ...]
    outputs: Outputs

    @property
    def changes_row_count(self) -> bool:
        return any(isinstance(transform, Filter | FlatMap) for transform in self.transforms)

    def findings(self, manifest: Manifest) -> bytes:
        """What one worker works out for all."""
        return pickle.dumps(infer(manifest)) if self.features is None else b""

    def informed(self, findings: bytes) -> "Pipeline":
        return replace(self, features=pickle.loads(findings)) if findings else self

    @cached_property
    def _ops(self) -> list[Op]:
        ops: list[Op] = [Parse(self.features)] if self.features else []
        for by_rows, group in groupby(self.transforms, lambda t: isinstance(t, RowFunction)):
            transforms = tuple(group)
            if by_rows:
                functions = tuple(t for t in transforms if isinstance(t, RowFunction))
                ops.append(RowFunctions(functions, self.outputs))
            for transform in transforms:
                if isinstance(transform, Batched):
                    ops.append(ColumnFunction(transform, self.outputs))
                elif isinstance(transform, Op):
                    ops.append(transform)
        return [*ops, Declare(self.outputs)] if self.outputs else ops

    def process(self, chunk: Chunk) -> Chunk:
        """Bad records end up in the chunk's `records.faults`, and leave no rows."""
        seconds = chunk.records.seconds
        for stage, op in enumerate(self._ops):
            if not len(chunk := chunk.without_faults()):
                break
            # An op may book parts of its time itself.
            began = perf_counter() - sum(seconds.values())
            chunk = op.apply(chunk, stage)
            chunk.records.spend(op.label, perf_counter() - sum(seconds.values()) - began)
        return chunk.without_faults()
