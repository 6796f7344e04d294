"""Columns of images that vary in size, which remember what their images are like.

Such a column is an object array. A ragged one may have no image in a whole chunk, and an op that
gives it one size must still give the same dtype and channels as in every other chunk.
"""

from collections.abc import Sequence

import numpy as np

from shardline_loader.data import Array


def varying_image_column(images: Sequence[Array], like: Array | None = None) -> Array:
    """`like` has no rows, and the dtype and axes of the images. By default the first shows them."""
    if like is None and len(images):
        like = np.empty((0, *np.shape(images[0])), np.asarray(images[0]).dtype)
    return np.fromiter(images, np.dtype(object, metadata={"like": like}), len(images))


def image_template(column: object) -> Array | None:
    """If it is such a column and has no images, an array without rows to use in their place."""
    if not isinstance(column, np.ndarray) or len(column):
        return None
    return (column.dtype.metadata or {}).get("like")
