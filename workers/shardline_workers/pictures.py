"""Decoding one image, told apart by its content: JPEG with simplejpeg, the rest with Pillow."""

import io
import warnings
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.columns import Array
from shardline_loader.errors import Error, printable
from shardline_loader.native import _core

from .extras import require
from .magic import stand_in

# Not all that Pillow reads, since for some formats it runs other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_JPEG_SPACES = {1: "GRAY", 3: "RGB", 4: "RGBA"}
_PILLOW_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_PNG_DEPTH_AT = 24
_TELLING_BYTES = 1024  # enough to tell what a file is instead of an image


class BadImage(Exception):
    """Its text follows the words "the image"."""


def _damaged(error: Exception) -> BadImage:
    return BadImage(f"is damaged ({printable(str(error))}). Replace it, or set skip_errors=.")


class Box(NamedTuple):
    top: float
    left: float
    height: float
    width: float


class Picture:
    """An encoded image, of which only the header has been read."""

    def __init__(self, data: Any, channels: int, dtype: str, max_pixels: int) -> None:
        self._data, self._channels, self._dtype = data, channels, dtype
        self._fast = False  # whether simplejpeg takes it
        if dtype == "uint8" and bytes(data[:2]) == b"\xff\xd8":
            try:
                header = require("simplejpeg", "image").decode_jpeg_header(data)
                self.height, self.width, space, _ = header
                self._fast = space not in ("CMYK", "YCCK")
            except (ValueError, KeyError):
                pass  # unusual or damaged: Pillow reads it, or says why not
        if not self._fast:
            self.width, self.height = self._open().size
        if self.height * self.width > max_pixels:
            raise BadImage(
                f"has {self.width:,} by {self.height:,} pixels, and the limit is {max_pixels:,}. "
                "Shrink it, or raise Options(max_image_pixels=)."
            )

    def decode(self) -> Array:
        return self.decode_part(Box(0, 0, self.height, self.width))[0]

    def decode_part(self, box: Box, shrink: int = 1) -> tuple[Array, Box]:
        """Pixels that include the box, and where it lies in them.

        They may be smaller by the factor `shrink`, which is 1, 2, 4 or 8.
        """
        if self._fast:
            try:
                return self._decode_jpeg(box, shrink)
            except ValueError as error:
                # simplejpeg also refuses the harmless flaws that many real files have. Pillow
                # takes those, but would fill in missing pixels with grey.
                if "premature end" in str(error).lower():
                    raise _damaged(error) from None
        try:
            return self._decode_with_pillow(), box
        except (BadImage, Error, MemoryError):
            raise
        except Exception as error:  # Pillow's decoders raise all kinds
            raise _damaged(error) from None

    def _decode_jpeg(self, box: Box, shrink: int) -> tuple[Array, Box]:
        """The library can't crop, so it is given a smaller JPEG, cut losslessly from this one."""
        jpeg, margin = require("simplejpeg", "image"), shrink - 1  # for the chroma's neighbours
        top, left = max(0, int(box.top) - margin), max(0, int(box.left) - margin)
        bottom = min(self.height, int(box.top + box.height) + margin)
        right = min(self.width, int(box.left + box.width) + margin)
        cropped = _core.crop_jpeg(self._data, left, top, right - left, bottom - top)
        data, left, top = cropped or (self._data, 0, 0)
        least = {}
        if shrink > 1:
            height, width, *_ = jpeg.decode_jpeg_header(data)
            # The library takes the smallest of its eighths that gives this size. In a tiny image
            # that may not be ours.
            shrink = shrink if max(height, width) >= 16 else 1
            least = {"min_height": -(-height // shrink), "min_width": -(-width // shrink)}
        pixels = jpeg.decode_jpeg(data, _JPEG_SPACES[self._channels], **least)
        y, x = (box.top - top) / shrink, (box.left - left) / shrink
        return pixels, Box(y, x, box.height / shrink, box.width / shrink)

    def _open(self) -> Any:
        pillow = require("PIL.Image", "image")
        try:
            with warnings.catch_warnings(action="ignore"):  # of its size, which we check ourselves
                return pillow.open(io.BytesIO(self._data), formats=_FORMATS)
        except pillow.DecompressionBombError as error:
            raise BadImage(
                f"is past Pillow's own limit, which holds whatever max_image_pixels is ({error}). "
                "Shrink it."
            ) from None
        except Exception:
            if other := stand_in(bytes(self._data[:_TELLING_BYTES])):
                raise BadImage(f"is {other[0]}. {other[1]}") from None
            raise BadImage(
                f"is in no known format: it starts with {bytes(self._data[:16])!r}. "
                "Use sl.Raw for raw pixels, or sl.Fixed('bytes')."
            ) from None

    def _decode_with_pillow(self) -> Array:
        image = self._open()
        image.load()
        if image.mode == "F":
            if self._dtype != "float32":
                raise BadImage("holds floats. Use sl.Image(channels=1, dtype='float32').")
            return np.array(image)[..., None]
        if self._dtype == "float32":
            if image.mode != "RGBA":
                raise BadImage("holds no float32 values, which take a PNG of four channels.")
            return np.array(image).view("<f4")
        if image.mode.startswith("I"):
            stored = np.array(image)
            if ((grey := stored.astype(np.uint16)) != stored).any():
                raise BadImage(
                    "has values outside 0 to 65,535. Use sl.Fixed('bytes'), and decode it in a "
                    "transform."
                )
            if self._dtype == "uint16":
                opaque = np.full_like(grey, 2**16 - 1)
                return np.stack([grey, grey, grey, opaque][: self._channels], axis=-1)
            image = require("PIL.Image", "image").fromarray((grey >> 8).astype(np.uint8))
        elif self._dtype == "uint16" and image.format == "PNG" and self._data[_PNG_DEPTH_AT] == 16:
            raise BadImage(
                "has 16-bit colour, of which only 8 bits can be read. Use dtype='uint8'."
            )
        if image.mode == "P":
            image = image.convert("RGBA")
        pixels = np.array(image.convert(_PILLOW_MODES[self._channels]))
        pixels = pixels.reshape(self.height, self.width, self._channels)
        return pixels * np.uint16(257) if self._dtype == "uint16" else pixels
