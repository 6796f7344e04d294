"""Decodes one image: most JPEGs with simplejpeg, and the rest with Pillow.

The format is detected from the content. For a crop of a JPEG, only the blocks around it are
decoded.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from shardline_loader.data import Array
from shardline_loader.native import _core

from ..extras import require
from . import jpeg_flaws, with_pillow
from .with_pillow import BadImage, damaged

_JPEG_SPACES = {1: "GRAY", 3: "RGB", 4: "RGBA"}
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "F")  # Pillow's

T = TypeVar("T")


class Box(NamedTuple):
    """A rectangle within an image, in pixels."""

    top: float
    left: float
    height: float
    width: float


class ImageDecoder:
    """Reads an image's header for its `height` and `width`, and decodes its pixels on request.

    Raises BadImage if the image is damaged, unsupported, or has more than `max_pixels`. With
    `channels=None`, the image keeps its own.
    """

    def __init__(self, data: Any, channels: int | None, dtype: str, max_pixels: int) -> None:
        self._data, self._dtype = data, dtype
        self._is_jpeg = bytes(data[:2]) == b"\xff\xd8"
        self._space = None  # the colour space, if simplejpeg can read the header
        if self._is_jpeg and (header := self._jpeg_header()):
            self.height, self.width, self._space, _ = header
        self._fast = (
            dtype == "uint8" and channels != 2 and self._space not in (None, "CMYK", "YCCK")
        )
        self._grey = self._space == "Gray"  # by its header
        self._channels = channels or (1 if self._grey else 3)
        if not self._fast:
            image = with_pillow.opened(self._data)
            (self.width, self.height), self._grey = image.size, image.mode in _GREY_MODES
            self._channels = channels or with_pillow.stored_channels(image, self._data)
        if self.height * self.width > max_pixels:
            raise BadImage(
                f"has {self.width:,} by {self.height:,} pixels, and the limit is {max_pixels:,}. "
                "Shrink it, or raise Options(max_image_pixels=)."
            )

    def has_colour(self) -> bool:
        """Whether any pixel is not grey. Decodes the image, unless its header says it is grey."""
        if self._grey:
            return False
        pixels = ImageDecoder(self._data, 3, self._dtype, self.height * self.width).decode()
        return bool((pixels != pixels[..., :1]).any())

    def decode(self) -> Array:
        """The whole image, of shape (height, width, channels)."""
        return self.decode_part(Box(0, 0, self.height, self.width))[0]

    def decode_part(self, box: Box, shrink: int = 1) -> tuple[Array, Box]:
        """Decode at least `box`, and return the pixels and the box's position within them.

        The pixels may be scaled down by the factor `shrink`, which is 1, 2, 4 or 8.
        """
        if self._fast and (part := self._decode_cropped(box, shrink)):
            return part
        if self._is_jpeg:
            scans = jpeg_flaws.scans_of(self._data)
            if not scans.complete:
                raise damaged("some of its scans are missing")
            if self._fast and not scans.lossless:
                return self._without_flaws(lambda data: self._decode_jpeg(data, box, shrink))
            self._data = self._without_flaws(lambda data: self._checked_jpeg(data, scans))
        with with_pillow.reporting_damage():
            return with_pillow.decode(self._data, self._channels, self._dtype), box

    def _jpeg_header(self) -> Any:
        """The header, or None if it is unusual or damaged, which leaves the image to Pillow."""
        read = require("simplejpeg", "image").decode_jpeg_header
        with suppress(ValueError, KeyError):
            return read(self._data)
        with suppress(ValueError, KeyError):
            header = read(tidy := jpeg_flaws.cleaned(self._data))
            self._data = tidy
            return header
        return None

    def _decode_cropped(self, box: Box, shrink: int) -> tuple[Array, Box] | None:
        """Cut a smaller JPEG out losslessly and decode that, since simplejpeg can't crop.

        Returns None if the whole image has to be decoded instead.
        """
        margin = shrink - 1  # chroma upsampling reads neighbouring pixels
        top, left = max(0, int(box.top) - margin), max(0, int(box.left) - margin)
        height = min(self.height, int(box.top + box.height) + margin) - top
        width = min(self.width, int(box.left + box.width) + margin) - left
        whole = (height, width) == (self.height, self.width)
        if not whole and (cropped := _core.crop_jpeg(self._data, left, top, width, height)):
            data, left, top = cropped
            with suppress(ValueError):  # only decoding the whole image may reject it
                part = Box(box.top - top, box.left - left, box.height, box.width)
                return self._decode_jpeg(data, part, shrink)
        return None

    def _decode_jpeg(self, data: Any, box: Box, shrink: int) -> tuple[Array, Box]:
        jpeg = require("simplejpeg", "image")
        min_size = {}
        if shrink > 1:
            height, width, *_ = jpeg.decode_jpeg_header(data)
            # simplejpeg picks the smallest scale n/8 that gives at least this size. For a tiny
            # image that may not be 1/shrink.
            shrink = shrink if max(height, width) >= 16 else 1
            min_size = {"min_height": -(-height // shrink), "min_width": -(-width // shrink)}
        pixels = jpeg.decode_jpeg(data, _JPEG_SPACES[self._channels], **min_size)
        return pixels, box if shrink == 1 else Box(*(length / shrink for length in box))

    def _without_flaws(self, decode: Callable[[Any], T]) -> T:
        """Call `decode` on the JPEG. After a ValueError, retry with harmless flaws removed."""
        try:
            return decode(self._data)
        except ValueError:
            errors = []
        for data in jpeg_flaws.repairs(self._data, self.height, self.width):
            try:
                return decode(data)
            except ValueError as error:
                errors.append(str(error))
        raise damaged(errors[0])

    def _checked_jpeg(self, data: Any, scans: jpeg_flaws.Scans) -> Any:
        """Return the data, or raise ValueError at any flaw, which Pillow would silently fill in."""
        min_size = {} if scans.lossless else {"min_height": 1, "min_width": 1}
        space = "GRAY" if self._space == "Gray" else "RGB"
        try:
            require("simplejpeg", "image").decode_jpeg(data, space, **min_size)
        except ValueError as error:
            if "subsampling" not in str(error):  # a rare one, which only Pillow decodes
                raise
            if scans.baseline and not jpeg_flaws.checked_baseline(
                jpeg_flaws.cleaned(data), self.height, self.width
            ):
                raise ValueError("its scan does not hold its pixels") from None
        return data
