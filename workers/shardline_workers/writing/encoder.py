"""Turns rows into TFRecord records on the workers, and carries those through a Loader's batches.

A batch has a fixed number of rows, whatever their size. So that it stays small, each row of a batch
is a *piece* of a record, with at most 32 KiB. The columns are:

- "data": the piece's bytes.
- "size": in a record's last piece, the size of the record with its framing; otherwise 0.
- "specs": the specs of the columns that the record holds, as compressed JSON. Every piece has them,
  since a task may drop any of its records afterwards.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec import json

from shardline_loader.data import Array, Ragged, offsets_of, runs, unpadded
from shardline_loader.errors import SchemaError
from shardline_loader.native import _core
from shardline_loader.tasks import MAX_RECORD_BYTES

from ..chunk import Chunk, Op
from ..features import FeatureSpec
from ..functions import as_plain
from ..inference import spec_json
from ..parsing import MAX_FEATURES
from ..sources import frame, framing
from .column_specs import ColumnSpec, Padding, spec_of
from .cutting import Block
from .serialize import examples

BATCH_SIZE, _PIECE_BYTES = 512, 32 * 1024


class Encoder(Op):
    """A pipeline's last stage, which replaces each row with the pieces of its record."""

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        if len(chunk.columns) > MAX_FEATURES:
            raise SchemaError(
                f"the rows have {len(chunk.columns):,} columns, and a saved dataset can have "
                f"{MAX_FEATURES:,}. Stack some of them in a transform."
            )
        columns = {
            n: c if isinstance(c, Padding) else as_plain(c) for n, c in chunk.columns.items()
        }
        found = {name: spec_of(name, column) for name, column in columns.items()}
        payloads = examples(
            {name: as_plain(unpadded(column)) for name, column in columns.items()},
            {name: each.spec for name, each in found.items()},
        )
        sizes = np.array(list(map(len, payloads)), np.int64)
        for row in np.flatnonzero(sizes > MAX_RECORD_BYTES).tolist():
            problem = f"its row takes {sizes[row]:,} bytes, over a record's limit of 1 GiB"
            chunk.fail(row, SchemaError, f"{problem}. Split it with sl.FlatMap.")
        data = np.frombuffer(b"".join(map(frame, payloads)), np.uint8)
        specs = [(name, spec_json.encode(spec), known) for name, (spec, known) in found.items()]
        return _pieces(chunk, data, sizes + framing.OVERHEAD, zlib.compress(json.encode(specs)))


def _pieces(chunk: Chunk, data: Array, sizes: Array, specs: bytes) -> Chunk:
    counts = -(-sizes // _PIECE_BYTES)
    starts = np.repeat(offsets_of(sizes)[:-1], counts)
    starts += _PIECE_BYTES * runs(np.zeros_like(counts), counts)
    size = np.zeros(len(starts), np.int64)
    size[np.cumsum(counts) - 1] = sizes
    repeated = np.frombuffer(specs * len(starts), np.uint8)
    return chunk.items(counts).replaced(
        {
            "data": Ragged(data, np.append(starts, len(data))),
            "size": size,
            "specs": Ragged(repeated, np.arange(len(starts) + 1) * len(specs)),
        }
    )


class EncodedRows:
    """Turns an Encoder's batches into blocks of whole records, and collects the columns' specs."""

    def __init__(self) -> None:
        self._specs: dict[str, ColumnSpec] = {}
        self._seen: set[bytes] = set()

    @property
    def features(self) -> dict[str, FeatureSpec]:
        """The specs that read all the records so far, in the order of the first row's columns."""
        return {name: each.spec for name, each in self._specs.items()}

    def blocks(self, batches: Iterable[dict[str, Any]]) -> Iterator[Block]:
        held: list[Array] = []  # the pieces of a record that a later batch completes
        for batch in batches:
            self._note_specs(batch["specs"])
            data, last = batch["data"], np.flatnonzero(batch["size"])
            end = data.offsets[last[-1] + 1] if len(last) else 0
            if end:
                whole = np.concatenate([*held, data.values[:end]]) if held else data.values[:end]
                yield Block(whole.data, batch["size"][last])
                held = []
            if end < len(data.values):
                held.append(data.values[end:].copy())

    def _note_specs(self, column: Ragged) -> None:
        each = _core.slice_bytes(column.values, column.offsets[:-1], column.offsets[1:])
        for encoded in dict.fromkeys(each):
            if encoded not in self._seen:
                self._seen.add(encoded)
                listed = json.decode(zlib.decompress(encoded))
                self._merge({n: ColumnSpec(spec_json.decode(s), known) for n, s, known in listed})

    def _merge(self, specs: dict[str, ColumnSpec]) -> None:
        if self._specs and specs.keys() != self._specs.keys():
            raise SchemaError(
                f"the rows can't be saved: some have the columns {list(self._specs)}, and others "
                f"{list(specs)}. Return the same ones for every row."
            )
        for name, new in specs.items():
            old = self._specs.setdefault(name, new)
            if new.evidence > old.evidence:
                self._specs[name] = new
            elif new.evidence == old.evidence and (
                spec_json.encode(new.spec) != spec_json.encode(old.spec)  # a pad may be NaN
            ):
                raise SchemaError(
                    f"column {name!r} can't be saved: it is sl.{old.spec!r} in some rows, and "
                    f"sl.{new.spec!r} in others. Make them alike, or declare it with outputs=."
                )
