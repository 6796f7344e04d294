"""Draws the output of `shardline preview`: a grid of images, with their labels and boxes."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardline_workers.extras import require

from ._preview_content import LabelledImage

_GAP, _CAPTION, _FONT_SIZE = 6, 18, 12
_BOX_COLOUR = (255, 40, 40)


def tile(labelled: LabelledImage, side: int) -> Any:
    """Draws one grid cell as a Pillow image. Small images are enlarged without smoothing."""
    pillow, drawing = require("PIL.Image", "image"), require("PIL.ImageDraw", "image")
    image = pillow.fromarray(np.ascontiguousarray(labelled.pixels))
    scale = side / max(image.size)
    size = [max(1, round(length * scale)) for length in image.size]
    image = image.resize(size, pillow.NEAREST if scale > 1 else pillow.LANCZOS)
    pen = drawing.Draw(image)
    for box in np.nan_to_num(labelled.boxes).clip(0, 1):
        corners = np.sort(box.reshape(2, 2), axis=0) * np.subtract(size, 1)
        pen.rectangle(corners.round().ravel().tolist(), outline=_BOX_COLOUR)
    cell = pillow.new("RGB", (side, side + _CAPTION), "white")
    cell.paste(image, ((side - size[0]) // 2, side - size[1]))
    font = require("PIL.ImageFont", "image").load_default(_FONT_SIZE)
    caption = _fitted(labelled.label, font, side)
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
