"""Loader(device=): whole loaders, on torch's and JAX's devices."""

import pickle
from itertools import islice

import jax
import numpy as np
import pytest
import torch

import shardline as sl
from shardline import _devices, ops
from support import batches, plain

ROWS = 50
DATASET = sl.Dataset.from_arrays(
    {
        "id": np.arange(ROWS, dtype=np.int32),
        "image": np.random.default_rng(0).integers(256, size=(ROWS, 6, 5, 3), dtype=np.uint8),
        "tokens": sl.Ragged(np.arange(2 * ROWS, dtype=np.int32), np.arange(0, 2 * ROWS + 1, 2)),
        "name": [b"n" * number for number in range(ROWS)],
    },
    transform=[
        ops.Normalize("image", mean=(120, 110, 100), std=(60, 70, 50)),
        ops.Transpose("image", axes=(2, 0, 1)),
    ],
)
SETTINGS = {"shuffle": 20, "last": "pad"}

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
devices = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=no_gpu), pytest.param(jax.devices()[0], id="jax")]
)


def on_host(column):
    if isinstance(column, sl.Ragged):
        return sl.Ragged(on_host(column.values), on_host(column.offsets).astype(np.int64))
    if isinstance(column, np.ndarray):
        assert column.dtype == object
        return column
    return column.cpu().numpy() if isinstance(column, torch.Tensor) else np.asarray(column)


def read_back(some_batches):
    return plain([{name: on_host(c) for name, c in batch.items()} for batch in some_batches])


@pytest.fixture
def sent(monkeypatch):
    """The types of the images that are sent. Devices widen them, as only accelerators would."""
    found, device_of = [], _devices.device_of

    def widening(spec):
        device = device_of(spec)
        device.widens, send = True, device.send
        device.send = lambda batch: found.append(type(batch["image"]).__name__) or send(batch)
        return device

    monkeypatch.setattr(_devices, "device_of", widening)
    return found


@devices
@pytest.mark.parametrize("workers", [0, 1, 3])
def test_bytes_are_sent_and_give_the_same_bits(device, workers, sent):
    found = batches(DATASET, 8, device=device, workers=workers, **SETTINGS)
    assert read_back(found) == plain(batches(DATASET, 8, **SETTINGS))
    assert set(sent) == {"Scaled"}


@devices
def test_batches_are_sent_ahead_and_the_state_is_that_of_those_handed_over(device, sent):
    expected = plain(batches(DATASET, 4, **SETTINGS))
    with sl.Loader(DATASET, 4, device=device, workers=1, **SETTINGS) as loader:
        loop, taken = iter(loader), 0
        while len(sent) <= taken:
            next(loop)
            taken += 1
            loader._session.delivery._thread.submit(int).result()
        state = loader.state_dict()
    with sl.Loader(DATASET, 4, device=device, workers=0, **SETTINGS) as loader:
        loader.load_state_dict(state)
        assert read_back(iter(loader)) == expected[taken:] != []


def test_the_order_is_batch_transform_device_collate():
    def negated(batch):
        return {"image": -batch["image"]}

    found = batches(
        DATASET, 8, batch_transform=negated, device="cpu", collate=lambda b: b["image"].neg()
    )
    assert plain([each.numpy() for each in found]) == plain(
        [b["image"] for b in batches(DATASET, 8)]
    )


def test_a_value_that_the_device_refuses_is_raised_in_its_turn():
    dataset, found = sl.Dataset.from_arrays({"id": [*range(20), 2**40]}), []
    with (
        sl.Loader(dataset, 2, device=jax.devices()[0], workers=1) as loader,
        pytest.raises(sl.Error, match="'id'"),
    ):
        found.extend(iter(loader))
    assert len(found) == 10


def test_a_loader_with_a_torch_device_can_be_pickled():
    loader = sl.Loader(DATASET, 8, device=torch.device("cpu"), workers=0, repeat=True)
    next(iter(loader))
    assert read_back(islice(pickle.loads(pickle.dumps(loader)), 2)) == read_back(islice(loader, 2))
