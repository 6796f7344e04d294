"""The Mask spec, for images whose pixels are class numbers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardline_loader.checks import feature_key, shape_of

from ..image_decoding import MaskDecoder
from ..names import words_of
from .image import Image

_DTYPES = ("uint8", "uint16", "int32", "int64")
_WORDS = {
    *("mask", "masks", "seg", "segmap", "segmentation", "segmentations", "trimap"),
    *("label", "labels", "labelmap", "annotation", "annotations"),
    *("ids", "instances", "panoptic", "semantic"),
}


@dataclass(frozen=True, repr=False)
class Mask(Image):
    """Reads a segmentation mask as an array of shape (height, width), so `channels` is always 1.

    The values are those that the file stores: palette indexes, or 8- or 16-bit grey. They are never
    converted or scaled. The formats are PNG, GIF, BMP and TIFF. To crop, resize or flip a mask with
    its image, name it in the op's `masks=`.

    Args:
        dtype: "uint8", "uint16", "int32" or "int64". A value that doesn't fit makes a bad record.
        shape: The (height, width) that every mask must have, which makes a batch one array. With
            None, a batch is an object array of masks, unless an op gives them one size.
        key: The record's key to read. Defaults to the column's name.

    Example:
        >>> import io, PIL.Image
        >>> PIL.Image.fromarray(np.uint8([[0, 15, 255]])).save(png := io.BytesIO(), "PNG")
        >>> with sl.Writer("data") as writer:
        ...     writer.write({"mask": png.getvalue()})
        >>> sl.Dataset("data", {"mask": sl.Mask()}).head(1)[0]["mask"].tolist()
        [[0, 15, 255]]
    """

    channels: int = field(default=1, init=False)
    dtype: Any = "uint8"
    shape: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set(dtype=np.dtype(self.dtype).name, key=feature_key(self.key))
        if self.dtype not in _DTYPES:
            raise ValueError(f"a Mask's dtype is one of {', '.join(_DTYPES)}, not {self.dtype}")
        if self.shape is not None:
            if len(shape := shape_of(self.shape)) != 2:
                raise ValueError(f"shape must be (height, width), not {self.shape!r}")
            self._set(shape=shape)

    @property
    def _pixel_shape(self) -> tuple[int, ...]:
        return ()

    def _decoder(self, data: Any, max_pixels: int) -> MaskDecoder:
        return MaskDecoder(data, self.dtype, max_pixels)


def named_like_mask(name: str) -> bool:
    """Whether a key or column is named as masks usually are, such as "image/segmentation/class"."""
    return not _WORDS.isdisjoint(words_of(name))
