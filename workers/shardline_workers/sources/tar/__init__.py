"""WebDataset shards: tar files in which consecutive files of one key are a *sample*, or record.

- `headers.py` reads tar's headers, and `framing.py` groups the members into samples.
- `samples.py` is a chunk's column of unparsed samples, and `schema.py` infers their columns.
- `source.py` is the source behind `Dataset.from_tar`.
"""

from .source import Tars

__all__ = ["Tars"]
