"""A dataset as workers run it: a source, and the ops that its chunks go through."""

import logging
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import perf_counter

from shardline_loader.errors import SchemaError
from shardline_loader.shards import Manifest
from shardline_loader.tasks import Settings

from ..chunk import Chunk, Records, TooLarge
from ..features import FeatureSpec, Parse
from ..functions import Filter, FlatMap, Outputs
from ..inference import check_spelling, infer_to_load
from ..sources import Examples, Source
from .compile import Parser, Stage, Transform, stages

_log = logging.getLogger("shardline")


@dataclass(frozen=True)
class Pipeline:
    """`features` is None until they are inferred, and empty where records stay as they are."""

    source: Source
    features: Mapping[str, FeatureSpec] | None
    transforms: tuple[Transform, ...]
    outputs: Outputs
    parser: Parser | None  # None where the source's columns stay as they are
    in_mix: int | None = None  # its number in a Mix
    inferred_from: str = ""
    warnings: tuple[str, ...] = ()  # from inference

    @property
    def changes_row_count(self) -> bool:
        return any(isinstance(transform, Filter | FlatMap) for transform in self.transforms)

    def manifest(self, settings: Settings | None = None) -> Manifest:
        """The source's shards. Raises if their records show that a given key is misspelt."""
        manifest = self.source.manifest()
        if isinstance(self.source, Examples) and self.features and not self.inferred_from:
            check_spelling(self.features, manifest, settings or Settings())
        return manifest

    def inferred(self, manifest: Manifest, log: bool = True) -> bytes:
        """What one worker infers for all, which the client passes on to `informed` unopened.

        A loader's workers don't `log` the warnings, but send them to the trainer with the chunks.
        """
        if self.features is not None:
            return b""
        found = infer_to_load(self.source, manifest)
        for warning in found.warnings if log else ():
            _log.warning("%s", warning)
        changes = {
            "features": found.features,
            "parser": partial(Parse, inferred=True, sampled=found.sampled),
            "inferred_from": found.basis,
            "warnings": tuple(found.warnings),
        }
        return pickle.dumps(changes)

    def with_inferred(self, inferred: bytes) -> "Pipeline":
        return replace(self, **pickle.loads(inferred)) if inferred else self

    @cached_property
    def _stages(self) -> list[Stage]:
        owner = "" if self.in_mix is None else f"dataset {self.in_mix}'s "
        return stages(self.features or {}, self.transforms, self.outputs, owner, self.parser)

    def process(self, chunk: Chunk) -> Chunk:
        """Bad records end up in the chunk's `records.faults`, and leave no rows.

        Several ranges that are too large together raise TooLarge. In a single one, all are bad.
        """
        records = chunk.records
        for label, op, stage in self._stages:
            if not len(chunk := chunk.without_faults()):
                break
            began = _unattributed_time(records)
            try:
                chunk = op._apply(chunk, stage)
            except TooLarge as error:
                if len(records.ranges) > 1:
                    raise
                for origin in range(len(records)):
                    records.fail(origin, SchemaError, str(error))
            records.add_time(label, _unattributed_time(records) - began)
        for origin, fault in records.faults.items():
            if self.inferred_from and isinstance(fault, SchemaError):
                records.faults[origin] = SchemaError(
                    f"{fault} The features were inferred from {self.inferred_from}. To change "
                    "one, print dataset.features, edit that, and pass it as features=."
                )
        return chunk.without_faults()


def _unattributed_time(records: Records) -> float:
    """A clock that leaves out the time that an op has booked under labels of its own."""
    return perf_counter() - sum(records.seconds.values())
