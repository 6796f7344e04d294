"""The transforms that make rows of sequences, in a number that can be counted ahead.

- `row_maker.py`: their base class.
- `pack.py`: `sl.Pack`, which fills rows with documents. `arrangement.py` decides which share a row.
- `windows.py`: `sl.Windows`, which makes a row of each step of an episode.
"""

from .pack import Pack
from .row_maker import RowMaker
from .windows import Windows

__all__ = ["Pack", "RowMaker", "Windows"]
