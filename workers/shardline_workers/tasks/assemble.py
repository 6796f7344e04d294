"""Assembles shuffled rows into batches. A worker and the trainer both do it with `assemble`."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from shardline_loader.data import (
    Allocate,
    Array,
    Batches,
    ColumnLayout,
    Refs,
    Series,
    Unpacker,
    concatenate,
    encode_batches,
    flat_copy,
    object_codec,
    offsets_of,
    pad_into,
    private_bytes,
    shapes_of,
    take,
    unpack,
)
from shardline_loader.errors import Fault, Refused
from shardline_loader.tasks import Answer, Assemble, Assembled, BatchSpec

from ..host_problems import problem_of_rows
from .inputs import opened
from .job import WorkerJob

_VALID, _SOURCE = "_valid", "_source"


def run_assemble(job: WorkerJob, task: Assemble, empty: Allocate) -> Answer:
    """Run an assemble task, with the job's batch_transform if it has one."""
    transform, seconds = job.pipeline.batch_transform, {"assemble": 0.0}

    def gather(empty: Allocate) -> list[Batches]:
        before = perf_counter()
        with opened(task.rows, job.memory) as refs:
            results = list(assemble(refs, task.spec, len(task.spec.sizes), empty))
        seconds["assemble"] += perf_counter() - before
        return results

    if transform is None:
        results, error = gather(empty), None
    else:
        began = perf_counter()
        results, error = transform.apply(
            lambda: [batch for each in gather(private_bytes) for batch in each.split()],
            task.spec.keys or [],
            empty,
        )
        seconds[repr(transform)] = perf_counter() - began - seconds["assemble"]
    headers, arrays = encode_batches(results, empty)
    if error:
        return Assembled(headers, seconds, Fault.of(error), problem_of_rows([error])), arrays
    return Assembled(headers, seconds), arrays


def assemble(
    refs: Refs, spec: BatchSpec, at_once: int, empty: Allocate = private_bytes
) -> Iterator[Batches]:
    """Gather the rows into batches, up to `at_once` at a time, and add the loader's own columns."""
    added: dict[str, Array] = {}
    if spec.sources is not None:
        added[_SOURCE] = np.frombuffer(spec.sources, np.int64)
    if spec.valid is not None:
        added[_VALID] = (np.arange(spec.sizes[0]) < np.array(spec.valid)[:, None]).reshape(-1)
    names = next(iter(refs.chunks.values())).names
    for name in added.keys() & names:
        raise Refused(f"the loader adds a column {name!r}, and the dataset has one. Rename that.")
    bounds, count = offsets_of(spec.sizes).tolist(), len(spec.sizes)
    if len(refs.layouts()) > 1:
        for a, b in pairwise(bounds):
            yield Batches.of(
                _joined(refs[a:b], names) | {n: c[a:b] for n, c in added.items()}, empty
            )
        return
    unpacker = Unpacker(refs, spec.sizes, spec.widen)
    for first, stop in pairwise([*range(0, count, at_once), count]):
        batches = unpacker.batches(first, stop, empty)
        for name, column in added.items():
            flat = flat_copy(column[bounds[first] : bounds[stop]], empty)
            batches.columns[name] = "array", [Series(flat, shapes_of(zip(spec.sizes[first:stop])))]
        yield batches


def _joined(refs: Refs, names: list[str]) -> dict[str, Any]:
    """One batch of a Mix whose datasets pack the same columns in different ways."""
    places, parts = zip(*refs.by_layout(), strict=True)
    order = np.argsort(np.concatenate(places))
    batches = list(map(unpack, parts))
    layouts = [{form.name: form for form in layout} for layout in refs.layouts()]
    return {
        name: take(_column([b[name] for b in batches], [forms[name] for forms in layouts]), order)
        for name in names
    }


def _column(parts: Sequence[Any], forms: Sequence[ColumnLayout]) -> Any:
    if forms[0].kind == "shaped":
        largest = np.max([part.shape[1:] for part in parts], axis=0).tolist()
        pads = (np.frombuffer(form.pad, form.dtype)[0] for form in forms)
        parts = [
            pad_into(np.empty((len(part), *largest), part.dtype), part, pad)
            for part, pad in zip(parts, pads, strict=True)
        ]
    elif forms[0].kind == "padded" and forms[0].length is None:
        longest = max(part.shape[1] for part in parts)
        parts = [_padded(part, form, longest) for part, form in zip(parts, forms, strict=True)]
    return concatenate(parts)


def _padded(column: Array, form: ColumnLayout, length: int) -> Array:
    padded = np.empty((len(column), length, *form.shape), column.dtype)
    boxed = form.dtype == "object"
    padded.fill(object_codec.decode(form.pad) if boxed else np.frombuffer(form.pad, form.dtype)[0])
    start = length - column.shape[1] if form.side == "left" else 0
    padded[:, start : start + column.shape[1]] = column
    return padded
