"""Reads the metadata of folders that TensorFlow Datasets (TFDS) prepared, without importing it.

`folder.py` finds such a folder, and lists its splits and shards. `schema.py` turns its
features.json into feature specs. `splits.py` parses slices and sums of splits.
"""

from . import folder, schema, splits
from .folder import FEATURES

__all__ = ["FEATURES", "folder", "schema", "splits"]
