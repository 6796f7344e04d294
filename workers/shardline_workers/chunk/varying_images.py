"""Columns of images that vary in size: object arrays that remember the images' dtype and axes.

A ragged column may have no image in a whole chunk, yet an op that resizes it must return the same
dtype and channels as in every other chunk. So the column's dtype metadata holds a *template*: an
array with zero rows, and the images' dtype and axes.
"""

from collections.abc import Sequence

import numpy as np

from shardline_loader.data import Array


def varying_image_column(images: Sequence[Array], template: Array | None = None) -> Array:
    """An object array of the images. The template defaults to one made from the first image."""
    if template is None and len(images):
        template = np.empty((0, *np.shape(images[0])), np.asarray(images[0]).dtype)
    return np.fromiter(images, np.dtype(object, metadata={"template": template}), len(images))


def image_template(column: object) -> Array | None:
    """The template of an empty column of varying images, or None for any other column."""
    if not isinstance(column, np.ndarray) or len(column):
        return None
    return (column.dtype.metadata or {}).get("template")
