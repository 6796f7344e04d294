"""Pipeline: a dataset as workers run it, with a source and the stages that process its rows."""

import hashlib
import logging
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import perf_counter

from msgspec import structs

from shardline_loader.data import Ints
from shardline_loader.errors import Refused, SchemaError
from shardline_loader.shards import Choice, Manifest, describe
from shardline_loader.tasks import Settings

from ..chunk import Chunk, Op, Records, TooLarge
from ..features import FeatureSpec, Parse, Steps
from ..functions import AfterShuffle, Batched, BatchTransform, Filter, FlatMap, Outputs
from ..inference import check_spelling, infer_to_load, lacks_audio_format, with_audio_formats
from ..ops import check_alignment
from ..sequences import Pack, RowMaker, Windows
from ..sources import Source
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
    batch_transform: BatchTransform | None = None  # the loader's, on the first dataset it reads
    choices: tuple[Choice, ...] = ()  # the slices and random splits that pick its records
    encoder: Op | None = None  # sl.save's last stage, which may give several rows for one

    @cached_property
    def maker(self) -> RowMaker | None:
        """Its Pack or Windows, if it has one."""
        return next((each for each in self.transforms if isinstance(each, RowMaker)), None)

    @property
    def has_windows(self) -> bool:
        return isinstance(self.maker, Windows)

    @cached_property
    def counts_made_rows(self) -> bool:
        """Whether there is a maker whose rows can be counted ahead, as no function comes first."""
        first = (each for each in self.transforms if each is self.maker or not isinstance(each, Op))
        return isinstance(next(first, None), RowMaker) and self.encoder is None

    @cached_property
    def changes_row_count(self) -> bool:
        """Whether a transform may drop or add rows in a way that can't be counted ahead."""
        uncounted = (self.maker or self.encoder) is not None and not self.counts_made_rows
        return uncounted or any(isinstance(each, Filter | FlatMap) for each in self.transforms)

    @cached_property
    def draws_by_range(self) -> bool:
        """Whether it has a function whose random draws run through a range of records."""
        return not all(isinstance(each, Op | AfterShuffle) for each in self.transforms)

    @cached_property
    def shares_calls(self) -> bool:
        """Whether a Batched function may get several ranges at once. A maker's are large enough."""
        batched = (each for each in self.transforms if isinstance(each, Batched))
        return self.maker is None and not all(each._wants_rng for each in batched)

    @property
    def row_settings(self) -> str:
        """What decides the dataset's rows besides its files, for a saved state to compare."""
        made = self.maker._settings if self.maker else ""
        return " ".join(filter(None, [self.source.sliced_split, describe(self.choices), made]))

    def in_sorted_order(self) -> "Pipeline":
        """With the files sorted by path, unless a slice has numbered their records as listed."""
        source = self.source if self.choices else self.source.in_sorted_order()
        return self if source is self.source else replace(self, source=source)

    def manifest(self, settings: Settings | None = None) -> Manifest:
        """List the source's shards. Raises if their records show that a given key is misspelt."""
        manifest = self.source.manifest()
        if self.parser is Parse and self.features and not self.inferred_from:
            check_spelling(self.features, manifest, settings or Settings())
        length = self.maker.length if isinstance(self.maker, Pack) else 0
        return structs.replace(manifest, pack_length=length, episodes=self.has_windows)

    @property
    def needs_inference(self) -> bool:
        """Whether the features, or the format of an Audio among them, depend on the files."""
        return self.features is None or any(map(lacks_audio_format, self.features.values()))

    def inferred(self, manifest: Manifest, log: bool = True) -> bytes:
        """Infer the features, and return them pickled for `with_inferred`. Empty if they are known.

        One worker infers for all, and the client forwards the bytes without unpickling them. A
        loader's workers don't `log` the warnings, but send them to the trainer with their rows.
        """
        if not self.needs_inference:
            return b""
        if self.features is not None:
            features = with_audio_formats(self.features, self.source, manifest)
            return pickle.dumps({"features": features})
        found = infer_to_load(self.source, manifest)
        if self.has_windows and not any(isinstance(f, Steps) for f in found.features.values()):
            raise SchemaError(
                "Windows needs to know which keys hold steps, and how many values a step has, and "
                f"these records don't say. Give {self.source.features_argument}=, with sl.Steps "
                "for each such key."
            )
        try:
            check_alignment(found.features, self.transforms)
        except ValueError as error:
            raise Refused(f"{error} The features were inferred.") from None
        for warning in found.warnings if log else ():
            _log.warning("%s", warning)
        assert self.parser is not None
        changes = {
            "features": found.features,
            "parser": partial(self.parser, inferred=True, sampled=found.sampled),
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
        own += [Stage("encode", self.encoder, 0)] if self.encoder else []
        if own and isinstance(last := own[-1].op, Pack):
            own[-1] = own[-1]._replace(op=last._as_last_stage())
        return own

    def late_starts(self) -> list[int | None]:
        """The stages that could be the first after the shuffle. The features must be known."""
        return [None] if self.encoder else late_starts(self.features or {}, self._stages)

    @cached_property
    def after_maker(self) -> int:
        """The number of the first stage after its Pack or Windows, or 0."""
        stages = enumerate(self._stages, 1)
        return next((number for number, stage in stages if isinstance(stage.op, RowMaker)), 0)

    @cached_property
    def making_digest(self) -> bytes:
        """A hash that changes with anything that `made_rows` depends on, other than the files."""
        ops = self.transforms[: self.transforms.index(self.maker) + 1] if self.maker else ()
        described = ascii((self.source, self.features, self.outputs, ops))
        return hashlib.sha256(described.encode()).digest()

    def made_rows(self, chunk: Chunk) -> Ints:
        """How many rows and holes the maker makes of each range of a chunk that was just read."""
        maker = self._stages[self.after_maker - 1].op
        assert isinstance(maker, RowMaker)
        return maker._row_counts(self.process(chunk.in_subset(), stop=self.after_maker - 1))

    def process(self, chunk: Chunk, start: int = 0, stop: int | None = None) -> Chunk:
        """Run these stages. Bad records lose their rows, and their errors go to `records.faults`.

        If the memory limit is exceeded, a chunk of several ranges of records raises TooLarge, so
        that the caller can retry with fewer. In a chunk of one range, all records are marked as
        bad. After a Pack or Windows, the result has new Records.
        """
        for label, op, stage in self._stages[start:stop]:
            if not len(chunk := chunk.without_faults()) and not isinstance(op, RowMaker):
                continue
            began = _unattributed_time(records := chunk.records)
            try:
                chunk = op._apply(chunk, stage)
            except TooLarge as error:
                if len(records.ranges) > 1:
                    raise
                for origin in range(len(records)):
                    records.fail(origin, SchemaError, str(error))
            records.add_time(label, _unattributed_time(records) - began)
        for origin, fault in (records := chunk.records).faults.items():
            if self.inferred_from and isinstance(fault, SchemaError):
                note = (
                    f" The features were inferred from {self.inferred_from}. To change one, print "
                    f"dataset.features, edit that, and pass it as {self.source.features_argument}=."
                )
                records.faults[origin] = SchemaError(str(fault).removesuffix(note) + note)
        return chunk.without_faults()


def _unattributed_time(records: Records) -> float:
    """A clock that excludes time already added to a stage, so that none is counted twice."""
    return perf_counter() - sum(records.seconds.values())
