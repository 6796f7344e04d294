"""`Dataset.from_images`: image files and their labels."""

from .search import list_images
from .source import ImageFiles

__all__ = ["ImageFiles", "list_images"]
