"""Folders that TensorFlow Datasets prepared, read without it."""

from . import folder, schema
from .folder import FEATURES

__all__ = ["FEATURES", "folder", "schema"]
