"""The TFRecord format.

- `framing.py` finds and writes the length and CRCs around each record.
- `source.py` is the source of unparsed records, and `examples.py` adds splits and TFDS folders.
- `sequential.py` reads shards in the calling process, as `sl.read` does.
- `recovery.py` finds the good records of a damaged shard.
"""

from . import framing
from .examples import Examples
from .framing import frame
from .recovery import Scan
from .sequential import numbered_payloads, payloads, payloads_in, read
from .source import TFRecords

__all__ = [
    "Examples",
    "Scan",
    "TFRecords",
    "frame",
    "framing",
    "numbered_payloads",
    "payloads",
    "payloads_in",
    "read",
]
