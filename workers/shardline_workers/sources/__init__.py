"""File formats. A *source* lists a dataset's shards and reads their records, without parsing them.

- `base.py` is the `Source` interface, and explains ranges and chunks.
- `tfrecord/`, `parquet/`, `tar/`, `fixed_size.py`, `images/` and `arrays/` are the sources. `tfds/`
  reads the metadata of TensorFlow Datasets folders. `detection.py` picks a source by its files.
- `record_files.py` hands each file to `tfrecord/` or `array_record/`, and `examples.py` adds splits
  and TFDS folders. `sequential.py` reads such files in the calling process, as `sl.read` does.
- `file_source.py`, `byte_ranges.py` and `stream.py` serve the sources that read shard files, and
  `random_access.py` those that can fetch any record by its number.
- `indexed_files.py` serves those whose records must be found first. `index.py` saves their sizes,
  in the framing of `frames.py`.
- `grouped.py` serves those whose records are decoded in groups, such as Parquet's row groups.
- `reports.py` has the results for `shardline verify` and `shardline index`.
- `checkpoints/` gives random access to compressed shards. `stored.py` finds the indexes and
  checkpoints that are stored with shards, and `index_cache.py` keeps those that are not.
- `counted.py` counts a shard's records, and reads chosen ranges, in the calling process.

To add a file format, subclass `ShardFiles` as `fixed_size.py` does, or `Table` if records can be
fetched by number. Add a `from_...` method to `Dataset` that passes the source to `Dataset._of`,
with the parser that turns its records into columns. Then add the source to
`tests/sources/test_source_promises.py`. docs/extending.md has an example.
"""

from . import checkpoints, index, index_cache
from .arrays import Arrays
from .base import MAX_TASK_BYTES, Schema, Source, Workspace
from .counted import chunks, narrowed_here, range_chunks, shard_table
from .detection import source_of
from .examples import Examples
from .file_source import ShardFiles
from .fixed_size import Fields, FixedRecords
from .images import ImageFiles, list_images
from .index import store
from .parquet import Parquet
from .record_files import RecordFiles
from .reports import Damage, Good
from .sequential import payloads, payloads_in, read
from .stored import UnusableIndex, checkpoints_path, stored_path
from .tar import Tars
from .tfds import FEATURES, schema
from .tfrecord import (
    Scan,
    TFRecords,
    frame,
    framing,
)

__all__ = [
    "FEATURES",
    "MAX_TASK_BYTES",
    "Arrays",
    "Damage",
    "Examples",
    "Fields",
    "FixedRecords",
    "Good",
    "ImageFiles",
    "Parquet",
    "RecordFiles",
    "Scan",
    "Schema",
    "ShardFiles",
    "Source",
    "TFRecords",
    "Tars",
    "UnusableIndex",
    "Workspace",
    "checkpoints",
    "checkpoints_path",
    "chunks",
    "frame",
    "framing",
    "index",
    "index_cache",
    "list_images",
    "narrowed_here",
    "payloads",
    "payloads_in",
    "range_chunks",
    "read",
    "schema",
    "shard_table",
    "source_of",
    "store",
    "stored_path",
]
