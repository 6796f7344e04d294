"""The TFRecord format: framing, indexes, reading, and recovery of damaged shards."""

from . import framing, index
from .examples import Examples
from .framing import frame
from .index import Unusable, load_stored, store, stored_path
from .recovery import Damage, Scan
from .sequential import chunks, payloads, payloads_in, read
from .source import TFRecords

__all__ = [
    "Damage",
    "Examples",
    "Scan",
    "TFRecords",
    "Unusable",
    "chunks",
    "frame",
    "framing",
    "index",
    "load_stored",
    "payloads",
    "payloads_in",
    "read",
    "store",
    "stored_path",
]
