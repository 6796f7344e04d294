"""Decodes an image with Pillow to the requested channels and dtype, unless that loses data."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardline_loader.data import Array
from shardline_loader.errors import Error, printable

from ..extras import require
from ..storage import download_placeholder
from . import tiff_layouts, wide_samples

# Only some of Pillow's formats, since for others it runs external programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_SNIFF_BYTES = 1024  # enough to recognize a file that is not an image
_TWELVE_BITS = 2**12
_PNG_COLOUR_TYPE_AT, _PNG_GREY_AND_ALPHA = 25, 4
_DECODE_IT_YOURSELF = (
    "Decode it in a transform, with a library such as tifffile: read the feature with "
    "sl.Fixed('bytes'), or give the files' paths to Dataset.from_arrays."
)


class BadImage(Exception):
    """An image can't be decoded as requested. The message continues "the image ..."."""


def damaged(error: object) -> BadImage:
    return BadImage(f"is damaged ({printable(str(error))}). Replace it, or set skip_errors=.")


@contextmanager
def reporting_damage() -> Iterator[None]:
    """Turn the errors of Pillow's decoders, which are of all kinds, into BadImage."""
    try:
        yield
    except (BadImage, Error, MemoryError):
        raise
    except Exception as error:
        raise damaged(error) from None


def opened(data: Any) -> Any:
    """Open the image with Pillow, which reads only its header. Raises BadImage if that fails."""
    pillow = require("PIL.Image", "image")
    try:
        with warnings.catch_warnings(action="ignore"):  # about the size, which is checked later
            return pillow.open(io.BytesIO(data), formats=_FORMATS)
    except pillow.DecompressionBombError as error:
        raise BadImage(
            f"is past Pillow's own limit, which holds whatever max_image_pixels is ({error}). "
            "Shrink it."
        ) from None
    except Exception:
        if other := download_placeholder(bytes(data[:_SNIFF_BYTES])):
            raise BadImage(f"is {other[0]}. {other[1]}") from None
        if bytes(data[:4]) in tiff_layouts.SIGNATURES:
            raise BadImage(
                "is a TIFF that is damaged, or has bands or a number type that Pillow can't read. "
                + _DECODE_IT_YOURSELF
            ) from None
        raise BadImage(
            f"is in no known format: it starts with {bytes(data[:16])!r}. "
            "Use sl.Raw for raw pixels, or sl.Fixed('bytes')."
        ) from None


def stored_channels(image: Any, data: Any) -> int:
    """The number of channels that holds all of the opened image's colours and transparency."""
    if image.format == "PNG" and data[_PNG_COLOUR_TYPE_AT] == _PNG_GREY_AND_ALPHA:
        return 2  # Pillow opens one of 16 bits as RGBA
    if image.mode == "P":
        return 4 if "transparency" in image.info else 3
    return 3 if image.mode == "CMYK" else len(image.getbands())


def decode(data: Any, channels: int, dtype: str) -> Array:
    """The pixels, of shape (height, width, channels). Pillow's errors for damage pass through."""
    image = opened(data)
    if image.format == "TIFF":
        image, data = _whole_tiff(image, data, channels)
    wide = wide_samples.is_wide(image, data)
    if image.mode == "F":
        if dtype != "float32":
            raise BadImage("holds floats. Use sl.Image(channels=1, dtype='float32').")
        return wide_samples.read(data, opened)
    if dtype == "float32":
        if image.mode != "RGBA" or wide:
            raise BadImage("holds no float32 values, which take a PNG of four 8-bit channels.")
        return np.array(image).view("<f4")
    if wide and dtype == "uint16":
        return wide_samples.with_channels(_uint16_samples(data), channels)
    if wide:
        image = _narrowed(image, data, channels)
    if image.mode == "P":
        image = image.convert("RGBA")
    pixels = np.atleast_3d(np.array(image.convert(_MODES[channels])))
    return pixels * np.uint16(257) if dtype == "uint16" else pixels


def _whole_tiff(image: Any, data: Any, channels: int) -> tuple[Any, Any]:
    """Return the image and bytes to decode so that no band or page is dropped, or raise."""
    if fourth_band := tiff_layouts.has_fourth_band(image):
        image = opened(data := tiff_layouts.with_band_as_alpha(image, data))
    if what := tiff_layouts.unreadable(image, data):
        raise BadImage(f"is a TIFF with {what}, which sl.Image can't read. {_DECODE_IT_YOURSELF}")
    if fourth_band and channels != 4:
        dtype = ", dtype='uint16'" if tiff_layouts.bits(image) > 8 else ""
        raise BadImage(f"has a fourth band that is not alpha. Use sl.Image(channels=4{dtype}).")
    if image.mode == "L" and tiff_layouts.is_signed(image):
        _check_range(np.array(image).view(np.int8))
    return image, data


def _narrowed(image: Any, data: Any, channels: int) -> Any:
    """Reduce 16-bit values to their high bytes.

    Raises for a TIFF, whose values are usually measurements, or if the result is almost black.
    """
    remedy = f"Use sl.Image(channels={channels}, dtype='uint16')."
    if image.format == "TIFF":
        _uint16_samples(data)  # raises where the remedy would fail too
        bits = tiff_layouts.bits(image)
        raise BadImage(f"is a TIFF of {bits}-bit values, which uint8 can't hold. {remedy}")
    if image.mode.startswith("I"):
        values = _uint16_samples(data)
        image = require("PIL.Image", "image").fromarray((values[..., 0] >> 8).astype(np.uint8))
    elif max(high for _, high in image.getextrema()[:3]) <= _TWELVE_BITS >> 8:
        values = wide_samples.colours(_uint16_samples(data))
    else:
        return image
    # Multiples of 257 are bytes that were widened, and lose nothing.
    if values.max() < _TWELVE_BITS and (values % 257).any():
        raise BadImage(
            f"has 16-bit values that reach only {values.max():,}, so as uint8 it would be almost "
            f"black. {remedy}"
        )
    return image


def _uint16_samples(data: Any) -> Array:
    _check_range(stored := wide_samples.read(data, opened))
    return stored.astype(np.uint16, copy=False)


def _check_range(stored: Array) -> None:
    if stored.min() < 0 or int(stored.max()) >= 2**16:
        raise BadImage(f"has values outside 0 to 65,535. {_DECODE_IT_YOURSELF}")
