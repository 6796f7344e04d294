"""A dataset as workers run it: a source, and the ops that its chunks go through."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter

from shardline_loader.errors import SchemaError
from shardline_loader.manifest import Manifest

from .chunk import Chunk, Records
from .infer import infer_to_load
from .lists import Feature
from .ops.functions import Filter, FlatMap
from .ops.outputs import Outputs
from .sources.base import Source
from .stages import Parser, Stage, Transform, stages


@dataclass(frozen=True)
class Pipeline:
    """`features` is None until they are inferred, and empty where records stay as they are."""

    source: Source
    features: Mapping[str, Feature] | None
    transforms: tuple[Transform, ...]
    outputs: Outputs
    parser: Parser | None  # None where the source's columns stay as they are
    in_mix: int | None = None  # its number in a Mix
    inferred_from: str = ""

    @property
    def changes_row_count(self) -> bool:
        return any(isinstance(transform, Filter | FlatMap) for transform in self.transforms)

    def findings(self, manifest: Manifest) -> bytes:
        """What one worker infers for all, which the client passes on to `informed` unopened."""
        if self.features is not None:
            return b""
        found = infer_to_load(self.source, manifest)
        return pickle.dumps({"features": found.features, "inferred_from": found.basis})

    def informed(self, findings: bytes) -> "Pipeline":
        return replace(self, **pickle.loads(findings)) if findings else self

    @cached_property
    def _stages(self) -> list[Stage]:
        owner = "" if self.in_mix is None else f"dataset {self.in_mix}'s "
        return stages(self.features or {}, self.transforms, self.outputs, owner, self.parser)

    def process(self, chunk: Chunk) -> Chunk:
        """Bad records end up in the chunk's `records.faults`, and leave no rows."""
        records = chunk.records
        for label, op, stage in self._stages:
            if not len(chunk := chunk.without_faults()):
                break
            began = _unbooked(records)
            chunk = op._apply(chunk, stage)
            records.spend(label, _unbooked(records) - began)
        for origin, fault in records.faults.items():
            if self.inferred_from and isinstance(fault, SchemaError):
                records.faults[origin] = SchemaError(
                    f"{fault} The features were inferred from {self.inferred_from}. To change "
                    "one, print dataset.features, edit that, and pass it as features=."
                )
        return chunk.without_faults()


def _unbooked(records: Records) -> float:
    """A clock that leaves out the time that an op has booked under labels of its own."""
    return perf_counter() - sum(records.seconds.values())
