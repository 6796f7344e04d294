"""The Encode op, which turns a column of images into the bytes of image files."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from shardline_loader.checks import whole_number
from shardline_loader.data import Array, Column, Ragged, as_array, objects, offsets_of, unpadded
from shardline_loader.errors import TransformError
from shardline_workers.chunk import Chunk
from shardline_workers.features import Image, Mask, named_like_mask

from ..values import numbers, widened
from .file_formats import FORMATS, file_of
from .masks import ImageOp
from .regions import image_axes

_DEFAULT_QUALITY = 90
_MASK_DTYPES = ("uint8", "uint16", "int32", "int64")


class ImageFile(bytes):
    """An encoded image, with the spec that decodes it, for `sl.save` to store."""

    spec: Image


@dataclass(frozen=True, repr=False, kw_only=True)
class Encode(ImageOp):
    """Encodes each image as the bytes of a file. After `sl.save`, they are read as images again.

    A clip or a ragged row of frames gives a ragged row of files. A later function may pass the
    files on, but any that it changes are saved as plain bytes.

    Args:
        name: The column of images, each of shape (height, width, channels) or (height, width).
        format: "jpeg" is lossy, and takes uint8 images of 1 or 3 channels. "png" and "webp" are
            lossless, and take 1 to 4. Only "png" takes masks, uint16, or one channel of float32.
        quality: A JPEG's quality, from 1 to 100.

    Example:
        >>> images = {"image": np.zeros((1, 40, 60, 3), "uint8")}
        >>> shrink = [ops.Resize("image", size=20), ops.Encode("image")]
        >>> sl.save(sl.Dataset.from_arrays(images, transform=shrink), "small/train", workers=0)
        ['small/train-00000-of-00001']
        >>> sl.Dataset("small/train").head(1)[0]["image"].shape
        (20, 30, 3)
    """

    format: str = "jpeg"
    quality: int = _DEFAULT_QUALITY

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.format, str) or self.format not in FORMATS:
            choices = ", ".join(map(repr, FORMATS))
            raise ValueError(f"format must be one of {choices}, not {self.format!r}")
        self._set(quality=whole_number("quality", self.quality, 1))
        if self.quality > 100:
            raise ValueError(f"quality must be from 1 to 100, not {self.quality}")
        if self.format != "jpeg" and self.quality != _DEFAULT_QUALITY:
            raise ValueError(f"format={self.format!r} is lossless, so it takes no quality")

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        column = unpadded(chunk.column(self.name, self))
        images, one_size = self._arrays(column.values if isinstance(column, Ragged) else column)
        if isinstance(column, Ragged):
            lengths = column.lengths
        elif all(image_axes(image.shape, self)[0] for image in images):
            lengths = np.array(list(map(len, images)), np.int64)
            images = [frame for clip in images for frame in clip]
        else:
            return chunk.replaced({self.name: self._files(images, one_size, chunk)})
        files = self._files(images, one_size, chunk.items(lengths))
        return chunk.replaced({self.name: Ragged(files, offsets_of(lengths))})

    def _arrays(self, column: Column) -> tuple[list[Array], bool]:
        """Each row as an array, and whether the column's type gives them all one size."""
        if isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1:
            return [widened(numbers(as_array(row), self)) for row in column], False
        return list(widened(numbers(column, self))), True

    def _files(self, images: list[Array], one_size: bool, chunk: Chunk) -> Array:
        files, max_side = [], FORMATS[self.format].max_side
        for row, image in enumerate(images):
            spec, data = self._spec(image, one_size), b""
            pixels = _narrowest(image) if isinstance(spec, Mask) else image
            if pixels is None:
                problem = "finds a mask with values outside 0 to 65,535, which a PNG can't hold."
                chunk.fail(row, TransformError, f"{self!r} {problem} Save it without Encode.")
            elif max(image.shape[:2]) > max_side:
                problem = f"finds the shape {image.shape}, and a side can have {max_side:,} pixels."
                chunk.fail(row, TransformError, f"{self!r} {problem} Use format='png'.")
            else:
                data = file_of(np.atleast_3d(pixels), self.format, self.quality)
            files.append(file := ImageFile(data))
            file.spec = spec
        return objects(files)

    def _spec(self, image: Array, one_size: bool) -> Image:
        """The spec that reads the image's file. Raises if the format can't hold such an image."""
        frames, size, channel_axis = image_axes(image.shape, self)
        dtype, channels = image.dtype.name, channel_axis[0] if channel_axis else 1
        by_name = channels == 1 and "int" in dtype and named_like_mask(self.name)
        if (is_mask := self._on_mask or by_name) and self.format != "png":
            raise TransformError(
                f"{self!r} finds what seems to be a mask, and only a PNG stores masks exactly. "
                "Use format='png'. If it is no mask, give the column another name."
            )
        if is_mask and image.ndim == 2 and dtype in _MASK_DTYPES:
            return _reading_spec(None, dtype, size if one_size else None)
        fitting = [name for name, own in FORMATS.items() if channels in own.channels.get(dtype, ())]
        if frames or self.format not in fitting:
            remedy = (
                f"Use format={fitting[0]!r}."
                if fitting and not frames
                else "Give it uint8 images of height by width by 1 to 4 channels, and scale or "
                "normalize them after loading. Or save them without Encode."
            )
            raise TransformError(
                f"{self!r} finds {dtype} of the shape {image.shape}, which a "
                f"{self.format.upper()} can't hold. {remedy}"
            )
        return _reading_spec(channels, dtype, size if one_size else None)


@lru_cache(maxsize=64)
def _reading_spec(channels: int | None, dtype: str, size: tuple[int, ...] | None) -> Image:
    """An Image, or a Mask if there is no channel axis."""
    return Mask(dtype, shape=size) if channels is None else Image(channels, size, dtype=dtype)


def _narrowest(mask: Array) -> Array | None:
    """The mask as uint8 or uint16, or None if its values fit neither."""
    if mask.min() < 0 or (most := int(mask.max())) >= 2**16:
        return None
    return mask.astype(np.min_scalar_type(most), copy=False)
