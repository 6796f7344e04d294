"""`sl.Pack`, which fills rows of one length with several documents each.

`arrangement.py` decides from the lengths which documents share a row. `pack.py` has the op, which
copies the items.
"""

from .pack import Pack

__all__ = ["Pack"]
