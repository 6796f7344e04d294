"""The rows of one task as columns, and the interface of the stages that process them."""

from .rows import MAX_GROWTH, RECORD, Chunk, Records, TooLarge
from .stage import Op
from .varying_images import image_template, varying_image_column

__all__ = [
    "MAX_GROWTH",
    "RECORD",
    "Chunk",
    "Op",
    "Records",
    "TooLarge",
    "image_template",
    "varying_image_column",
]
