"""Writes TFRecord shards, for `sl.Writer` and `sl.save`.

Both use `shard_files.py`, which names shards and writes one, and `path_lock.py`, which coordinates
the writers that share a local path, such as the ranks of a distributed job.

`writer.py` has `Writer`, and encodes single dicts as Examples. The rest is for `sl.save`:

1. `encoder.py` is the workers' last stage. It picks a spec for each column (`column_specs.py`), and
   serializes whole columns as Examples (`serialize.py`).
2. `cutting.py` divides the records into shards.
3. `staged_set.py` keeps those shards hidden, and then puts them in place of the old set.
"""

from .cutting import Block, by_count, by_size
from .encoder import BATCH_SIZE, EncodedRows, Encoder
from .shard_files import checked_compression, checked_prefix
from .staged_set import StagedSet
from .writer import Writer, to_example, to_record

__all__ = [
    "BATCH_SIZE",
    "Block",
    "EncodedRows",
    "Encoder",
    "StagedSet",
    "Writer",
    "by_count",
    "by_size",
    "checked_compression",
    "checked_prefix",
    "to_example",
    "to_record",
]
