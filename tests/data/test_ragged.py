"""Indexing and padding a Ragged of NumPy arrays. tests/frameworks has those of torch and JAX."""

import sys
from itertools import product
from types import ModuleType

import numpy as np
import pytest

import shardline as sl
from shardline_loader.data import objects
from support.ragged import PADDED, ROWS, SELECTIONS, assert_holds, example


def test_an_integer_gives_a_row():
    ragged = example()
    assert len(ragged) == 5 and ragged.lengths.tolist() == [2, 0, 1, 3, 1]
    rows = (0, np.int8(1), np.array(3), -1)
    assert [ragged[row].tolist() for row in rows] == [[1, 2], [], [4, 5, 6], [7]]


def test_every_slice_selects_what_it_does_from_a_list():
    ends = [None, *range(-7, 8)]
    for start, stop, step in product(ends, ends, [None, 1, 2, 9, -1, -3]):
        assert_holds(example()[start:stop:step], ROWS[start:stop:step])


@pytest.mark.parametrize("form", [list, np.array])
@pytest.mark.parametrize(("index", "numbers"), SELECTIONS, ids=str)
def test_numbers_and_masks_select_rows(form, index, numbers):
    assert_holds(example()[form(index)], [ROWS[number] for number in numbers])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint64"])
def test_indexes_and_offsets_may_have_any_integer_dtype(dtype):
    many = sl.Ragged(np.arange(300), np.arange(301))
    assert_holds(many[np.array([127, 0], dtype)], [[127], [0]])
    long = sl.Ragged(np.arange(100), np.array([0, 100], dtype))
    assert_holds(long[[0, 0, 0]], [range(100)] * 3)


def test_a_ragged_without_rows_can_be_indexed_and_padded():
    empty = sl.Ragged(np.empty((0, 4)), np.array([0]))
    for index in (slice(None), slice(None, None, -1), [], np.zeros(0, bool)):
        assert empty[index].to_padded().shape == (0, 0, 4)


@pytest.mark.parametrize("name", ["torch", "jax", "jax.core"])
def test_a_framework_may_be_half_imported(monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, ModuleType(name))
    assert_holds(example()[[0]], ROWS[:1])


def test_only_a_plain_slice_shares_the_values():
    ragged = example()
    assert np.shares_memory(ragged[2:4].values, ragged.values)
    assert not np.shares_memory(ragged[[2, 3]].values, ragged.values)
    assert ragged.offsets.tolist() == example().offsets.tolist()


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (5, "no row 5 in a Ragged of 5 rows"),
        (-6, "no row -6 in"),
        (2**70, f"no row {2**70} in"),
        ([0, 5], "no row 5 in"),
        ([-6, 0], "no row -6 in"),
        (np.array([2**64 - 1], "uint64"), f"no row {2**64 - 1} in"),
        ([True, False], "mask of 2 booleans does not fit a Ragged of 5 rows"),
        (np.zeros(0, bool), "mask of 0 booleans"),
    ],
)
def test_an_index_beyond_the_rows_raises(index, message):
    with pytest.raises(IndexError, match=message):
        example()[index]


@pytest.mark.parametrize(
    "index", [1.0, [1.0], "x", None, ..., True, np.True_, (0, 1), [[0, 1]], [[0], [1, 2]]], ids=repr
)
def test_an_index_of_another_kind_raises(index):
    with pytest.raises(TypeError, match="index is an integer, a slice, or a flat list"):
        example()[index]


@pytest.mark.parametrize("side", PADDED)
def test_padding(side):
    assert example().to_padded(-1, side=side).tolist() == PADDED[side]
    pairs = sl.Ragged(np.stack([example().values] * 2, 1).astype("int8"), example().offsets)
    padded = pairs.to_padded(-1, 3, side=side)
    assert padded.dtype == "int8" and padded.transpose(2, 0, 1).tolist() == [PADDED[side]] * 2


def test_padding_to_a_length():
    assert example()[:2].to_padded(length=3).tolist() == [[1, 2, 0], [0, 0, 0]]
    words = sl.Ragged(objects([b"a"]), np.array([0, 1]))
    assert words.to_padded(b"\0", 3, side="left").tolist() == [[b"\0", b"\0", b"a"]]


def test_padding_refuses_a_short_length_and_an_unknown_side():
    with pytest.raises(ValueError, match="3 values, which don't fit in length=2"):
        example().to_padded(length=2, side="left")
    with pytest.raises(ValueError, match="side must be 'left' or 'right', not 'start'"):
        example().to_padded(side="start")
