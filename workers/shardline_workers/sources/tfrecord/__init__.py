"""The TFRecord format.

- `framing.py` finds and writes the length and CRCs around each record.
- `source.py` is the source of unparsed records.
- `recovery.py` finds the good records of a damaged shard.
"""

from . import framing
from .framing import frame
from .recovery import Scan
from .source import TFRecords

__all__ = [
    "Scan",
    "TFRecords",
    "frame",
    "framing",
]
