"""The columns of a batch, and the packed form in which rows go from workers to the trainer.

- arrays.py: small functions on NumPy arrays.
- ragged.py: Ragged, the column whose rows have different lengths.
- tensors.py: lets a Ragged hold torch's and JAX's arrays.
- columns.py: the other types that a column can have, and operations on all of them.
- layout.py: the byte layout of a packed row.
- encode.py: packs columns into a chunk of rows.
- refs.py: references to packed rows, which the trainer shuffles.
- gather.py: unpacks referenced rows into batches.
- batches.py: holds several batches column by column, and converts them to and from messages.
- object_codec.py: serializes the values of object columns, such as bytes and text.
"""

from . import object_codec
from .arrays import Array, Ints, as_array, contiguous_rows, objects, offsets_of, pad_into, runs
from .batches import (
    Batches,
    BatchesHeader,
    Series,
    decode_batches,
    encode_batches,
    flat_copy,
    shapes_of,
)
from .columns import (
    Column,
    Marked,
    Numbered,
    Overlapping,
    Padded,
    PaddedArrays,
    Picked,
    Scaled,
    Spans,
    Unparsed,
    concatenate,
    nbytes,
    padded_like,
    take,
    unpadded,
)
from .encode import Allocate, Packed, pack, private_bytes
from .garbled import decodes_result, garbled
from .gather import Unpacker, lengths_of, repack, row_sizes, stored_bytes, unpack, unpack_spans
from .layout import SPAN_BYTES, ColumnLayout, Layout, declaration, difference
from .ragged import Ragged, Side, item_mask, left_or_right
from .refs import Refs

__all__ = [
    "SPAN_BYTES",
    "Allocate",
    "Array",
    "Batches",
    "BatchesHeader",
    "Column",
    "ColumnLayout",
    "Ints",
    "Layout",
    "Marked",
    "Numbered",
    "Overlapping",
    "Packed",
    "Padded",
    "PaddedArrays",
    "Picked",
    "Ragged",
    "Refs",
    "Scaled",
    "Series",
    "Side",
    "Spans",
    "Unpacker",
    "Unparsed",
    "as_array",
    "concatenate",
    "contiguous_rows",
    "declaration",
    "decode_batches",
    "decodes_result",
    "difference",
    "encode_batches",
    "flat_copy",
    "garbled",
    "item_mask",
    "left_or_right",
    "lengths_of",
    "nbytes",
    "object_codec",
    "objects",
    "offsets_of",
    "pack",
    "pad_into",
    "padded_like",
    "private_bytes",
    "repack",
    "row_sizes",
    "runs",
    "shapes_of",
    "stored_bytes",
    "take",
    "unpack",
    "unpack_spans",
    "unpadded",
]
