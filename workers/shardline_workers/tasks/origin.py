"""Adds the columns of origin=True, which say where each row came from. No transform sees them."""

from collections.abc import Callable

import numpy as np

from shardline_loader.data import Column, Ragged, objects, take
from shardline_loader.errors import Refused

from ..chunk import Chunk
from ..sources import Source

_PATH, _RECORD = "_path", "_record"
_HIDDEN = "\0"  # starts their names until the late stages have run


def added(chunk: Chunk, source: Source, unfinished: bool) -> Chunk:
    """A packed row gets a path and a record number for each of its segments."""
    records, origins = chunk.records, chunk.origins
    shards, numbers = records.shard_of[origins], records.numbers[origins]
    if (documents := records.documents) is not None:
        documents = take(documents, origins)
        shards, numbers = np.repeat(shards, documents.lengths), documents.values
    paths, numbers = objects([""] * len(numbers)), numbers.copy()
    for number in np.unique(shards).tolist():
        shard, own = records.shards[number], shards == number
        paths[own] = source.paths(shard, numbers[own])
        numbers[own] += shard.first_record
    columns: dict[str, Column] = {
        _HIDDEN * unfinished + name: values
        if documents is None
        else Ragged(values, documents.offsets)
        for name, values in {_PATH: paths, _RECORD: numbers}.items()
    }
    return _with(chunk, columns)


def kept_through(late_stages: Callable[[Chunk], Chunk], chunk: Chunk) -> Chunk:
    """Run the late stages without these columns, if the chunk has them, and put them back."""
    names = [name for name in (_PATH, _RECORD) if _HIDDEN + name in chunk.columns]
    aside = {name: chunk.columns.pop(_HIDDEN + name) for name in names}
    chunk = late_stages(chunk)
    return _with(chunk, {name: take(column, chunk.origins) for name, column in aside.items()})


def _with(chunk: Chunk, columns: dict[str, Column]) -> Chunk:
    for name in columns.keys() & chunk.columns.keys():
        raise Refused(f"the loader adds a column {name!r}, and the dataset has one. Rename that.")
    return chunk.replaced(columns)
