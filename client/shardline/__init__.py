"""Fast, exact and resumable batches from TFRecord, ArrayRecord, Parquet and tar files.

A `Dataset` names the files and says how a record becomes a row of named columns. A `Loader` reads
it in worker processes, and yields batches as dicts of NumPy arrays.

- Features: `Fixed`, `VarLen`, `Image`, `Mask`, `Audio`, `Raw`, `Tensor` and `Steps` say how to
  parse a key.
- Transforms: the built-in `ops`, your own functions, and `Batched`, `Filter`, `FlatMap` and
  `AfterShuffle`. `Pack` fills rows of one length with several documents each, and `Windows`
  makes a row of each step of an episode.
- `Mix` combines datasets by weight, and `to_torch` converts a batch to tensors.
- `save` stores a dataset's transformed rows, and `Writer` writes TFRecords one by one.
- `inspect` and `read` show what files hold.

Example:
    >>> import numpy as np
    >>> import shardline as sl
    >>> dataset = sl.Dataset.from_arrays({"x": np.arange(4)})
    >>> with sl.Loader(dataset, batch_size=2) as loader:
    ...     [batch["x"].tolist() for batch in loader]
    [[0, 1], [2, 3]]
"""

from shardline_loader.data import Ragged
from shardline_loader.errors import CorruptRecord, Error, SchemaError, ServiceError, TransformError
from shardline_workers.dataset import Dataset
from shardline_workers.features import Audio, Fixed, Image, Mask, Raw, Steps, Tensor, VarLen
from shardline_workers.functions import AfterShuffle, Batched, Filter, FlatMap
from shardline_workers.inference import inspect
from shardline_workers.mix import Mix
from shardline_workers.pipeline import publish as _publish
from shardline_workers.sequences import Pack, Windows
from shardline_workers.sources import read
from shardline_workers.writing import Writer

from . import ops
from ._frameworks import to_torch
from ._loader import Loader
from ._options import Options
from ._save import save
from ._statistics import statistics as _statistics_of

__all__ = [
    "AfterShuffle",
    "Audio",
    "Batched",
    "CorruptRecord",
    "Dataset",
    "Error",
    "Filter",
    "Fixed",
    "FlatMap",
    "Image",
    "Loader",
    "Mask",
    "Mix",
    "Options",
    "Pack",
    "Ragged",
    "Raw",
    "SchemaError",
    "ServiceError",
    "Steps",
    "Tensor",
    "TransformError",
    "VarLen",
    "Windows",
    "Writer",
    "inspect",
    "ops",
    "read",
    "save",
    "to_torch",
]

Dataset._statistics = _statistics_of
_publish(__name__)
