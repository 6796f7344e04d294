"""The ArrayRecord format: a Riegeli file, with a footer that lists its *groups* of records.

Riegeli calls a group a chunk. Each is compressed and hashed on its own.

- `source.py` is the source of unparsed records.
- `footer.py` reads a file's footer, and cuts the file into ranges of whole groups.
- `riegeli.py` finds the groups in stored bytes, and frames new ones with `highway_hash.py`.
- `decoding.py` has the `array_record` library check and decode groups.
"""

from .source import ArrayRecords

__all__ = ["ArrayRecords"]
