"""The Image spec. Images stay encoded at first, so that a crop can decode only what it needs."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.checks import feature_key, shape_of, whole_number
from shardline_loader.data import Array, Column, Spans
from shardline_loader.errors import SchemaError

from ..chunk import Chunk, Op, varying_image_column
from ..image_decoding import BadImage, ImageDecoder
from ..parsing import BYTES
from ..printed_as_code import PrintedAsCode
from .base import FeatureSpec
from .value_lists import ValueLists


@dataclass(frozen=True, repr=False)
class Image(PrintedAsCode, FeatureSpec):
    """Reads an encoded image as an array of shape (height, width, channels).

    The formats are JPEG, PNG, BMP, GIF, WebP, TIFF and PPM.

    Args:
        channels: 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA). Images are converted to this.
            With None, each keeps its own.
        shape: The (height, width) that every image must have, which makes a batch one array. With
            None, a batch is an object array of images, unless an op gives them one size.
        dtype: "uint8", "uint16" for 16-bit images, or "float32" for floats stored in a TIFF or in a
            PNG's four channels. "float32" needs `channels=1`.
        key: The record's key to read. Defaults to the column's name.

    Example:
        >>> with sl.Writer("data") as writer:
        ...     writer.write({"image": b"P6 4 2 255 " + bytes(24)})  # a black PPM file
        >>> sl.Dataset("data", {"image": sl.Image()}).head(1)[0]["image"].shape
        (2, 4, 3)
    """

    channels: int | None = 3
    shape: Any = None
    _: KW_ONLY
    dtype: Any = "uint8"
    key: str | None = None

    _kind, _width = BYTES, 1

    def __post_init__(self) -> None:
        self._set(dtype=np.dtype(self.dtype).name, key=feature_key(self.key))
        if self.channels is not None:
            self._set(channels=whole_number("channels", self.channels))
        elif self.shape is not None:
            raise ValueError("an Image with a shape needs a number of channels")
        if self.channels not in (1, 2, 3, 4, None):
            raise ValueError(f"channels must be 1, 2, 3, 4 or None, not {self.channels!r}")
        if self.dtype not in ("uint8", "uint16") and (self.dtype, self.channels) != ("float32", 1):
            raise ValueError("an Image's dtype is uint8, uint16 or, with channels=1, float32")
        if self.shape is not None:
            shape = shape_of(self.shape)
            if len(shape) < 2 or shape[2:] not in ((), (self.channels,)):
                raise ValueError(
                    f"shape must be (height, width) or (height, width, {self.channels}) "
                    f"with channels={self.channels}, not {self.shape!r}"
                )
            self._set(shape=shape[:2])

    @property
    def _pixel_bytes(self) -> int:
        """The most that one decoded pixel takes."""
        return (self.channels or 4) * int(np.dtype(self.dtype).itemsize)

    def _decode(self, lists: ValueLists) -> Column:
        spans = lists.single_values("Image")
        return EncodedImages(spans.data, spans.starts, spans.stops, self, lists.key)

    def _deferred_op(self, name: str) -> Op:
        return Decode(name)

    @property
    def _pixel_shape(self) -> tuple[int, ...]:
        """The axes that follow height and width."""
        return (self.channels or 3,)  # with None, only a bad row's

    def _decoder(self, data: Any, max_pixels: int) -> ImageDecoder:
        return ImageDecoder(data, self.channels, self.dtype, max_pixels)


class GreyImage(Image):
    """Replaces an `Image(channels=1)` inferred from a sample, to make colour images an error."""


@dataclass(frozen=True)
class EncodedImages(Spans):
    """An Image's or Mask's column before it is decoded. `key` is only used in error messages."""

    spec: Image
    key: str

    def decoders(self, chunk: Chunk) -> dict[int, ImageDecoder]:
        """Read the headers, and return a decoder by row. Rows with a bad header are failed."""
        spec, limit, data = self.spec, chunk.records.settings.max_image_pixels, self.data.data
        starts, stops, found = self.starts.tolist(), self.stops.tolist(), {}
        only_grey = isinstance(spec, GreyImage)

        def read_header(row: int) -> None:
            decoder = spec._decoder(data[starts[row] : stops[row]], limit)
            if spec.shape not in (None, size := (decoder.height, decoder.width)):
                loose = Image(1, dtype=spec.dtype) if only_grey else replace(spec, shape=None)
                raise BadImage(
                    f"has the shape {size}, not {spec.shape}. Where sizes vary, write "
                    f"sl.{loose!r}, and use ops.Resize."
                )
            if only_grey and decoder.has_colour():
                raise BadImage(
                    "has colour, but the sampled ones are grey. Write "
                    f"sl.{Image(3, spec.shape, dtype=spec.dtype)!r}, or "
                    f"sl.{Image(1, spec.shape, dtype=spec.dtype)!r} to make all of them grey."
                )
            found[row] = decoder

        self.for_each(chunk, range(len(self)), read_header)
        return found

    def for_each(self, chunk: Chunk, rows: Iterable[int], work: Callable[[int], None]) -> None:
        """Call `work` on each row. If it raises BadImage, mark that row's record as bad."""
        records, origins = chunk.records, chunk.origins.tolist()
        for row in rows:
            records.mark_record(origins[row])
            try:
                work(row)
            except BadImage as error:
                chunk.fail(row, SchemaError, f"the image in {self.key!r} {error}")
        records.clear_mark()

    def reserve(self, chunk: Chunk, pixels: int) -> None:
        """Check the memory limit before decoding, since a small file can hold many pixels."""
        chunk.records.reserve(self.key, pixels * self.spec._pixel_bytes)

    def decoded(self, chunk: Chunk) -> Array:
        """Decode all images whole: into one array, or an object array if sizes may vary."""
        spec = self.spec
        decoders = self.decoders(chunk)
        if spec.shape is None:
            self.reserve(chunk, sum(each.height * each.width for each in decoders.values()))
            blank = np.zeros((1, 1, 1, *spec._pixel_shape), spec.dtype)
            images = varying_image_column([blank[0]] * len(self), blank[:0])
        else:
            self.reserve(chunk, len(self) * spec.shape[0] * spec.shape[1])
            images = np.zeros((len(self), *spec.shape, *spec._pixel_shape), spec.dtype)

        def decode(row: int) -> None:
            images[row] = decoders[row].decode()

        self.for_each(chunk, decoders, decode)
        return images


@dataclass(frozen=True)
class Decode(Op):
    """The stage that decodes whole images, unless a geometric op will decode them itself."""

    name: str

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        column = chunk.columns[self.name]
        assert isinstance(column, EncodedImages)
        return chunk.replaced({self.name: column.decoded(chunk)})
