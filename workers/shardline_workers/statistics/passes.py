"""Runs the passes over a dataset, and merges the workers' summaries into its statistics."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from shardline_loader.data import Array, object_codec
from shardline_loader.errors import Error, Refused

from ..pipeline import Pipeline
from .moments import Moments
from .percentiles import Search, Tails, interpolated, ranks_of
from .samples import features_for
from .summaries import SUMMARIES, Summarize, SummaryPipeline

Statistics: TypeAlias = dict[str, dict[str, Any]]
# Makes a Loader of all of a pipeline's rows, in order.
Read: TypeAlias = Callable[[Pipeline], AbstractContextManager[Iterable[dict[str, Any]]]]

MAX_BYTES = 256 * 2**20  # for the tails, or later the histograms, of all columns together


@dataclass
class _Column:
    """What the passes so far have found. `at_ranks` is None until the percentiles are known."""

    shape: tuple[int, ...]
    moments: Moments
    at_ranks: Array | None

    def results(self) -> dict[str, Any]:
        assert self.at_ranks is not None
        found = self.moments.results() | interpolated(self.at_ranks, self.moments.samples)
        shaped = {key: values.reshape(self.shape)[()] for key, values in found.items()}
        return {"count": self.moments.samples} | shaped


def statistics_of(pipeline: Pipeline, columns: str | Iterable[str], read: Read) -> Statistics:
    """The result of `Dataset.statistics`."""
    names = _names(columns)
    if pipeline.features is not None:
        features_for(names, pipeline.features)  # to raise before any worker starts

    def summaries(summarize: Summarize) -> Iterator[tuple[str, Any]]:
        with read(SummaryPipeline.of(pipeline, summarize)) as batches:
            for batch in batches:
                for row in batch[SUMMARIES]:
                    yield from object_codec.decode(row).items()

    first = Summarize(names, MAX_BYTES // len(names))
    found = _first_pass(summaries(first), first.max_bytes)
    if missing := [name for name in names if name not in found]:
        raise Refused(
            f"column {missing[0]!r} has no values in this dataset, and so no statistics. Check the "
            "files, any slice of them, and the feature's key."
        )
    searches = {n: _search(c, first.max_bytes) for n, c in found.items() if c.at_ranks is None}
    while searches:
        later = replace(first, searches={name: each.intervals for name, each in searches.items()})
        for name, histograms in summaries(later):
            for histogram in histograms:
                searches[name].add(*histogram)
        for name, search in searches.items():
            if not search.narrow():
                raise Error(
                    f"column {name!r} changed between two passes over the dataset. Compute its "
                    "statistics again, while nothing writes to the files."
                )
            found[name].at_ranks = search.found
        searches = {name: each for name, each in searches.items() if each.found is None}
    return {name: found[name].results() for name in names}


def _names(columns: Any) -> tuple[str, ...]:
    single = isinstance(columns, str) or not isinstance(columns, Iterable)
    names = [columns] if single else list(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"statistics takes a column's name, or a list of them, not {columns!r:.80}")
    return tuple(dict.fromkeys(names))


def _first_pass(summaries: Iterable[tuple[str, Any]], max_bytes: int) -> dict[str, _Column]:
    found: dict[str, _Column] = {}
    tails: dict[str, Tails] = {}
    for name, (shape, moments, values) in summaries:
        if name in found:
            found[name].moments = found[name].moments.merged(Moments(*moments))
        else:
            found[name] = _Column(tuple(shape), Moments(*moments), None)
            tails[name] = Tails(len(values), values.dtype, max_bytes)
        tails[name].add(values)
    for name, column in found.items():
        samples = column.moments.samples
        column.at_ranks = tails[name].at(ranks_of(samples), samples)
    return found


def _search(column: _Column, max_bytes: int) -> Search:
    samples, _, _, least, greatest = column.moments
    return Search(ranks_of(samples), samples, least, greatest, max_bytes)
