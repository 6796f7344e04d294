"""Draws the output of `shardline preview`: a grid of images, with their labels, boxes and masks."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardline_loader.data import Array
from shardline_workers.extras import require

from ._preview_content import LabelledImage

_GAP, _CAPTION, _FONT_SIZE = 6, 18, 12
_BOX_COLOUR = (255, 40, 40)
_BAD_COLOUR = (225, 225, 225)
_HUE_STEP = 158  # of 255: near the golden angle, so that neighbouring classes differ most


def tile(labelled: LabelledImage, side: int) -> Any:
    """Draws one grid cell as a Pillow image. Small images are enlarged without smoothing."""
    pillow, drawing = require("PIL.Image", "image"), require("PIL.ImageDraw", "image")
    image = pillow.fromarray(np.ascontiguousarray(labelled.pixels))
    scale = side / max(image.size)
    size = [max(1, round(length * scale)) for length in image.size]
    image = image.resize(size, pillow.NEAREST if scale > 1 else pillow.LANCZOS)
    if labelled.mask is not None:
        colours = _class_colours(labelled.mask).resize(size, pillow.NEAREST)
        image.paste(colours, mask=colours)
    pen = drawing.Draw(image)
    for box in np.nan_to_num(labelled.boxes).clip(0, 1):
        corners = np.sort(box.reshape(2, 2), axis=0) * np.subtract(size, 1)
        pen.rectangle(corners.round().ravel().tolist(), outline=_BOX_COLOUR)
    return _cell(image, labelled.label, side)


def bad_tile(label: str, side: int) -> Any:
    """Draws the cell of a record that can't be shown: a red cross."""
    image = require("PIL.Image", "image").new("RGB", (side, side), _BAD_COLOUR)
    pen = require("PIL.ImageDraw", "image").Draw(image)
    for line in ((0, 0, side, side), (0, side, side, 0)):
        pen.line(line, _BOX_COLOUR, width=3)
    return _cell(image, label, side)


def _class_colours(mask: Array) -> Any:
    """A half-transparent picture with a hue for each class. Class 0 is clear."""
    pillow = require("PIL.Image", "image")
    full = np.full(mask.shape, 255, np.uint8)
    planes = (mask * _HUE_STEP % 255).astype(np.uint8), full, full
    colours = pillow.merge("HSV", [pillow.fromarray(plane) for plane in planes]).convert("RGB")
    colours.putalpha(pillow.fromarray((mask != 0) * np.uint8(128)))
    return colours


def _cell(image: Any, label: str, side: int) -> Any:
    pillow, drawing = require("PIL.Image", "image"), require("PIL.ImageDraw", "image")
    cell = pillow.new("RGB", (side, side + _CAPTION), "white")
    cell.paste(image, ((side - image.width) // 2, side - image.height))
    font = require("PIL.ImageFont", "image").load_default(_FONT_SIZE)
    caption = _fitted(label, font, side)
    drawing.Draw(cell).text(
        ((side - font.getlength(caption)) / 2, side + 2), caption, "black", font
    )
    return cell


def _fitted(label: str, font: Any, width: int) -> str:
    """Cuts a label to `width` pixels, and escapes non-ASCII, which Pillow's font mostly lacks."""
    text = "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in label[:width])
    if font.getlength(text) <= width:
        return text
    while text and font.getlength(text + "...") > width:
        text = text[:-1]
    return text + "..."


def sheet(tiles: Sequence[Any]) -> bytes:
    """Arranges the tiles in a roughly square grid, and returns it as a PNG file's bytes."""
    columns = math.ceil(math.sqrt(len(tiles)))
    rows = math.ceil(len(tiles) / columns)
    width, height = (length + _GAP for length in tiles[0].size)
    size = columns * width + _GAP, rows * height + _GAP
    page, file = require("PIL.Image", "image").new("RGB", size, "white"), io.BytesIO()
    for number, cell in enumerate(tiles):
        row, column = divmod(number, columns)
        page.paste(cell, (_GAP + column * width, _GAP + row * height))
    page.save(file, "PNG")
    return file.getvalue()
