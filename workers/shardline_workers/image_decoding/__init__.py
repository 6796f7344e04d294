"""Decodes one encoded image, or a region of it.

- `decoder.py`: `ImageDecoder`, the entry point, which decodes most JPEGs itself with simplejpeg.
- `mask_decoder.py`: `MaskDecoder`, which gives a mask's stored values instead of colours.
- `jpeg_flaws.py`: tells a JPEG's harmless flaws from real damage.
- `with_pillow.py`: all other images, helped by `tiff_layouts.py` for unusual TIFFs and by
  `wide_samples.py` for more than 8 bits per channel.
"""

from .decoder import Box, ImageDecoder
from .mask_decoder import MaskDecoder
from .with_pillow import BadImage

__all__ = ["BadImage", "Box", "ImageDecoder", "MaskDecoder"]
