"""The Parquet workloads in Hugging Face `datasets`, streaming, in PyTorch's DataLoader.

Each worker has its own shards and its part of the shuffle buffer. Rows stay in Arrow tables through
the shuffle, and each worker turns whole batches into arrays, so no row becomes a Python dict.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import datasets
import numpy as np
import pyarrow as pa
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.pipelines.torch_workers import Batch, for_trainer, random_crop
from benchmarks.workloads import WORKERS, Workload

VERSION = datasets.__version__
# How many shards feed the shuffle buffer at once: the faster of one and the default, 10.
_SHARDS_AT_ONCE = {"tabular": 1, "tokens": 10, "jpeg-antialiased": 1}


def _tabular(table: pa.Table) -> Batch:
    return {name: table[name].to_numpy() for name in table.column_names}


def _tokens(table: pa.Table) -> Batch:
    texts = table["tokens"].combine_chunks()
    lengths = np.diff(texts.offsets.to_numpy())
    padded = np.zeros((len(texts), lengths.max()), np.int64)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = texts.flatten().to_numpy()
    return {"tokens": padded, "label": table["label"].to_numpy()}


def _jpeg(table: pa.Table) -> Batch:
    crops = [random_crop(image["bytes"]) for image in table["image"].to_pylist()]
    return {"image": np.stack(crops), "label": table["label"].to_numpy()}


_COLLATORS: dict[str, Callable[[pa.Table], Batch]] = {
    "tabular": _tabular,
    "tokens": _tokens,
    "jpeg-antialiased": _jpeg,
}


class _Batches(IterableDataset):
    def __init__(self, workload: Workload, paths: list[str]) -> None:
        self._workload = workload
        self._stream = datasets.load_dataset(
            "parquet", data_files=paths, split="train", streaming=True
        )

    def __iter__(self) -> Iterator[Batch]:
        workload, worker = self._workload, get_worker_info()
        # Repeating comes first, because a shuffle of several shards sleeps for 5 s when it ends.
        rows = self._stream.shard(worker.num_workers, worker.id).repeat(None)
        shuffled = rows.shuffle(
            seed=worker.id,
            buffer_size=workload.shuffle // worker.num_workers,
            max_buffer_input_shards=_SHARDS_AT_ONCE[workload.name],
        )
        tables = shuffled.with_format("arrow").iter(workload.batch_size)
        return map(_COLLATORS[workload.name], tables)


def open_batches(workload: Workload, paths: list[str]) -> AbstractContextManager[DataLoader]:
    batches = _Batches(workload, paths)
    return nullcontext(DataLoader(batches, None, num_workers=WORKERS, collate_fn=for_trainer))
