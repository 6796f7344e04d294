"""Checks a dataset's geometric ops together, so that boxes and masks stay on their image."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from shardline_workers.chunk import Op
from shardline_workers.features import FeatureSpec, Image, Mask, Steps, named_like_mask

from .geometry import GeometricOp, RandomCrop
from .masks import ImageOp, needs_fill

T = TypeVar("T")
_FLAT = (), (1,)


def check_alignment(features: Mapping[str, FeatureSpec], transforms: Sequence[object]) -> None:
    """Raise ValueError if these transforms would move an image away from its boxes or masks.

    An empty list in `boxes=` or `masks=` says that an op leaves them behind on purpose.
    """
    _check_agreement(transforms, "boxes")
    _check_agreement(transforms, "masks")
    ops, masks = _geometric(transforms), _mask_columns(features, transforms)
    likely = {name for name, spec in features.items() if _looks_like_mask(name, spec)} - masks
    _check_random_ops(ops, masks | likely)
    for op in ops:
        blends = getattr(op, "interpolation", "nearest") != "nearest"
        if blends and op.name in likely and op.masks is None:
            raise ValueError(
                f"{op!r} would blend the classes of what seems to be a mask. Name it in masks= of "
                "the image's op, or use interpolation='nearest'. If it is no mask, give masks=[]."
            )
        if isinstance(op, RandomCrop) and op.padding:
            for name in (op.name, *op._masks):
                if name in masks and op._fill(name) is None:
                    raise ValueError(needs_fill(op, name))


def _looks_like_mask(name: str, spec: FeatureSpec) -> bool:
    """Whether it has a mask's name, and one channel of integers. Arrays have no Mask spec."""
    spec = spec.spec if isinstance(spec, Steps) else spec
    dtype, shape = str(getattr(spec, "dtype", "")), getattr(spec, "shape", None) or ()
    flat = spec.channels == 1 if isinstance(spec, Image) else len(shape) > 1 and shape[2:] in _FLAT
    return flat and "int" in dtype and named_like_mask(name)


def _check_random_ops(ops: list[GeometricOp], masks: set[str]) -> None:
    """Raise if a random op moves an image without its mask, or a mask without its image."""
    moved = {name for op in ops for name in op._masks}
    alone = [op for op in ops if op._draws and op.masks is None]
    # The name counts too, since arrays have no Mask spec and inferred specs come later.
    on_masks = [op.name for op in alone if op.name in masks or named_like_mask(op.name)]
    left_behind = [*on_masks, *sorted(masks - moved)]
    for op in alone:
        if op.name in moved:
            raise ValueError(
                f"{op!r} would move the mask away from its image. Apply it to the image instead, "
                f"with masks={op.name!r}."
            )
        if left_behind and op.name not in on_masks:
            raise ValueError(
                f"{op!r} would move the image away from the mask {left_behind[0]!r}. Give it "
                f"masks={left_behind[0]!r}, and give the mask no random op of its own. Or give it "
                "masks=[], if that is not this image's mask."
            )


def _check_agreement(transforms: Sequence[object], argument: str) -> None:
    """Compare each geometric op with the previous one on its column."""
    previous: dict[str, tuple[int, GeometricOp]] = {}
    for place, op in enumerate(transforms):
        if not isinstance(op, GeometricOp) or getattr(op, argument) == ():
            continue
        start, earlier = previous.get(op.name, (place, op))
        previous[op.name] = place, op
        one, other = (getattr(each, f"_{argument}") for each in (earlier, op))
        # A function between the two may have renamed the columns.
        renamed = one and other and not all(isinstance(t, Op) for t in transforms[start:place])
        if set(one) != set(other) and not renamed:
            raise ValueError(
                f"{earlier!r} and {op!r} disagree about {argument}=, so the {argument} would "
                f"not match the image. Give both the same, or give {argument}=[] to an op that is "
                "to move only the image."
            )


def with_masks_marked(features: Mapping[str, FeatureSpec], transforms: Sequence[T]) -> list[T]:
    """The transforms, with each image op whose own column is a mask told so."""
    masks = _mask_columns(features, transforms)
    return [
        op._for_mask() if isinstance(op, ImageOp) and op.name in masks else op for op in transforms
    ]


def _geometric(transforms: Sequence[object]) -> list[GeometricOp]:
    return [op for op in transforms if isinstance(op, GeometricOp)]


def _mask_columns(features: Mapping[str, FeatureSpec], transforms: Sequence[object]) -> set[str]:
    """The columns that have a Mask spec, or that an op names in `masks=`."""
    specs = {name: s.spec if isinstance(s, Steps) else s for name, s in features.items()}
    declared = {name for name, spec in specs.items() if isinstance(spec, Mask)}
    return declared.union(*(op._masks for op in _geometric(transforms)))
