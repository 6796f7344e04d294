"""The source behind `Dataset.from_arrays`.

`source.py` is the source, `columns.py` validates and copies the user's columns, and
`memory_maps.py` handles arrays that stay in their files.
"""

from .source import Arrays

__all__ = ["Arrays"]
