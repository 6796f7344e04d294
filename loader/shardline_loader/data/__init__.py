"""Columns of a batch, and the packed form in which rows travel from workers to the trainer."""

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
