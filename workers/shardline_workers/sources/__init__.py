"""Sources: each knows where one kind of dataset keeps its records, and nothing of features."""

from .arrays import Arrays
from .base import MAX_TASK_BYTES, Source, Workspace
from .fixed_size import Fields, FixedRecords
from .images import ImageFiles, list_images
from .tfds import FEATURES, schema
from .tfrecord import (
    Damage,
    Examples,
    Scan,
    TFRecords,
    Unusable,
    chunks,
    frame,
    framing,
    index,
    load_stored,
    payloads,
    payloads_in,
    read,
    store,
    stored_path,
)

__all__ = [
    "FEATURES",
    "MAX_TASK_BYTES",
    "Arrays",
    "Damage",
    "Examples",
    "Fields",
    "FixedRecords",
    "ImageFiles",
    "Scan",
    "Source",
    "TFRecords",
    "Unusable",
    "Workspace",
    "chunks",
    "frame",
    "framing",
    "index",
    "list_images",
    "load_stored",
    "payloads",
    "payloads_in",
    "read",
    "schema",
    "store",
    "stored_path",
]
