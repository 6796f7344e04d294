"""Fast, exact and resumable batches from TFRecord shards, without TensorFlow."""

from shardline_loader.data import Ragged
from shardline_loader.errors import CorruptRecord, Error, SchemaError, ServiceError, TransformError
from shardline_workers.dataset import Dataset, Mix
from shardline_workers.features import Fixed, Image, Raw, Steps, Tensor, VarLen
from shardline_workers.functions import Batched, Filter, FlatMap
from shardline_workers.inference import inspect
from shardline_workers.pipeline import publish as _publish
from shardline_workers.sources import read
from shardline_workers.writing import Writer

from . import ops
from ._frameworks import to_torch
from ._loader import Loader
from ._options import Options

__all__ = [
    "Batched",
    "CorruptRecord",
    "Dataset",
    "Error",
    "Filter",
    "Fixed",
    "FlatMap",
    "Image",
    "Loader",
    "Mix",
    "Options",
    "Ragged",
    "Raw",
    "SchemaError",
    "ServiceError",
    "Steps",
    "Tensor",
    "TransformError",
    "VarLen",
    "Writer",
    "inspect",
    "ops",
    "read",
    "to_torch",
]

_publish(__name__)
