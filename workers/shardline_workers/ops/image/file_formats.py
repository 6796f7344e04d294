"""Encodes one image's pixels as a JPEG, PNG or WebP file, and says what each format can hold."""

import io
import struct
import zlib
from typing import NamedTuple

import numpy as np

from shardline_loader.data import Array
from shardline_workers.extras import require


class Format(NamedTuple):
    """What a file format can hold."""

    channels: dict[str, tuple[int, ...]]  # by dtype
    max_side: int


_ANY = (1, 2, 3, 4)
FORMATS = {
    "jpeg": Format({"uint8": (1, 3)}, 65_500),
    "png": Format({"uint8": _ANY, "uint16": _ANY, "float32": (1,)}, 2**31 - 1),
    "webp": Format({"uint8": _ANY}, 16_383),
}

_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channels
_PNG_UP_FILTER = 2


def file_of(pixels: Array, format: str, quality: int) -> bytes:
    """Encode pixels of shape (height, width, channels), which the format must be able to hold."""
    pixels = np.ascontiguousarray(pixels)
    if pixels.dtype.name == "uint16":
        return _wide_png(pixels)
    if pixels.dtype.name == "float32":  # as sl.Image reads it: four channels of bytes
        pixels = pixels.astype("<f4").view(np.uint8)
    image = require("PIL.Image", "image").fromarray(
        pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    )
    options: dict[str, dict[str, object]] = {
        "jpeg": {"quality": quality, "subsampling": "4:2:0" if image.mode == "RGB" else "4:4:4"},
        "webp": {"lossless": True, "exact": True},  # keeps the colours of transparent pixels
    }
    image.save(file := io.BytesIO(), format, **options.get(format, {}))
    return file.getvalue()


def _wide_png(pixels: Array) -> bytes:
    """A PNG of 16 bits per channel, which Pillow writes only for grey."""
    height, width, channels = pixels.shape
    rows = pixels.astype(">u2").reshape(height, -1).view(np.uint8)
    lines = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, _PNG_UP_FILTER, axis=1)
    header = struct.pack(">IIBB3x", width, height, 16, _PNG_COLOUR_TYPES[channels])
    parts = b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(part) - 4).to_bytes(4) + part + zlib.crc32(part).to_bytes(4) for part in parts
    )
