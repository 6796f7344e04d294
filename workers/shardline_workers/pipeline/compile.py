"""Builds a pipeline's stages from its features and transforms, and fuses adjacent ones.

The order is: parse, decode images, the transforms, then `outputs=`. Where Windows or a clip picks
frames, they are decoded after that. A shuffled loader may divide
the stages: the *early* ones run as records are read, and the *late* ones after the shuffle.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from shardline_loader.errors import TransformError, printable

from ..chunk import Op
from ..features import TEXT, FeatureSpec, Fixed, Image, Resolve, Steps, Tensor, VarLen, with_hashing
from ..functions import (
    AfterShuffle,
    ApplyOutputs,
    Batched,
    CarriedGenerators,
    CheckStepPadding,
    ColumnCall,
    FunctionCall,
    Outputs,
    PadTensors,
    ProtectPadding,
    RowCalls,
    RowFunction,
    columns_of,
)
from ..ops import (
    Clip,
    ColumnOp,
    GeometricOp,
    Hash,
    ManyColumnsOp,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    ResizeAndFlip,
    Stack,
    with_masks_marked,
)
from ..sequences import RowMaker, Windows

Transform: TypeAlias = Op | RowFunction | Batched
Parser: TypeAlias = Callable[..., Op]  # builds the parsing op from the features, as Parse does

_PARSE, _DECODE, _PICKED = "parse", "decode images", "gather and decode steps"


class Stage(NamedTuple):
    """One step of a pipeline."""

    label: str  # in errors and statistics
    op: Op
    number: int  # seeds the op's random draws, so it must not depend on what is fused


def stages(
    features: Mapping[str, FeatureSpec],
    transforms: Sequence[Transform],
    outputs: Outputs,
    prefix: str,
    parser: Parser | None,
) -> list[Stage]:
    """The stages in order. `prefix` starts the transforms' labels, to name a Mix's dataset."""
    ops = _ops(features, with_masks_marked(features, transforms), outputs, prefix)
    first = 1 if features else 0  # all decoding counts as one stage
    fused = _with_flips_fused([Stage(*op, n) for n, op in enumerate(ops, first)])
    parsed, fused = _with_hashing_fused(features, fused) if parser else (features, fused)
    picks = _picking_stages(fused)
    checked = [
        protected._replace(op=CheckStepPadding(protected.op, pads, picked=0 < picks <= place))
        if not isinstance(stage.op, Clip) and (pads := _step_pads(features, columns_of(stage.op)))
        else protected
        for place, (stage, protected) in enumerate(
            zip(fused, _with_padding_protected(fused), strict=True)
        )
    ]
    decoding = _decoding(features, transforms, [stage.op for stage in fused], picks)
    found = [Stage(_PARSE, parser(parsed), 0)] if features and parser else []
    for place in range(len(checked) + 1):
        found += decoding[place] + checked[place : place + 1]
    return found


def _decoding(
    features: Mapping[str, FeatureSpec],
    transforms: Sequence[Transform],
    ops: Sequence[Op],
    picks: int,
) -> dict[int, list[Stage]]:
    """The decoding stages, by the op that they come before. The first `picks` ops pick frames."""
    found: dict[int, list[Stage]] = defaultdict(list)
    leave = set()
    for name, feature in features.items():
        # A geometric op takes images still encoded, and decodes only what it needs.
        by_geometry = isinstance(feature, Image) and _leading_geometry(name, transforms)
        if (deferred := feature._deferred_op(name)) is None or by_geometry:
            continue
        place = next((n for n, op in enumerate(ops[:picks]) if _needs_values(op, name)), picks)
        single = isinstance(feature, Image) and not (picks and isinstance(ops[picks - 1], Windows))
        if not picks or place < picks or single:
            found[place].append(Stage(_DECODE, deferred, 0))
        elif _takes_encoded_frames(name, ops[picks:]):
            leave.add(name)
    if picks:
        resolve = Resolve(leave=frozenset(leave), last=picks == len(ops))
        found[picks].insert(0, Stage(_PICKED, resolve, 0))
    return found


def _takes_encoded_frames(name: str, ops: Sequence[Op]) -> bool:
    """Whether the first op on this column gives it one size, and moves no masks or boxes."""
    op = next((op for op in ops if _may_use(op, name)), None)
    if not isinstance(op, GeometricOp) or op._on_mask or columns_of(op) != [name]:
        return False
    return (op.resize if isinstance(op, ResizeAndFlip) else op)._gives_one_size


def _picking_stages(stages: Sequence[Stage]) -> int:
    """How many stages pick frames: those up to a Windows, or to the last clip among leading ops."""
    count = 0
    for number, stage in enumerate(stages, 1):
        if isinstance(stage.op, Windows):
            return number
        if isinstance(stage.op, Clip) and not any(
            isinstance(each.op, FunctionCall | RowMaker) for each in stages[:number]
        ):
            count = number
    return count


def _needs_values(op: Op, name: str) -> bool:
    """Whether the column must be decoded for this op."""
    return not isinstance(op, Clip | Windows) and _may_use(op, name)


def _may_use(op: Transform, name: str) -> bool:
    """Whether the transform may read or replace this column."""
    if isinstance(op, ManyColumnsOp):
        return name in op._names or (isinstance(op, Stack) and name == op.into)
    return not isinstance(op, ColumnOp) or name in columns_of(op)


def _ops(
    features: Mapping[str, FeatureSpec],
    transforms: Sequence[Transform],
    outputs: Outputs,
    prefix: str,
) -> list[tuple[str, Op]]:
    """The transforms' ops, and `outputs=`.

    There, a VarLen describes the documents that Pack takes, or the steps that a function gives to
    Windows.
    """

    def applied(specs: Outputs) -> list[tuple[str, Op]]:
        return [("outputs=", ApplyOutputs(specs))] if specs else []

    transforms = [t._for_features(features) if isinstance(t, RowMaker) else t for t in transforms]
    makers = ((n, each) for n, each in enumerate(transforms) if isinstance(each, RowMaker))
    place, maker = next(makers, (0, None))
    names = maker._names if maker else []
    ragged = {name: spec for name, spec in outputs.items() if isinstance(spec, VarLen)}
    declared = {name: ragged[name] for name in names if name in ragged}
    if isinstance(maker, Windows):
        declared = _declared_episodes(declared, transforms[:place])
    lists = {name: spec for name in names if (spec := _list_spec(features.get(name)))}
    final = {name: spec for name, spec in outputs.items() if name not in declared}
    return [
        *_transform_ops(transforms, range(place), lists | ragged, prefix),
        *applied(declared),
        *_transform_ops(transforms, range(place, len(transforms)), final, prefix),
        *applied(final),
        *_tensor_padding(features, outputs, bool(transforms)),
    ]


def _declared_episodes(specs: dict[str, VarLen], earlier: Sequence[Transform]) -> dict[str, VarLen]:
    """Those of these specs for columns of steps that describe them before Windows."""
    if all(isinstance(each, Op) for each in earlier):
        return {}
    for name, spec in specs.items():
        if spec.pad is not None or spec.length is not None:
            raise TransformError(
                f"outputs= declares the steps that a function gives to Windows in column {name!r}, "
                "so it takes no pad= or length=. Leave those out."
            )
    return specs


def _tensor_padding(
    features: Mapping[str, FeatureSpec], outputs: Outputs, transformed: bool
) -> list[tuple[str, Op]]:
    tensors = {n: f for n, f in features.items() if isinstance(f, Tensor) and n not in outputs}
    padded = {name: spec for name, spec in tensors.items() if spec.pad is not None}
    return [("pad tensors", PadTensors(padded, transformed))] if padded else []


def _list_spec(feature: FeatureSpec | None) -> VarLen | None:
    """What a function's result for Pack or Windows is taken to be, if it is not declared."""
    if isinstance(feature, Steps):
        step = feature.spec
        return VarLen(step.dtype, step.shape) if isinstance(step, Fixed) else None
    if isinstance(feature, VarLen) and feature.dtype not in TEXT:
        return VarLen(feature.dtype, feature.shape)
    return VarLen("int64")


def late_starts(features: Mapping[str, FeatureSpec], stages: Sequence[Stage]) -> list[int | None]:
    """The choices for the first late stage, as a ShardList has them.

    AfterShuffle functions are always late. Decoding may be, and so may all that follows a Windows,
    unless a plain function follows: that one's draws depend on the rows that are read with it.
    Built-in ops draw row by row. Pack and Windows need their records in order, so they are early.
    """
    calls = {n: stage.op for n, stage in enumerate(stages) if isinstance(stage.op, FunctionCall)}
    usual = next((number for number, call in calls.items() if call.after_shuffle), None)
    early = [number for number, call in calls.items() if not call.after_shuffle]
    early += [number for number, stage in enumerate(stages) if isinstance(stage.op, RowMaker)]
    pairs = enumerate(pairwise(stage.op for stage in stages), 1)
    starts = [n for n, (a, b) in pairs if isinstance(a, Clip | Windows) and isinstance(b, Resolve)]
    if any(feature._deferred_op(name) for name, feature in features.items()):
        starts.append(sum(stage.label == _PARSE for stage in stages))
    return [*(start for start in sorted(set(starts)) if start > max(early, default=-1)), usual]


def _step_pads(features: Mapping[str, FeatureSpec], names: Sequence[str]) -> dict[str, Any]:
    """The pad value of each of these columns that is read as Steps of a padded VarLen."""
    inner = {name: spec.spec for name in names if isinstance(spec := features.get(name), Steps)}
    padded = {name: spec for name, spec in inner.items() if isinstance(spec, VarLen)}
    return {name: spec.pad for name, spec in padded.items() if spec.pad is not None}


def _with_padding_protected(stages: list[Stage]) -> list[Stage]:
    """Wrap each op that follows a user's function, so that it leaves padding alone."""
    calls = [isinstance(stage.op, FunctionCall) for stage in stages]
    return [
        stage._replace(op=ProtectPadding(stage.op, last=all(calls[place + 1 :])))
        if any(calls[:place]) and not calls[place] and not isinstance(stage.op, RowMaker)
        else stage
        for place, stage in enumerate(stages)
    ]


def _with_flips_fused(stages: list[Stage]) -> list[Stage]:
    """Merge each resize with a RandomFlip that directly follows it on the same column."""
    fused: list[Stage] = []
    for stage in stages:
        first, flip = fused[-1].op if fused else None, stage.op
        if (
            isinstance(first, Resize | RandomResizedCrop)
            and isinstance(flip, RandomFlip)
            and columns_of(first) == columns_of(flip)
        ):
            label, _, number = fused.pop()
            both = ResizeAndFlip(first.name, resize=first, flip=flip)
            stage = Stage(f"{label} with {stage.label}", both, number)
        fused.append(stage)
    return fused


def _with_hashing_fused(
    features: Mapping[str, FeatureSpec], stages: list[Stage]
) -> tuple[Mapping[str, FeatureSpec], list[Stage]]:
    """Move hashing into the specs of the strings that a Hash is the first stage to use."""
    specs, kept = dict(features), list[Stage]()
    for stage in stages:
        if not isinstance(stage.op, Hash):
            kept.append(stage)
            continue
        left = {}
        for name, buckets in stage.op._buckets.items():
            used = any(_may_use(earlier.op, name) for earlier in kept)
            if not used and (spec := with_hashing(specs.get(name), buckets)):
                specs[name] = spec
            else:
                left[name] = buckets
        if left:
            kept.append(stage._replace(op=Hash(list(left), buckets=left)))
    return specs, kept


def _transform_ops(
    transforms: Sequence[Transform], numbers: range, outputs: Outputs, prefix: str
) -> list[tuple[str, Op]]:
    """These transforms' ops and labels. Consecutive row functions of one kind become one op."""
    ops: list[tuple[str, Op]] = []
    functions: dict[str, RowFunction] = {}
    carried: list[CarriedGenerators] = []
    for number, transform in zip(numbers, transforms[numbers.start :], strict=False):
        # The label includes the transform's position, since names need not be unique.
        label = printable(f"{prefix}transform[{number}] {transform!r}")
        later = transforms[number + 1 :]
        marks = bool(outputs) or any(isinstance(each, Op) for each in later)
        if isinstance(transform, Op):
            ops.append((label, transform))
        elif isinstance(transform, Batched):
            carried.append(CarriedGenerators([transform.function], carried))
            call = ColumnCall(outputs, not later, marks, carried[-1], label, transform)
            ops.append((label, call))
        else:
            functions[label] = transform
            if not later or not _share_a_stage(transform, later[0]):
                carried.append(
                    CarriedGenerators([each.function for each in functions.values()], carried)
                )
                any_size = _given_one_size(later)
                calls = RowCalls(outputs, not later, marks, carried[-1], functions, any_size)
                ops.append(("rows to and from dicts", calls))
                functions = {}
    return ops


def _share_a_stage(function: RowFunction, following: Transform) -> bool:
    late = isinstance(function, AfterShuffle), isinstance(following, AfterShuffle)
    return isinstance(following, RowFunction) and late[0] == late[1]


def _leading_geometry(name: str, transforms: Sequence[Transform]) -> list[GeometricOp]:
    """The geometric ops on this column that run before any other transform can touch it."""
    leading = []
    for op in transforms:
        if isinstance(op, GeometricOp) and name in (op.name, *op._masks):
            leading.append(op)
        elif op.name == name if isinstance(op, ColumnOp) else _may_use(op, name):
            break
    return leading


def _given_one_size(transforms: Sequence[Transform]) -> frozenset[str]:
    """The image columns that may vary in size here, since the next ops give them a fixed size."""
    names = {n for op in transforms if isinstance(op, GeometricOp) for n in (op.name, *op._masks)}
    leading = ((name, op) for name in names for op in _leading_geometry(name, transforms))
    return frozenset(name for name, op in leading if op._gives_one_size)
