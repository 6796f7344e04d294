"""Narrows a manifest to the records that slices and random splits choose.

Users choose by numbers such as -500 or 95%, which take the shards' record counts to resolve. The
result lists only the shards that are needed, each with the steps (subset.py) that pick its records.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from ..errors import Refused, printable
from .manifest import Manifest, Shard, Term
from .subset import Pick, Shift, Slice, Step, kept_before


class RandomPart(NamedTuple):
    """One part of a random split into these fractions, or these whole numbers of records."""

    sizes: tuple[float, ...]
    part: int
    seed: int
    keys: tuple[int, ...]  # derived from the seed, one for each part


Choice: TypeAlias = slice | RandomPart
CountRecords: TypeAlias = Callable[[list[Shard]], Sequence[int]]
_Counted: TypeAlias = tuple[Shard, int]  # with all its records, whether kept or not


def describe(choices: Sequence[Choice]) -> str:
    """The choices as the user wrote them, such as "[:1000].random_split([0.9, 0.1], seed=0)[1]"."""
    return "".join(map(_written, choices))


def _written(choice: Choice) -> str:
    if isinstance(choice, RandomPart):
        return f".random_split({list(choice.sizes)}, seed={choice.seed})[{choice.part}]"
    bounds = (
        "" if each is None else str(each) for each in (choice.start, choice.stop, choice.step)
    )
    return f"[{':'.join(bounds).removesuffix(':')}]"


def narrowed(manifest: Manifest, choices: Sequence[Choice], count: CountRecords) -> Manifest:
    """Apply the manifest's terms, and then the choices. Counts no more shards than it must."""
    if not (manifest.terms or choices):
        return manifest
    needed = _needed(choices[0]) if choices else math.inf
    if manifest.terms:
        listed = iter(manifest.shards)
        groups = [(term, list(islice(listed, term.shards))) for term in manifest.terms]
        counted = [each for group in groups for each in _of_term(*group, count)]
        if not any(kept_in(*each) for each in counted):
            split = "+".join(term.text for term in manifest.terms)
            raise Refused(f"split={printable(split)!r} has no records. Use a wider slice.")
    else:
        counted = list(_counted(manifest.shards, needed, count))
    total, steps = sum(kept_in(*each) for each in counted), list[Step]()
    for choice in choices:
        steps += (own := _steps(choice, total))
        total = int(kept_before(own, [total])[0])
    shards = list(_with_steps(counted, steps))
    shards = shards or [replace(manifest.shards[0], subset=(Slice(0, 0),))]
    unindexed = min(manifest.unindexed_bytes, sum(shard.size for shard in shards))
    return replace(manifest, shards=shards, unindexed_bytes=unindexed, terms=[])


def kept_in(shard: Shard, records: int) -> int:
    """How many of a shard's `records` are in its subset."""
    first, last = kept_before(shard.subset, [0, records]).tolist()
    return int(last - first)


def _needed(choice: Choice) -> float:
    """How many records decide the choice."""
    if isinstance(choice, slice) and choice.stop is not None:
        return max(1, choice.stop) if min(choice.start or 0, choice.stop) >= 0 else math.inf
    return math.inf


def _counted(shards: list[Shard], needed: float, count: CountRecords) -> Iterator[_Counted]:
    """The first shards, in groups that double in size until they hold `needed` records."""
    done = 0
    while needed > 0 and done < len(shards):
        group = shards[done : len(shards) if needed == math.inf else 2 * done + 1]
        unknown = [shard for shard in group if shard.records is None]
        counts = iter(count(unknown) if unknown else ())
        for shard in group:
            records = next(counts) if shard.records is None else shard.records
            needed -= kept_in(shard, records)
            yield shard, records
        done += len(group)


def _with_steps(counted: Sequence[_Counted], steps: Sequence[Step]) -> Iterator[Shard]:
    """The shards that keep a record after these steps, which number all their records together."""
    first = 0
    for shard, records in counted:
        before, after = kept_before(shard.subset, [0, records]).tolist()
        own = replace(shard, subset=(*shard.subset, Shift(first - before), *steps))
        first += after - before
        if kept_in(own, records):
            yield own


def _steps(choice: Choice, total: int) -> list[Step]:
    if isinstance(choice, slice):
        start, stop, step = choice.indices(total)
        return [Slice(start, stop, min(step, total + 1))]
    steps: list[Step] = []
    for number, size in enumerate(_part_sizes(choice.sizes, total)[: choice.part + 1]):
        steps.append(Pick(size, total, choice.keys[number], others=number < choice.part))
        total -= size
    return steps


def _part_sizes(sizes: Sequence[float], total: int) -> list[int]:
    """Fractions are rounded down, and the first parts that are not 0 get a spare record each."""
    if not math.isclose(sum(sizes), 1):
        if sum(sizes) != total:
            raise Refused(
                f"random_split's sizes add up to {sum(sizes):,}, and the dataset has {total:,} "
                "records. Make them equal, or give fractions that add up to 1."
            )
        return list(map(int, sizes))
    counts = [math.floor(total * size / sum(sizes)) for size in sizes]
    takers = [number for number, size in enumerate(sizes) if size]
    for spare in range(total - sum(counts)):
        counts[takers[spare % len(takers)]] += 1
    return counts


def _of_term(term: Term, shards: list[Shard], count: CountRecords) -> list[_Counted]:
    """The shards of one term of a `split=`, sliced as TensorFlow Datasets does it."""
    if term.unit == "shard":
        # TFDS counts a stop of 0 from the end too, and lets a negative one wrap around twice.
        last = int(term.stop or 0)
        last += len(shards) if last <= 0 else 0
        return list(_counted(shards[int(term.start or 0) : last], math.inf, count))
    from_start = term.unit == "" and term.stop and min(term.start or 0, term.stop) >= 0
    needed = max(term.start or 0, term.stop or 0) if from_start else math.inf
    counted = list(_counted(shards, needed, count))
    total = sum(records for _, records in counted)

    def bound(value: float | None, default: int) -> int:
        if value is None:
            return default
        number = round(value * total / 100) if term.unit == "%" else int(value)
        if abs(number) > total:
            raise Refused(
                f"split={printable(term.text)!r} reaches past the split's {total:,} records. "
                "Use a smaller bound, or a percentage."
            )
        return number + total if number < 0 else number

    start, stop, first = bound(term.start, 0), bound(term.stop, total), 0
    sliced = []
    for shard, records in counted:
        own = Slice(max(0, start - first), max(0, stop - first))
        sliced.append((replace(shard, subset=(own,)), records))
        first += records
    return sliced
