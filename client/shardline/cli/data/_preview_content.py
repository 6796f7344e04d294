"""Finding a picture, its label and its boxes among a record's values."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shardline_loader.data import Array
from shardline_loader.tasks import Settings
from shardline_workers.image_decoding import BadImage, ImageDecoder
from shardline_workers.parsing import BYTES, FLOAT, INT64

from ._record_contents import Contents, List

# Such as image_raw and image/data, but not image/object/bbox/xmin.
_PICTURE_KEY = re.compile(
    r"(image|img|pixel|frame|rgb)[^/]*(/(raw|data|bytes|encoded))?$", re.IGNORECASE
)
# The likeliest first.
_LABEL_KEYS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(label|class)[_/]?(name|text)s?$",
        r"(^|/)(labels?|class|y)$",
        r"label|class|^y_",
        r"(instruction|caption)$",
    )
]
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LEAST_SIDE = 8  # of a square that is taken for a picture by its size

Shape: TypeAlias = tuple[int, int]  # height and width


class Pictured(NamedTuple):
    pixels: Array  # uint8, height by width by RGB
    label: str
    boxes: Array  # lines of left, top, right and bottom, as fractions of the picture


def values_of(contents: Contents) -> dict[str, List]:
    """A feature list stands for its first step."""
    return {key: steps[0] for key, steps in contents.steps.items() if steps} | contents.lists


@dataclass(frozen=True)
class Pixels:
    """How raw pixels lie. Encoded images say that themselves."""

    shape: tuple[int, ...] | None
    dtype: str
    channels_first: bool

    def find_key(self, values: Mapping[str, List]) -> str | None:
        """An encoded image, or else raw pixels. Many lists are square, so that is not enough."""
        keys = sorted(values, key=lambda key: not _PICTURE_KEY.search(key))
        encoded = (key for key in keys if _encoded(values[key]))
        raw = (
            key
            for key in keys
            if self.could_be(key, values)
            and (_PICTURE_KEY.search(key) or self._stated(self._flat(values[key]).size, values))
        )
        return next(chain(encoded, raw), None)

    def could_be(self, key: str, values: Mapping[str, List]) -> bool:
        """Whether the key has as many values as a raw picture, and is no text."""
        size = self._flat(values[key]).size
        return bool(self._shape(size, values, _LEAST_SIDE)) and not _is_text(values[key])

    def read(self, key: str, values: Mapping[str, List]) -> Array:
        """Of several encoded images, the first."""
        stored = values.get(key, (0, ()))
        if not len(stored[1]):
            raise BadImage("is missing.")
        if picture := _encoded(stored):
            try:
                return picture.decode()
            except BadImage:  # it may have more bits or bands than three bytes hold
                deep = ImageDecoder(stored[1][0], 4, "uint16", Settings().max_image_pixels)
                return _as_bytes(deep.decode()[..., :3])
        flat = self._flat(stored)
        if not (shape := self._shape(flat.size, values, least_side=2)):
            fit = f"don't fit the shape {self.shape}" if self.shape else "are no square"
            raise BadImage(
                f"is in no known format, and its {flat.size:,} values {fit}. "
                "For raw pixels, give --shape and --dtype."
            )
        if self.channels_first:
            pixels = flat.reshape(-1, *shape).transpose(1, 2, 0)
        else:
            pixels = flat.reshape(*shape, -1)
        return np.broadcast_to(_as_bytes(pixels[..., :3]), (*shape, 3))

    def _flat(self, stored: List) -> Array:
        kind, values = stored
        if kind != BYTES:
            return np.array(values, np.float32 if kind == FLOAT else np.int64)
        whole = len(values) and not len(values[0]) % np.dtype(self.dtype).itemsize
        return np.frombuffer(values[0] if whole else b"", self.dtype)

    def _shape(self, size: int, values: Mapping[str, List], least_side: int) -> Shape | None:
        if (stated := self._stated(size, values)) or self.shape:
            return stated
        for channels in (1, 3):
            side = math.isqrt(size // channels)
            if side * side * channels == size and side >= least_side:
                return side, side
        return None

    def _stated(self, size: int, values: Mapping[str, List]) -> Shape | None:
        """The shape that the user or else the record gives, if so many values fit it."""
        if self.shape:
            height, width, *channels = self.shape
        else:
            height, width, channels = _side("height", values), _side("width", values), []
        fits = size and size in (height * width * count for count in channels or (1, 3, 4))
        return (height, width) if fits else None


def _encoded(stored: List) -> ImageDecoder | None:
    kind, values = stored
    if kind != BYTES or not len(values):
        return None
    try:
        return ImageDecoder(values[0], 3, "uint8", Settings().max_image_pixels)
    except BadImage:
        return None


def _is_text(stored: List) -> bool:
    return stored[0] == BYTES and stored[1][0].decode(errors="surrogateescape").isprintable()


def _side(name: str, values: Mapping[str, List]) -> int:
    """From a key such as height, image/height or image_height. 0 unless it could be a picture's."""
    for key, (kind, numbers) in values.items():
        if re.split("[/_]", key)[-1] == name and kind == INT64 and len(numbers) == 1:
            return int(numbers[0]) if numbers[0] > 1 else 0
    return 0


def _as_bytes(pixels: Array) -> Array:
    """Other values than bytes are stretched from black to white."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
    values -= values.min()
    stretched: Array = (values / (values.max() or 1) * 255).round().astype(np.uint8)
    return stretched


def find_label_key(values: Mapping[str, List], image_key: str) -> str | None:
    keys = [key for key in values if key != image_key]
    return next((key for pattern in _LABEL_KEYS for key in keys if pattern.search(key)), None)


def label_of(stored: List, names: Sequence[str]) -> str:
    """Each different value once."""

    def text(value: Any) -> str:
        if isinstance(value, bytes):
            return value[:200].decode(errors="replace")
        if isinstance(value, float):
            return f"{value:g}"
        return names[value] if 0 <= value < len(names) else str(value)

    return ", ".join(dict.fromkeys(map(text, stored[1])))


def boxes_of(values: Mapping[str, List]) -> Array:
    """The object detection API has a list for each side. TFDS has one list, with y before x."""
    floats = {key: numbers for key, (kind, numbers) in values.items() if kind == FLOAT}
    for key, numbers in floats.items():
        if key.endswith("xmin"):
            sides = [floats.get(key.removesuffix("xmin") + side, ()) for side in _CORNERS]
            if all(len(side) == len(numbers) for side in sides):
                return np.array(list(map(list, sides))).T
        if key.rpartition("/")[2] == "bbox" and not len(numbers) % 4:
            return np.array(numbers).reshape(-1, 4)[:, [1, 0, 3, 2]]
    return np.empty((0, 4))
