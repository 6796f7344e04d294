"""The pipeline that workers run for statistics, which gives one row for each range of records.

That row's only column holds a *summary* of each named column that has values in the range. In the
first pass it is the samples' shape, their moments and their tails. Later it is their histogram.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from shardline_loader.data import Array, Column, object_codec, objects, unpadded
from shardline_loader.errors import SchemaError

from ..chunk import Chunk, Op
from ..features import FeatureSpec, key_of
from ..functions import as_plain
from ..pipeline import Pipeline, Stage, stages
from .moments import Moments
from .percentiles import Intervals, Tails
from .samples import features_for, samples_in

SUMMARIES = "summaries"
_BLOCK_VALUES = 2**20  # so that the float64 and uint64 copies of a large range stay small


@dataclass(frozen=True)
class Summarize(Op):
    """The last stage. `searches` is None in the first pass, and then has the columns to count."""

    names: tuple[str, ...]
    max_bytes: int  # for each column
    searches: Mapping[str, Intervals] | None = None
    features: Mapping[str, FeatureSpec] = field(default_factory=dict)

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        chunk = chunk.replaced({n: as_plain(unpadded(chunk.columns[n])) for n in self.names})
        for name in self.names:
            self._reject_non_finite(name, chunk)
        chunk = chunk.without_faults()
        _, starts = np.unique(chunk.records.range_of[chunk.origins], return_index=True)
        spans = pairwise([*starts.tolist(), len(chunk)])
        rows = [object_codec.encode(dict(self._summaries(chunk.columns, *span))) for span in spans]
        return Chunk({SUMMARIES: objects(rows)}, chunk.origins[starts], chunk.records)

    def _reject_non_finite(self, name: str, chunk: Chunk) -> None:
        def finite(start: int, stop: int) -> bool:
            arrays = samples_in(chunk.columns[name], self.features[name], start, stop)
            return all(array.dtype.kind != "f" or np.isfinite(array).all() for array in arrays)

        for row in () if finite(0, len(chunk)) else range(len(chunk)):
            if not finite(row, row + 1):
                problem = f"column {name!r} has a NaN or an infinity, and so no statistics"
                chunk.fail(row, SchemaError, f"{problem}. To leave it out, set skip_errors=.")

    def _summaries(
        self, columns: Mapping[str, Column], start: int, stop: int
    ) -> Iterator[tuple[str, Any]]:
        for name in self.names if self.searches is None else self.searches:
            if not (arrays := list(samples_in(columns[name], self.features[name], start, stop))):
                continue
            blocks = list(_blocks(arrays[0] if len(arrays) == 1 else np.concatenate(arrays)))
            if self.searches is not None:
                yield name, list(map(self.searches[name].histogram, blocks))
                continue
            tails = Tails(len(blocks[0]), blocks[0].dtype, self.max_bytes)
            for block in blocks:
                tails.add(block)
            moments = reduce(Moments.merged, map(Moments.of, blocks))
            yield name, (arrays[0].shape[1:], moments, tails.values)


def _blocks(samples: Array) -> Iterator[Array]:
    """The samples in parts, as arrays [dimensions, samples] of at most 64 bits a value."""
    flat = samples.reshape(len(samples), -1)
    dtype, step = (
        flat.dtype if flat.itemsize <= 8 else float,
        max(1, _BLOCK_VALUES // flat.shape[1]),
    )
    for start in range(0, len(flat), step):
        yield np.ascontiguousarray(flat[start : start + step].T, dtype)


class SummaryPipeline(Pipeline):
    """Parses only the columns that its `encoder` summarizes, and runs no transform.

    It keeps all the features until then, since a worker may have yet to infer them.
    """

    encoder: Summarize

    @classmethod
    def of(cls, pipeline: Pipeline, summarize: Summarize) -> "SummaryPipeline":
        own = {each.name: getattr(pipeline, each.name) for each in fields(pipeline)}
        specs = pipeline.features or {}
        keys = (key_of(name, specs[name]) if name in specs else name for name in summarize.names)
        source = pipeline.source.reading(keys)
        return replace(cls(**own), source=source, transforms=(), outputs={}, encoder=summarize)

    @cached_property
    def _stages(self) -> list[Stage]:
        features, parser = features_for(self.encoder.names, self.features or {}), self.parser
        if isinstance(parser, partial):
            parser = partial(parser, inferred=False)  # or it would report the keys that it skips
        summarize = Stage("summarize", replace(self.encoder, features=features), 0)
        return [*stages(features, (), {}, "", parser), summarize]
