"""Works out a dataset's feature specs from its metadata or a sample of its records."""

from .infer_features import UndecodableImages, infer_to_load
from .spelling import check_spelling
from .summary import inspect

__all__ = ["UndecodableImages", "check_spelling", "infer_to_load", "inspect"]
