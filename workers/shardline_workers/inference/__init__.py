"""Infers a dataset's feature specs from its TFDS metadata, or from a sample of its records.

- `sampling.py` reads the sample, and `key_stats.py` counts what it has under each key.
- `infer_features.py` picks the specs, with `encoded_values.py` for images and tensors.
- `spelling.py` uses the same sample to catch misspelt keys in the user's own specs.
- `summary.py` is `sl.inspect`.
"""

from .infer_features import UndecodableImages, infer_to_load
from .spelling import check_spelling
from .summary import inspect

__all__ = ["UndecodableImages", "check_spelling", "infer_to_load", "inspect"]
