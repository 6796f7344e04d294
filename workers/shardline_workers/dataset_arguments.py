"""Checks the arguments of `sl.Dataset` and its methods, and builds its Pipeline."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from itertools import combinations, pairwise, starmap
from numbers import Real
from typing import Any, TypeAlias

from .chunk import Op
from .features import FeatureSpec, Raw, key_of
from .functions import AfterShuffle, Batched, Declaration, Map, RowFunction, as_output
from .ops import Clip, RandomClip, check_alignment
from .pipeline import Parser, Pipeline
from .sequences import RowMaker, Windows
from .sources import (
    Source,
)

Transform: TypeAlias = Op | RowFunction | Batched | Callable[..., Any]
Transforms: TypeAlias = Transform | Iterable[Transform]


def checked_specs(argument: str, specs: Any, kinds: Any) -> dict[str, Any]:
    """Check that `specs` maps column names to specs of these `kinds`, and copy it."""
    if not isinstance(specs, Mapping):
        raise TypeError(f"{argument} must be a dict of column names to specs, not {specs!r}")
    for name, spec in specs.items():
        if not isinstance(name, str) or not isinstance(spec, kinds):
            raise TypeError(
                f"{argument} has {name!r}: {spec!r}. It takes a column's name and a spec, such as "
                "sl.Fixed('int64') or sl.VarLen('float32')."
            )
    return dict(specs)


def checked_columns(columns: Any) -> tuple[tuple[str, ...] | None, dict[str, FeatureSpec] | None]:
    """Check the `columns` of `from_parquet`. Returns the keys to read, and any specs for them."""
    if columns is None:
        return None, None
    specs = checked_specs("columns", columns, FeatureSpec) if isinstance(columns, Mapping) else None
    listed = isinstance(columns, Iterable) and not isinstance(columns, str)
    keys = list(starmap(key_of, specs.items()) if specs else columns) if listed else [columns]
    if not all(isinstance(key, str) for key in keys):
        raise TypeError(f"columns takes names, or a dict of names to specs, not {columns!r:.80}")
    if not keys:
        raise ValueError("columns is empty. Name at least one, or leave it out to read them all.")
    return tuple(dict.fromkeys(sorted(keys) if isinstance(columns, Set) else keys)), specs


def checked_fields(features: Any, record_bytes: int) -> dict[str, Raw]:
    """Check the `features` of `from_fixed`: Raw specs of fixed size that fit in a record."""
    example = "such as sl.Raw('uint8', (3, 32, 32), offset=1)"
    if not (specs := checked_specs("features", features, FeatureSpec)):
        raise ValueError(f"features is empty. Give at least one, {example}.")
    for name, spec in specs.items():
        if not isinstance(spec, Raw) or spec.key is not None or spec._varies or spec.compression:
            raise TypeError(
                f"features has {name!r}: {spec!r}. Records of a fixed size take only Raw specs "
                f"without key=, compression= or None in their shape, {example}."
            )
        if spec._end > record_bytes:
            raise ValueError(
                f"feature {name!r}, {spec!r}, ends at byte {spec._end:,}, past "
                f"record_bytes={record_bytes}. Correct its dtype, shape or offset."
            )
    return specs


def _transform(given: Any) -> Op | RowFunction | Batched:
    if isinstance(given, Op | RowFunction | Batched):
        return given
    if isinstance(given, type) and issubclass(given, Op | RowFunction | Batched):
        raise TypeError(f"transform= has the class {given.__name__}. Call it with its arguments.")
    if not callable(given):
        raise TypeError(f"transform= takes a function or an op, or a list of them, not {given!r}")
    return Map(given)


def checked_sizes(sizes: Any) -> tuple[float, ...]:
    """Check the argument of `random_split`."""
    listed = list(sizes) if isinstance(sizes, Iterable) else []
    if not listed or not all(isinstance(s, Real) and 0 <= float(s) < math.inf for s in listed):
        raise ValueError(f"random_split takes a list of sizes, such as [0.9, 0.1], not {sizes!r}")
    if math.isclose(sum(listed), 1, rel_tol=1e-6):  # fractions are floats, and counts are ints
        return tuple(map(float, listed))
    if any(size % 1 for size in listed):
        raise ValueError(f"random_split's fractions must add up to 1, unlike {listed}")
    return tuple(map(int, listed))


def _check_order(transforms: Sequence[Op | RowFunction | Batched]) -> None:
    if sum(isinstance(each, RowMaker) for each in transforms) > 1:
        raise ValueError("transform= takes one Pack or one Windows. Name all the columns in that.")
    functions = [t for t in transforms if isinstance(t, RowMaker) or not isinstance(t, Op)]
    for first, second in pairwise(functions):
        if isinstance(first, AfterShuffle) and not isinstance(second, AfterShuffle):
            raise ValueError(
                f"transform= has {second!r} after {first!r}, where only built-in ops and "
                "sl.AfterShuffle can run. Put it earlier or, if it turns one row into one row, "
                "wrap it in sl.AfterShuffle."
            )


def _check_clips(transforms: Sequence[Op | RowFunction | Batched]) -> None:
    for first, second in combinations(transforms, 2):
        if isinstance(first, Windows) and isinstance(second, Clip) and second.name in first.offsets:
            raise ValueError(f"{second!r} would cut what Windows made. Choose its offsets instead.")
        if (
            isinstance(first, RandomClip)
            and isinstance(second, Windows)
            and first.name == second.where
        ):
            raise ValueError(f"after {first!r}, the rows that where= keeps can't be counted ahead.")


def _late_after_windows(
    transforms: list[Op | RowFunction | Batched],
) -> tuple[Op | RowFunction | Batched, ...]:
    """Make the plain functions that end a list with Windows late, so that frames stay encoded."""
    if any(isinstance(each, Windows) for each in transforms):
        for number, each in reversed(list(enumerate(transforms))):
            if isinstance(each, Windows) or not isinstance(each, Op | Map):
                break
            if type(each) is Map:
                transforms[number] = AfterShuffle(each.function)
    return tuple(transforms)


def checked_pipeline(
    source: Source,
    features: Mapping[str, FeatureSpec] | None,
    transform: Transforms,
    outputs: Mapping[str, Declaration] | None,
    parser: Parser | None,
) -> Pipeline:
    # A string, a dict or a set is not taken as a list of transforms. A set's order differs from run
    # to run.
    single = callable(transform) or isinstance(transform, str | Mapping | Set)
    listed = transform if isinstance(transform, Iterable) and not single else [transform]
    transforms = _late_after_windows(list(map(_transform, listed)))
    _check_order(transforms)
    _check_clips(transforms)
    declared = {
        n: as_output(s) for n, s in checked_specs("outputs", outputs or {}, Declaration).items()
    }
    check_alignment(features or {}, transforms)
    return Pipeline(source, features, transforms, declared, parser)
