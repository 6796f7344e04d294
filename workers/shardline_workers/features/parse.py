"""The pipeline stage that turns serialized Examples into columns.

One call to the compiled parser extracts all features from a chunk's records. Lists of varying
length take a second call, once their sizes are known. Each spec then decodes its own values.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardline_loader.data import Array, Column, Ints, Spans, offsets_of
from shardline_loader.errors import SchemaError

from ..chunk import RECORD, Chunk, Op
from ..parsing import (
    BYTES,
    INT64,
    KIND_DTYPES,
    MAX_FEATURES,
    UNSET,
    OtherKeys,
    ParsedKeys,
    allocate,
    flat,
    has_key,
    parse,
    value_bytes,
)
from .base import FeatureSpec
from .hashed import HashedFixed, hash_together
from .image import GreyImage, Image
from .nested import length_keys
from .sizes import declared_bytes
from .steps import Steps
from .value_lists import ValueLists

_NEGLIGIBLE_BYTES = 2**24  # too little to count against the chunk's memory limit


class _Request(NamedTuple):
    """What to parse for one column. The spec's properties are cached here for speed."""

    name: str
    feature: FeatureSpec
    key: str
    kind: int
    width: int | None
    plain_scalar: bool


def rejecting_colour(feature: FeatureSpec) -> FeatureSpec:
    if isinstance(feature, Steps):
        return replace(feature, spec=rejecting_colour(feature.spec))
    if type(feature) is Image and feature.channels == 1:
        return GreyImage(1, feature.shape, dtype=feature.dtype, key=feature.key)
    return feature


class Parse(Op):
    """Replaces a chunk's column of serialized records with one column for each feature."""

    def __init__(
        self, features: Mapping[str, FeatureSpec], inferred: bool = False, sampled: bool = False
    ) -> None:
        """If the features were `inferred`, any other keys in the records are reported.

        If they were inferred from only `sampled` records, a colour image in a grey column is an
        error instead of being converted.
        """
        if sampled:
            features = {name: rejecting_colour(feature) for name, feature in features.items()}
        if len(features) > MAX_FEATURES:
            raise SchemaError(
                f"the dataset has {len(features):,} features, and the limit is {MAX_FEATURES:,}. "
                "Name those that you need with features=."
            )
        self._features, self._inferred = features, inferred
        self._requests = [
            _Request(name, f, f._key(name), f._kind, f._width, f._is_plain_scalar)
            for name, f in features.items()
        ]
        for request in self._requests:
            if (request.width or 0) >= 2**31:
                raise SchemaError(
                    f"a spec asks for {request.width:,} values, which no record can hold. "
                    "Check its shape."
                )
        self._widths = np.array([request.width or 0 for request in self._requests], np.int32)
        self._row_bytes = Counter[str]()  # by key: what even an empty or a bad record takes
        for _, feature, key, kind, width, _ in self._requests:
            stated = declared_bytes(feature) if width else 0
            self._row_bytes[key] += max(stated, (width or 1) * value_bytes(kind))
        # Keys that belong to a feature without being its own, and must not be reported as unread.
        others = [key for name, f in features.items() for key in f._other_keys(name)]
        own = [request.key for request in self._requests]
        self._other_keys = others + [each for key in own + others for each in length_keys(key)]
        self._varying = [n for n, request in enumerate(self._requests) if request.width is None]
        # Scalars share one structured array in a packed row's order, so packing takes one copy.
        scalars = [w for w in self._requests if w.width == 1 and w.kind != BYTES]
        self._fields = {name: f"f{n}" for n, name in enumerate(sorted(w.name for w in scalars))}
        kinds = {request.name: KIND_DTYPES[request.kind] for request in scalars}
        self._scalars = np.dtype([(field, kinds[name]) for name, field in self._fields.items()])
        # Single strings that are hashed share an array too, in the same order.
        self._hashed = {
            name: feature
            for name, feature in sorted(features.items())
            if isinstance(feature, HashedFixed) and feature._width == 1
        }

    @property
    def label(self) -> str:
        return "parse"

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        records, rows = chunk.columns[RECORD], len(chunk)
        assert isinstance(records, Spans)
        if len(chunk.records) * self._row_bytes.total() > _NEGLIGIBLE_BYTES:
            for key, size in self._row_bytes.items():
                chunk.records.reserve(key, len(chunk.records) * size)
        scalars = np.empty(rows, self._scalars)
        strings = allocate(BYTES, rows, len(self._hashed))
        shared = {name: scalars[field] for name, field in self._fields.items()}
        shared |= {name: strings[:, n] for n, name in enumerate(self._hashed)}
        values, requests = [], []
        for name, _, key, kind, width, _ in self._requests:
            values.append(shared[name] if name in shared else allocate(kind, rows, width or 0))
            requests.append((key.encode(), kind, width or 0, values[-1]))
        others = OtherKeys.allocate(rows) if self._inferred else None
        requests += [(key.encode(), INT64, 0, allocate(INT64, rows, 0)) for key in self._other_keys]
        counts = parse(records, requests, others)[:, : len(self._requests)]
        absent = self._absent(counts)
        chunk.records.parsed_keys = ParsedKeys.of(records, chunk.origins, absent, others)
        offsets = self._read_varying(records, counts, values)
        wrong_count = counts != self._widths
        wrong_count[:, self._varying] = False
        regular = not wrong_count.any()
        wrong_kind = counts.min(initial=0) < UNSET
        hashes = hash_together(self._hashed, records.data, strings)
        columns: dict[str, Column] = {}
        for n, (name, feature, key, kind, width, plain_scalar) in enumerate(self._requests):
            if plain_scalar and regular:
                columns[name] = values[n]
                continue
            # Filling an array is much faster than reading one column of a wide `counts`.
            own = np.full(rows, width, np.int32) if regular and width else counts[:, n]
            found = own, flat(kind, values[n]), offsets.get(n)
            lists = ValueLists(chunk, records, name, key, kind, *found, self._features)
            lists.hashes = hashes.get(name)
            if wrong_kind:
                feature._check(lists)
            columns[name] = feature._decode(lists)
        return Chunk(columns, chunk.origins, chunk.records)

    def _absent(self, counts: Array) -> list[str]:
        """The keys that none of the records has. The first record rules out most of them."""
        lacking = np.flatnonzero(~has_key(counts[0]))
        if len(lacking):
            lacking = lacking[~has_key(counts[:, lacking]).any(axis=0)]
        return list(dict.fromkeys(self._requests[n].key for n in lacking.tolist()))

    def _read_varying(self, records: Spans, counts: Array, values: list[Array]) -> dict[int, Ints]:
        """Parse the lists of varying length, which the first pass only counted.

        Updates `values` and `counts`, and returns the row offsets by request number.
        """
        offsets, requests = {}, []
        for n in self._varying:
            _, _, key, kind, _, _ = self._requests[n]
            offsets[n] = offsets_of(np.maximum(counts[:, n], 0))
            values[n] = allocate(kind, offsets[n][-1], 1)
            requests.append((key.encode(), kind, offsets[n], values[n]))
        if requests:
            counts[:, self._varying] = parse(records, requests)
        return offsets
