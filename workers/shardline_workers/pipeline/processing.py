"""Pipeline: a dataset as workers run it, with a source and the stages that process its rows."""

import logging
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import perf_counter

from shardline_loader.errors import SchemaError
from shardline_loader.shards import Manifest
from shardline_loader.tasks import Settings

from ..chunk import Chunk, Op, Records, TooLarge
from ..features import FeatureSpec, Parse
from ..functions import BatchTransform, Filter, FlatMap, Outputs
from ..inference import check_spelling, infer_to_load
from ..sources import Examples, Source
from .compile import Parser, Stage, Transform, late_starts, stages

_log = logging.getLogger("shardline")


@dataclass(frozen=True)
class Pipeline:
    """A source, features and transforms. It is pickled and sent to the workers.

    `features` is None until they are inferred, and empty if records are left unparsed.
    """

    source: Source
    features: Mapping[str, FeatureSpec] | None
    transforms: tuple[Transform, ...]
    outputs: Outputs
    parser: Parser | None  # None where the source's columns stay as they are
    in_mix: int | None = None  # the dataset's index in a Mix
    inferred_from: str = ""  # what the features were inferred from, in words; empty if given
    warnings: tuple[str, ...] = ()  # from inference
    batch_transform: BatchTransform | None = None  # the loader's, which its first dataset carries
    encoder: Op | None = None  # sl.save's last stage, which may give several rows for one

    @property
    def changes_row_count(self) -> bool:
        """Whether a transform may drop or add rows."""
        filters = any(isinstance(transform, Filter | FlatMap) for transform in self.transforms)
        return filters or self.encoder is not None

    def manifest(self, settings: Settings | None = None) -> Manifest:
        """List the source's shards. Raises if their records show that a given key is misspelt."""
        manifest = self.source.manifest()
        if isinstance(self.source, Examples) and self.features and not self.inferred_from:
            check_spelling(self.features, manifest, settings or Settings())
        return manifest

    def inferred(self, manifest: Manifest, log: bool = True) -> bytes:
        """Infer the features, and return them pickled for `with_inferred`. Empty if they are known.

        One worker infers for all, and the client forwards the bytes without unpickling them. A
        loader's workers don't `log` the warnings, but send them to the trainer with their rows.
        """
        if self.features is not None:
            return b""
        found = infer_to_load(self.source, manifest)
        for warning in found.warnings if log else ():
            _log.warning("%s", warning)
        changes = {
            "features": found.features,
            "parser": partial(Parse, inferred=True, sampled=found.sampled),
            "inferred_from": found.inferred_from,
            "warnings": tuple(found.warnings),
        }
        return pickle.dumps(changes)

    def with_inferred(self, inferred: bytes) -> "Pipeline":
        """A copy with the features that `inferred` returned."""
        return replace(self, **pickle.loads(inferred)) if inferred else self

    @cached_property
    def _stages(self) -> list[Stage]:
        owner = "" if self.in_mix is None else f"dataset {self.in_mix}'s "
        own = stages(self.features or {}, self.transforms, self.outputs, owner, self.parser)
        return own if self.encoder is None else [*own, Stage("encode", self.encoder, 0)]

    def late_starts(self) -> list[int | None]:
        """The stages that could be the first after the shuffle. The features must be known."""
        return [None] if self.encoder else late_starts(self.features or {}, self._stages)

    def process(self, chunk: Chunk, start: int = 0, stop: int | None = None) -> Chunk:
        """Run these stages. Bad records lose their rows, and their errors go to `records.faults`.

        If the memory limit is exceeded, a chunk of several ranges of records raises TooLarge, so
        that the caller can retry with fewer. In a chunk of one range, all records are marked as
        bad.
        """
        records = chunk.records
        for label, op, stage in self._stages[start:stop]:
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
    """A clock that excludes time already added to a stage, so that none is counted twice."""
    return perf_counter() - sum(records.seconds.values())
