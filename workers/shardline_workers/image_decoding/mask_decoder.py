"""Reads the values that a mask's file stores, without the scaling that Pillow gives to pictures."""

from contextlib import closing
from typing import Any

import numpy as np

from shardline_loader.data import Array

from . import tiff_layouts, wide_samples, with_pillow
from .decoder import ImageDecoder
from .with_pillow import BadImage

_EXACT_FORMATS = ("PNG", "GIF", "BMP", "TIFF")
_LOSSY_TIFFS = ("jpeg", "tiff_jpeg", "webp")
_MODES = ("1", "L", "P", "I", "I;16", "I;16B")  # Pillow's, for one channel of integers


class MaskDecoder(ImageDecoder):
    """Decodes a mask to an array of shape (height, width): its palette indexes or grey values.

    Raises BadImage, as ImageDecoder does, and also for a file that holds no such values.
    """

    def __init__(self, data: Any, dtype: str, max_pixels: int) -> None:
        super().__init__(data, 1, dtype, max_pixels)
        self._image = image = with_pillow.opened(data)
        if image.format not in _EXACT_FORMATS or image.info.get("compression") in _LOSSY_TIFFS:
            raise BadImage(
                f"is a {image.format} whose values may have been changed by compression or "
                "scaling. Store masks as PNG, or read this one with sl.Image(channels=1)."
            )
        if image.mode not in _MODES:
            raise BadImage(
                f"is no mask: it holds {'floats' if image.mode == 'F' else image.mode}, not "
                "palette indexes or whole grey values. Read it with sl.Image, and turn it into "
                "classes in a function."
            )
        if image.format == "TIFF" and (what := tiff_layouts.unreadable(image, data)):
            raise BadImage(f"is a TIFF with {what}, which sl.Mask can't read. Store it as a PNG.")

    def decode(self) -> Array:
        with with_pillow.reporting_damage():
            values = self._stored_values()
        if not np.can_cast(values.dtype, self._dtype):
            least, most, limits = int(values.min()), int(values.max()), np.iinfo(self._dtype)
            if least < limits.min or most > limits.max:
                wider = "uint16" if least >= 0 and most < 2**16 else "int64"
                raise BadImage(
                    f"has values from {least:,} to {most:,}, which {self._dtype} can't hold. "
                    f"Use sl.Mask(dtype={wider!r})."
                )
        return values.astype(self._dtype, copy=False)

    def _stored_values(self) -> Array:
        image, data = self._image, self._data
        is_tiff = image.format == "TIFF"
        if wide_samples.is_wide(image, data):
            values = wide_samples.read(data, with_pillow.opened)[..., 0]
            unsigned = is_tiff and values.dtype == np.int32 and not tiff_layouts.is_signed(image)
            return values.view(np.uint32) if unsigned else values
        bits = 1 if image.mode == "1" else wide_samples.bits(image, data)
        # Closing frees Pillow's copy of the pixels, as the decoders of a whole chunk stay alive.
        with closing(with_pillow.opened(data)) as loaded:
            values = np.array(loaded.convert("L") if image.mode == "1" else loaded)
        if image.mode == "P":
            return values
        if is_tiff and tiff_layouts.is_inverted(image):
            values = 255 - values
        if bits < 8:  # Pillow stretches these to 255
            values //= 255 // (2**bits - 1)
        return values.view(np.int8) if is_tiff and tiff_layouts.is_signed(image) else values
