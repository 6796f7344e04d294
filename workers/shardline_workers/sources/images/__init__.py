"""The source behind `Dataset.from_images`.

`search.py` lists the image files, `labels.py` makes their labels, and `source.py` reads the files.
Decoding belongs in `image_decoding/`.
"""

from .search import list_images
from .source import ImageFiles

__all__ = ["ImageFiles", "list_images"]
