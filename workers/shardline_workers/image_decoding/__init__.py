"""Decodes one encoded image, or a part of it."""

from .decoder import Box, ImageDecoder
from .with_pillow import BadImage

__all__ = ["BadImage", "Box", "ImageDecoder"]
