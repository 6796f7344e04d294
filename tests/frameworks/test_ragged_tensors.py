"""A Ragged of torch's or JAX's arrays: indexing, padding and moving it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from accelerate.utils import send_to_device
from lightning.fabric.utilities import move_data_to_device

import shardline as sl
from support import batches
from support.ragged import PADDED, ROWS, SELECTIONS, SLICES, assert_holds, example

frameworks = pytest.mark.parametrize(
    ("convert", "kind"),
    [(torch.as_tensor, torch.Tensor), (jnp.asarray, jax.Array)],
    ids=["torch", "jax"],
)


@pytest.fixture
def batch():
    """From a Loader, which also registers Ragged with JAX."""
    words = sl.Ragged(np.array(["a"], object), np.array([0, 1, 1, 1, 1, 1]))
    return batches(sl.Dataset.from_arrays({"tokens": example(), "words": words}), 5)[0]


@frameworks
def test_indexing_keeps_the_framework(convert, kind):
    ragged = example(convert)
    cases = [(index, ROWS[index]) for index in SLICES] + [
        (form(index), [ROWS[number] for number in numbers])
        for index, numbers in SELECTIONS
        for form in (list, np.array, convert)
    ]
    for index, rows in cases:
        assert_holds(found := ragged[index], rows)
        assert isinstance(found.values, kind) and isinstance(found.offsets, kind)
    assert ragged[convert(-2)].tolist() == ROWS[-2]
    assert_holds(example()[ragged.lengths > 1], [ROWS[0], ROWS[3]])


@frameworks
def test_bad_indexes_raise(convert, kind):
    with pytest.raises(IndexError, match="no row 5"):
        example(convert)[convert([0, 5])]
    with pytest.raises(TypeError, match="index is an integer"):
        example(convert)[convert([0.5])]


@frameworks
@pytest.mark.parametrize("side", PADDED)
def test_padding_keeps_the_framework(convert, kind, side):
    padded = example(convert).to_padded(-1, side=side)
    assert isinstance(padded, kind) and padded.tolist() == PADDED[side]
    assert example(convert)[1:2].to_padded(7, 2, side=side).tolist() == [[7, 7]]
    assert example(convert)[:0].to_padded(side=side).shape == (0, 0)
    with pytest.raises(ValueError, match="don't fit in length=2"):
        example(convert).to_padded(length=2, side=side)


@pytest.mark.parametrize("side", PADDED)
def test_padding_under_jit(batch, side):
    pad = jax.jit(partial(sl.Ragged.to_padded, side=side), static_argnums=2)
    tokens = batch["tokens"]
    assert pad(tokens, -1, 3).tolist() == PADDED[side]
    pairs = sl.Ragged(np.stack([tokens.values] * 2, 1).astype("float16"), tokens.offsets)
    assert (padded := pad(pairs, -1, 3)).dtype == "float16"
    assert padded.transpose(2, 0, 1).tolist() == [PADDED[side]] * 2
    assert pad(tokens, -1, 2)[3].tolist() == {"right": [4, 5], "left": [5, 6]}[side]


def test_what_jit_cannot_know_raises(batch):
    with pytest.raises(ValueError, match="Give to_padded a length="):
        jax.jit(sl.Ragged.to_padded)(batch["tokens"])
    with pytest.raises(TypeError, match=r"can't be indexed under jax\.jit"):
        jax.jit(lambda rows: rows[1:])(batch["tokens"])


def test_gradients_pass_through_indexing_and_padding():
    def total(values):
        return sl.Ragged(values, example().offsets)[[0, 0, 4]].to_padded(side="left").sum()

    expected = [0, 2, 2, 0, 0, 0, 0, 1, 0]
    assert jax.grad(total)(jnp.ones(9)).tolist() == expected
    total(values := torch.ones(9, requires_grad=True)).backward()
    assert values.grad.tolist() == expected


# The "meta" device stands in for a GPU.
@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize(
    ("move", "device", "dtype"),
    [
        (lambda rows: rows.to("meta"), "meta", torch.int64),
        (lambda rows: rows.to(torch.float16), "cpu", torch.float16),
        (lambda rows: rows.to(dtype=torch.int8), "cpu", torch.int8),
        (lambda rows: rows.to("meta", torch.float16, True), "meta", torch.float16),
        (lambda rows: rows.to(torch.empty(0, device="meta")), "meta", torch.float32),
    ],
)
def test_to_moves_both_arrays_and_casts_only_the_values(convert, move, device, dtype):
    moved = move(example(convert))
    assert (moved.values.device.type, moved.values.dtype) == (device, dtype)
    assert (moved.offsets.device.type, moved.offsets.dtype) == (device, torch.int64)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_to_passes_non_blocking_on(monkeypatch, non_blocking):
    seen = []
    monkeypatch.setattr(torch.Tensor, "to", lambda own, *_, **more: seen.append(more) or own)
    example().to("cpu", non_blocking=non_blocking)
    assert [each["non_blocking"] for each in seen] == [non_blocking] * 2


@pytest.mark.filterwarnings("error")  # torch only warns of an array that is read-only
def test_to_shares_memory_where_torch_can():
    ragged = example()
    assert ragged.to("cpu").values.data_ptr() == ragged.values.ctypes.data
    assert ragged.to("cpu", copy=True).values.data_ptr() != ragged.values.ctypes.data
    read_only = np.frombuffer(ragged.values.tobytes(), np.int64)
    for values in (read_only, np.arange(8, -1, -1)[::-1], ragged.values.astype(">i4")):
        assert [row.tolist() for row in sl.Ragged(values, ragged.offsets).to("cpu")] == ROWS


def test_to_refuses_jax_arrays():
    with pytest.raises(TypeError, match=r"jax\.device_put"):
        example(jnp.asarray).to("cpu")


@pytest.mark.parametrize("move", [move_data_to_device, send_to_device])
def test_lightning_and_accelerate_move_a_batchs_raggeds(batch, move):
    moved = move(batch, torch.device("meta"))
    assert moved["tokens"].values.is_meta and moved["tokens"].offsets.is_meta
    assert moved["words"] is batch["words"]
