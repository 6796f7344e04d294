"""Finds the image, label, boxes and mask among a record's features, for `shardline preview`.

There are no feature specs, so this module guesses from key names, value counts and file headers.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shardline_loader.data import Array
from shardline_loader.tasks import Settings
from shardline_workers.features import named_like_mask
from shardline_workers.image_decoding import BadImage, ImageDecoder, MaskDecoder
from shardline_workers.parsing import BYTES, FLOAT, INT64

from ._record_contents import Contents, StoredFeature

# Such as image_raw and image/data, but not image/object/bbox/xmin.
_IMAGE_KEY = re.compile(
    r"(image|img|pixel|frame|rgb)[^/]*(/(raw|data|bytes|encoded))?$", re.IGNORECASE
)
# Patterns for the label's key, with the likeliest first.
_LABEL_KEYS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(label|class)[_/]?(name|text)s?$",
        r"(^|/)(labels?|class|cls|y)$",
        r"label|class|^y_",
        r"(instruction|caption)$",
    )
]
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LEAST_SIDE = 8  # the smallest square that is guessed to be an image from its size alone

Shape: TypeAlias = tuple[int, int]  # height and width


class LabelledImage(NamedTuple):
    """An image with its label, bounding boxes and mask, ready to draw."""

    pixels: Array  # uint8, height by width by RGB
    label: str
    boxes: Array  # rows of left, top, right and bottom, as fractions of the image
    mask: Array | None  # class numbers, height by width


def values_of(contents: Contents) -> dict[str, StoredFeature]:
    """Returns a record's features by key. A feature list is represented by its first step."""
    return {key: steps[0] for key, steps in contents.steps.items() if steps} | contents.lists


@dataclass(frozen=True)
class ImageFinder:
    """Finds and decodes a record's image.

    The fields are the user's options for raw pixels. Encoded images carry their own layout.
    """

    shape: tuple[int, ...] | None
    dtype: str
    channels_first: bool

    def find_key(self, values: Mapping[str, StoredFeature]) -> str | None:
        """Returns the key of an encoded image, or else of raw pixels, or None.

        Many lists have a square length, so raw pixels also need an image-like key or a stated
        shape. Masks don't count.
        """
        keys = [key for key in values if not _is_mask(key, values[key])]
        keys.sort(key=lambda key: not _IMAGE_KEY.search(key))
        encoded = (key for key in keys if _decoder_for(values[key]))
        raw = (
            key
            for key in keys
            if self.could_be_raw(key, values)
            and (_IMAGE_KEY.search(key) or self._stated_shape(self._flat(values[key]).size, values))
        )
        return next(chain(encoded, raw), None)

    def could_be_raw(self, key: str, values: Mapping[str, StoredFeature]) -> bool:
        """Whether the feature has a plausible number of values for a raw image, and is not text."""
        size = self._flat(values[key]).size
        return bool(self._shape(size, values, _LEAST_SIDE)) and not _is_text(values[key])

    def read(self, key: str, values: Mapping[str, StoredFeature]) -> Array:
        """Returns the image as uint8 RGB. If the feature has several encoded images, the first."""
        stored = values.get(key, (0, ()))
        if not len(stored[1]):
            raise BadImage("is missing.")
        if decoder := _decoder_for(stored):
            try:
                return decoder.decode()
            except BadImage:  # it may have more bits or channels than 8-bit RGB
                deep = ImageDecoder(stored[1][0], 4, "uint16", Settings().max_image_pixels)
                return _as_uint8(deep.decode()[..., :3])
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
        return np.broadcast_to(_as_uint8(pixels[..., :3]), (*shape, 3))

    def _flat(self, stored: StoredFeature) -> Array:
        kind, values = stored
        if kind != BYTES:  # as floats, since Parquet's integers may be beyond int64
            return np.array(values, np.float64 if kind == INT64 else np.float32)
        whole = len(values) and not len(values[0]) % np.dtype(self.dtype).itemsize
        return np.frombuffer(values[0] if whole else b"", self.dtype)

    def _shape(
        self, size: int, values: Mapping[str, StoredFeature], least_side: int
    ) -> Shape | None:
        """Returns the stated height and width, or else those of a square with `size` values."""
        if (stated := self._stated_shape(size, values)) or self.shape:
            return stated
        for channels in (1, 3):
            side = math.isqrt(size // channels)
            if side * side * channels == size and side >= least_side:
                return side, side
        return None

    def _stated_shape(self, size: int, values: Mapping[str, StoredFeature]) -> Shape | None:
        """Returns the shape from --shape, or else from the record, if `size` values fit it."""
        if self.shape:
            height, width, *channels = self.shape
        else:
            height, width, channels = _side("height", values), _side("width", values), []
        fits = size and size in (height * width * count for count in channels or (1, 3, 4))
        return (height, width) if fits else None


def _decoder_for(stored: StoredFeature) -> ImageDecoder | None:
    kind, values = stored
    if kind != BYTES or not len(values):
        return None
    try:
        return ImageDecoder(values[0], 3, "uint8", Settings().max_image_pixels)
    except BadImage:
        return None


def _is_text(stored: StoredFeature) -> bool:
    return stored[0] == BYTES and stored[1][0].decode(errors="surrogateescape").isprintable()


def _side(name: str, values: Mapping[str, StoredFeature]) -> int:
    """Reads a size from a key such as height, image/height or image_height. 0 if none is usable."""
    for key, (kind, numbers) in values.items():
        if re.split("[/_]", key)[-1] == name and kind == INT64 and len(numbers) == 1:
            return int(numbers[0]) if numbers[0] > 1 else 0
    return 0


def _as_uint8(pixels: Array) -> Array:
    """Converts pixels to uint8. Other dtypes are rescaled so that their range spans 0 to 255."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
    values -= values.min()
    stretched: Array = (values / (values.max() or 1) * 255).round().astype(np.uint8)
    return stretched


def _is_mask(key: str, stored: StoredFeature) -> bool:
    """Whether the feature is named like a mask, and starts with a file that can be one."""
    if not named_like_mask(key) or stored[0] != BYTES or not len(stored[1]):
        return False
    try:
        _mask_decoder(stored)
    except BadImage:
        return False
    return True


def _mask_decoder(stored: StoredFeature) -> MaskDecoder:
    return MaskDecoder(stored[1][0], "int64", Settings().max_image_pixels)


def find_mask_key(values: Mapping[str, StoredFeature], image_key: str | None) -> str | None:
    return next((key for key in values if key != image_key and _is_mask(key, values[key])), None)


def read_mask(stored: StoredFeature, shape: tuple[int, ...] | None) -> Array | None:
    """Returns the feature's first mask, if it has any. `shape` is the image's height and width."""
    if not len(stored[1]):
        return None
    if stored[0] != BYTES:
        raise BadImage("is a list of numbers, not an encoded file.")
    mask = _mask_decoder(stored).decode()
    if shape not in (None, mask.shape):
        raise BadImage(f"has the shape {mask.shape}, but its image has {shape}.")
    return mask


def find_label_key(values: Mapping[str, StoredFeature], taken: Sequence[str | None]) -> str | None:
    keys = [key for key in values if key not in taken]
    return next((key for pattern in _LABEL_KEYS for key in keys if pattern.search(key)), None)


def label_of(stored: StoredFeature, names: Sequence[str]) -> str:
    """Formats a label feature as a caption, with each distinct value once. `names` name classes."""

    def text(value: Any) -> str:
        if isinstance(value, bytes):
            return value[:200].decode(errors="replace")
        if isinstance(value, float):
            return f"{value:g}"
        return names[value] if 0 <= value < len(names) else str(value)

    return ", ".join(dict.fromkeys(map(text, stored[1])))


def boxes_of(values: Mapping[str, StoredFeature]) -> Array:
    """Returns the bounding boxes as rows of left, top, right and bottom.

    TensorFlow's Object Detection API stores a list for each side. TFDS stores one list, with y
    before x.
    """
    floats = {key: numbers for key, (kind, numbers) in values.items() if kind == FLOAT}
    for key, numbers in floats.items():
        if key.endswith("xmin"):
            sides = [floats.get(key.removesuffix("xmin") + side, ()) for side in _CORNERS]
            if all(len(side) == len(numbers) for side in sides):
                return np.array(list(map(list, sides))).T
        if key.rpartition("/")[2] == "bbox" and not len(numbers) % 4:
            return np.array(numbers).reshape(-1, 4)[:, [1, 0, 3, 2]]
    return np.empty((0, 4))
