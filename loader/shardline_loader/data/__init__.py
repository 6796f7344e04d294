"""The columns of a batch, and the packed form in which rows go from workers to the trainer.

- columns.py: the types that a column can have, such as Ragged, and operations on all of them.
- layout.py: the byte layout of a packed row.
- encode.py: packs columns into rows in a worker, and converts those to and from message frames.
- gather.py: stores packed rows in the trainer, and unpacks chosen rows into a batch.
- object_codec.py: serializes the values of object columns, such as bytes and text.
"""

from . import object_codec
from .columns import (
    Array,
    Column,
    Ints,
    Marked,
    Padded,
    Ragged,
    Scaled,
    Spans,
    as_array,
    concatenate,
    contiguous_rows,
    nbytes,
    objects,
    offsets_of,
    padded_like,
    runs,
    take,
    unpadded,
)
from .encode import Packed, pack
from .gather import Rows
from .layout import ColumnLayout, Layout, difference

__all__ = [
    "Array",
    "Column",
    "ColumnLayout",
    "Ints",
    "Layout",
    "Marked",
    "Packed",
    "Padded",
    "Ragged",
    "Rows",
    "Scaled",
    "Spans",
    "as_array",
    "concatenate",
    "contiguous_rows",
    "difference",
    "nbytes",
    "object_codec",
    "objects",
    "offsets_of",
    "pack",
    "padded_like",
    "runs",
    "take",
    "unpadded",
]
