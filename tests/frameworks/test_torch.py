"""Batches as tensors, and a Loader inside torch's DataLoader."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import shardline as sl
from support import batches, ids, write_numbered
from support.docstrings import run_docstring

ROWS = 40


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    def more(n):
        return {
            "point": [n / 2, 1.0],
            "tokens": list(range(n % 4)),
            "name": b"n",
            "words": [b"w"] * (n % 3),
        }

    return write_numbered(tmp_path_factory.mktemp("shards"), [3, ROWS - 3], more=more)


def test_the_docstrings_example_runs():
    assert run_docstring(sl.to_torch)


@pytest.mark.filterwarnings("error")  # torch only warns of an array that is read-only
@pytest.mark.parametrize("workers", [0, 1])
def test_to_torch_shares_the_batchs_memory(shards, workers):
    def both(batch):
        return batch, sl.to_torch(batch)

    pairs = batches(shards, 16, shuffle=8, last="pad", workers=workers, collate=both)
    assert len(pairs) == 3
    for arrays, tensors in pairs:
        shared = [(arrays[name], tensors[name]) for name in ("id", "point", "_valid")]
        shared.append((arrays["tokens"].values, tensors["tokens"].values))
        shared.append((arrays["tokens"].offsets, tensors["tokens"].offsets))
        for array, tensor in shared:
            assert tensor.data_ptr() == array.ctypes.data
            np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
        assert tensors["name"] is arrays["name"] and tensors["words"] is arrays["words"]


def test_a_ragged_of_tensors_is_still_a_ragged(shards):
    tokens = batches(shards, 4, collate=sl.to_torch)[0]["tokens"]
    assert (len(tokens), tokens.lengths.tolist()) == (4, [0, 1, 2, 3])
    assert torch.equal(tokens[-1], torch.arange(3))
    assert [row.tolist() for row in tokens] == [[], [0], [0, 1], [0, 1, 2]]
    padded = torch.tensor([[9, 9, 9], [0, 9, 9], [0, 1, 9], [0, 1, 2]])
    assert torch.equal(tokens.to_padded(9), padded)
    assert tokens.to_padded(length=5).shape == (4, 5)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "float16", "float64"])
def test_flipped_views_and_tensors_from_a_transform_keep_their_dtype(shards, dtype):
    values = np.array([0, 1, 1], dtype)
    dataset = sl.Dataset(
        shards, transform=lambda _: {"view": values[::-1], "tensor": torch.from_numpy(values)}
    )
    batch = batches(dataset, 2, collate=sl.to_torch)[0]
    assert batch["view"].dtype == batch["tensor"].dtype == getattr(torch, dtype)
    assert (batch["view"].tolist(), batch["tensor"].tolist()) == ([[1, 1, 0]] * 2, [[0, 1, 1]] * 2)


def test_to_torch_moves_to_a_device(shards):
    batch = batches(shards, 4, collate=sl.to_torch(device="meta"))[0]
    moved = batch["id"], batch["point"], batch["tokens"].values, batch["tokens"].offsets
    assert {tensor.device.type for tensor in moved} == {"meta"}
    assert batch["name"].tolist() == [b"n"] * 4


def test_to_torch_pins_only_where_there_is_a_gpu(shards):
    batch = batches(shards, 4, collate=sl.to_torch(pin_memory=True))[0]
    assert batch["id"].tolist() == [0, 1, 2, 3]
    assert batch["id"].is_pinned() == torch.cuda.is_available()


def test_a_device_given_without_its_keyword_is_refused():
    with pytest.raises(TypeError, match="device="):
        sl.to_torch("cuda")


def new_loader(shards):
    return sl.Loader(shards, 8, shuffle=16, workers=0)


class Wrapped(IterableDataset):
    def __init__(self, shards):
        self.loader = new_loader(shards)

    def __iter__(self):
        yield from self.loader


class BuiltInside(IterableDataset):
    def __init__(self, shards):
        self.shards = shards

    def __iter__(self):
        yield from new_loader(self.shards)


def already_used(shards):
    loader = new_loader(shards)
    next(iter(loader))
    return loader


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:os.fork")
@pytest.mark.parametrize(
    ("start", "make"),
    [
        *((start, m) for start in ("fork", "spawn") for m in (already_used, Wrapped, BuiltInside)),
        ("fork", new_loader),
    ],
)
def test_a_dataloaders_workers_refuse_to_repeat_the_data(shards, start, make):
    outer = DataLoader(make(shards), batch_size=None, num_workers=2, multiprocessing_context=start)
    loop = iter(outer)
    with pytest.raises(sl.Error, match="num_workers=0"):
        next(loop)
    # The error's traceback holds the loop, and left to the collector its workers take 10 s to end.
    loop._shutdown_workers()


@pytest.mark.parametrize("make", [new_loader, Wrapped])
def test_a_dataloader_without_workers_passes_the_epochs_on(shards, make):
    outer, bare = DataLoader(make(shards), batch_size=None), new_loader(shards)
    epochs = [ids(outer), ids(outer)]
    assert epochs == [ids(bare), ids(bare)] and epochs[0] != epochs[1]
    assert sorted(epochs[0]) == list(range(ROWS))


def test_a_dataloader_that_forks_beside_a_loader_leaves_its_workers_alone(shards):
    with sl.Loader(shards, 8, workers=1) as loader:
        loop = iter(loader)
        first = next(loop)
        other = DataLoader(range(4), batch_size=4, num_workers=1, multiprocessing_context="fork")
        assert [batch.tolist() for batch in other] == [[0, 1, 2, 3]]
        assert ids([first, *loop]) == ids(loader) == list(range(ROWS))


def test_to_torch_blocks_on_a_copy_from_memory_that_is_not_pinned(monkeypatch):
    copies = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # as on a Mac
    monkeypatch.setattr(torch.Tensor, "to", lambda *_, non_blocking: copies.append(non_blocking))
    sl.to_torch({"id": np.arange(3)}, pin_memory=True, device="mps")
    assert copies == [False]
