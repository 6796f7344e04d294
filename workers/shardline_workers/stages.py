"""Lines a dataset's features and transforms up as ops, and fuses the neighbours that allow it."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, takewhile
from typing import Any, NamedTuple, TypeAlias

from shardline_loader.errors import printable

from .example import Parse
from .lists import Feature
from .ops.base import Op
from .ops.calls import ColumnCall, RowCalls
from .ops.functions import Batched, RowFunction
from .ops.geometry import GeometricOp, RandomFlip, RandomResizedCrop, Resize, ResizeAndFlip
from .ops.outputs import Declare, Outputs

Transform: TypeAlias = Op | RowFunction | Batched
Parser: TypeAlias = Callable[[Mapping[str, Any]], Op]  # given the features


class Stage(NamedTuple):
    label: str  # in errors and statistics
    op: Op
    number: int  # keys its randomness, so it must not depend on what is fused


def stages(
    features: Mapping[str, Feature],
    transforms: Sequence[Transform],
    outputs: Outputs,
    owner: str,
    parser: Parser | None = Parse,
) -> list[Stage]:
    """`owner` leads each transform's label."""
    decoding = [Stage("parse", parser(features), 0)] if features and parser else []
    for name, feature in features.items():
        # A geometric op takes images still encoded, and decodes only what it needs.
        if (finisher := feature._finisher(name)) and not _leading_geometry(name, transforms):
            decoding.append(Stage("decode images", finisher, 0))
    ops = _transform_ops(transforms, outputs, owner)
    if outputs:
        ops.append(("outputs=", Declare(outputs)))
    return decoding + _with_flips_fused([Stage(*op, n) for n, op in enumerate(ops, bool(features))])


def _with_flips_fused(stages: list[Stage]) -> list[Stage]:
    fused: list[Stage] = []
    for stage in stages:
        first, flip = fused[-1].op if fused else None, stage.op
        if (
            isinstance(first, Resize | RandomResizedCrop)
            and isinstance(flip, RandomFlip)
            and (first.name, first.boxes) == (flip.name, flip.boxes)
        ):
            label, _, number = fused.pop()
            stage = Stage(f"{label} with {stage.label}", ResizeAndFlip(first, flip), number)
        fused.append(stage)
    return fused


def _transform_ops(
    transforms: Sequence[Transform], outputs: Outputs, owner: str
) -> list[tuple[str, Op]]:
    # A transform's place is in its label, since names need not differ.
    labels = [printable(f"{owner}transform[{n}] {t!r}") for n, t in enumerate(transforms)]
    ops: list[tuple[str, Op]] = []
    for by_rows, run in groupby(
        range(len(transforms)), lambda n: isinstance(transforms[n], RowFunction)
    ):
        functions = {}
        for number in run:
            label, transform, later = labels[number], transforms[number], transforms[number + 1 :]
            if isinstance(transform, RowFunction):
                functions[label] = transform
            elif isinstance(transform, Batched):
                ops.append((label, ColumnCall(outputs, not later, label, transform)))
            else:
                ops.append((label, transform))
        if by_rows:
            calls = RowCalls(outputs, not later, functions, _given_one_size(later))
            ops.append(("rows to and from dicts", calls))
    return ops


def _leading_geometry(name: str, transforms: Sequence[Transform]) -> list[GeometricOp]:
    """The geometric ops that work on this column before anything else can."""
    built_in = takewhile(lambda transform: isinstance(transform, Op), transforms)
    own = (op for op in built_in if getattr(op, "name", None) == name)
    leading = takewhile(lambda op: isinstance(op, GeometricOp), own)
    return [op for op in leading if isinstance(op, GeometricOp)]


def _given_one_size(transforms: Sequence[Transform]) -> frozenset[str]:
    """The columns whose images may differ in size before these transforms."""
    sizing = [t for t in transforms if isinstance(t, GeometricOp) and t.gives_one_size]
    return frozenset(op.name for op in sizing if op in _leading_geometry(op.name, transforms))
