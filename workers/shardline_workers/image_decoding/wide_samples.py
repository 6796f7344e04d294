"""Reads images of more than 8 bits per channel through Pillow, which only keeps them for grey."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardline_loader.data import Array

from . import tiff_layouts

_PNG_DEPTH_AT = 24
_LUMA = np.array([19595, 38470, 7471])  # Pillow's weights, in 65,536ths


def bits(image: Any, data: Any) -> int:
    """The bits per channel that a PNG or TIFF stores. Other formats count as 8."""
    if image.format == "TIFF":
        return tiff_layouts.bits(image)
    return int(data[_PNG_DEPTH_AT]) if image.format == "PNG" else 8


def is_wide(image: Any, data: Any) -> bool:
    """Whether the image has more than 8 bits per channel. Call this before loading `image`."""
    if image.format == "TIFF":
        return tiff_layouts.bits(image) > 8
    if image.format == "PPM" and image.mode == "RGB":
        decoder, _, _, arguments = image.tile[0]
        return bool(decoder != "raw" and arguments[-1] > 255)
    return bool(image.mode == "I" or bits(image, data) == 16)


def read(data: Any, opened: Callable[[Any], Any]) -> Array:
    """The stored values, of shape (height, width, channels): grey, grey and alpha, RGB or RGBA.

    `opened` opens a file's bytes as a Pillow image.
    """
    image = opened(data)
    decoder, _, start, arguments = image.tile[0]
    if image.format == "PPM" and image.mode == "RGB":  # as grey of three times the width
        kind = 2 if decoder == "ppm_plain" else 5
        header = b"P%d %d %d %d\n" % (kind, 3 * image.width, image.height, arguments[-1])
        return read(header + data[start:], opened).reshape(image.height, image.width, 3)
    layout = arguments if isinstance(arguments, str) else arguments[0]
    if len(image.getbands()) == 1:
        if decoder == "libtiff":  # which gives native byte order, whatever the file's is
            layout = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}.get(layout)
            return _unpacked(image, layout)[..., None]
        return np.array(image)[..., None]
    if layout == "LA;16B":
        return _unpacked(image, "RGBA").view(">u2")
    # Pillow keeps the high bytes, so the opposite byte order gives the low ones.
    low = _unpacked(opened(data), layout[:-1] + ("L" if layout.endswith("B") else "B"))
    pixels: Array = np.array(image).astype(np.uint16) << 8 | low
    return pixels


def colours(pixels: Array) -> Array:
    """The pixels without their alpha channel."""
    return pixels[..., : 1 if pixels.shape[-1] < 3 else 3]


def with_channels(pixels: Array, channels: int) -> Array:
    """Convert uint16 pixels to 1 to 4 channels, as Pillow does for 8-bit ones."""
    colour = colours(pixels)
    if channels == 1:
        grey = colour if colour.shape[-1] == 1 else (colour @ _LUMA[:, None] + 2**15) >> 16
        return np.ascontiguousarray(grey, np.uint16)
    result = np.empty((*pixels.shape[:2], channels), np.uint16)
    result[..., :3] = with_channels(pixels, 1) if channels == 2 else colour
    if channels != 3:
        result[..., -1] = 2**16 - 1 if pixels.shape == colour.shape else pixels[..., -1]
    return result


def _unpacked(image: Any, layout: str | None) -> Array:
    """Loads the image as if its bytes had this layout, which Pillow calls a raw mode."""
    for number, tile in enumerate(image.tile if layout else []):
        arguments = layout if isinstance(tile[3], str) else (layout, *tile[3][1:])
        image.tile[number] = getattr(tile, "_make", tuple)((*tile[:3], arguments))
    return np.array(image)
