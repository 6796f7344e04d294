"""Infers an Image, Mask or Tensor spec for bytes that are encoded images or serialized tensors."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import replace

from ..chunk import MAX_GROWTH
from ..extras import require
from ..features import Image, Mask, Tensor, describe_tensor, filled_bytes, named_like_mask

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP")
_EXACT_FORMATS = {"PNG", "GIF", "BMP"}
_HARMLESS_BYTES = 2**22  # a tensor may expand to this size, however small its record is


def image_spec(key: str, values: Sequence[bytes], hints: list[str]) -> Image | None:
    """A spec that decodes all these images, with a shape if they share one. None if any is bad.

    Pictures may have a palette or be grey too, so only the key can show that these are masks.
    """
    pillow = require("PIL.Image", "image")
    try:
        with warnings.catch_warnings(action="ignore"):
            opened = (pillow.open(io.BytesIO(value), formats=_FORMATS) for value in values)
            headers = {(image.format, image.mode, image.height, image.width) for image in opened}
    except Exception:  # Pillow's decoders raise all kinds
        return None
    formats, modes = {header[0] for header in headers}, {header[1] for header in headers}
    sizes = {header[2:] for header in headers}
    shape = sizes.pop() if len(sizes) == 1 else None
    wide = {mode for mode in modes if mode.startswith("I")}
    if formats <= _EXACT_FORMATS and modes - wide <= {"1", "L", "P"}:
        mask = Mask("uint16" if wide else "uint8")
        if named_like_mask(key):
            return replace(mask, shape=shape)
        if "P" in modes:
            hints.append(
                f"the images in {key!r} have a palette, and come as colours. If they are masks, "
                f"sl.{mask!r} gives their class numbers."
            )
    if modes == wide:
        return Image(1, shape, dtype="uint16")
    return Image(1 if modes <= {"1", "L"} else 4 if modes == {"RGBA"} else 3, shape)


def tensor_spec(values: Sequence[bytes]) -> Tensor | None:
    """A spec that decodes all these tensors, with None for each axis whose size varies.

    Returns None if a value is not a tensor, or if they differ in dtype or number of axes.
    """
    described = set(map(describe_tensor, values))
    found = [tensor for tensor in described if tensor]
    if None in described or len({(dtype, len(shape)) for dtype, shape in found}) != 1:
        return None
    axes = zip(*(shape for _, shape in found), strict=True)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes]
    # A TensorProto can store one value to fill a huge shape. A fully known shape lifts the limit on
    # that expansion, which only the user may do.
    credible = max(_HARMLESS_BYTES, MAX_GROWTH * max(map(len, values)))
    if None not in shape and max(map(filled_bytes, values)) > credible:
        shape[0] = None
    return Tensor(found[0][0], shape)
