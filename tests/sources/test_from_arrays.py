"""Dataset.from_arrays: kinds of columns, who owns them, and memory maps."""

import pickle

import numpy as np
import pytest

import shardline as sl
from shardline_workers.sources.arrays import source
from support import batches, ids, plain


def test_every_kind_of_column():
    ragged = sl.Ragged(np.arange(10, dtype="int16").reshape(5, 2), np.array([1, 3, 3, 5]))
    dataset = sl.Dataset.from_arrays(
        {
            "image": np.arange(12, dtype=">u2").reshape(2, 2, 3).T,
            "flag": [True, False, True],
            "data": [b"a\0", b"", bytearray(b"c")],
            "text": np.array(["é", "", "c"]),
            "pair": [[1, 2], [3, 4], [5, 6]],
            "tokens": [[], [1, 2], [3]],
            "words": [["a"], [], ["b", "c"]],
            "boxes": ragged,
        }
    )
    assert dataset.features == {
        "image": sl.Fixed("uint16", (2, 2)),
        "flag": sl.Fixed("bool"),
        "data": sl.Fixed("bytes"),
        "text": sl.Fixed("str"),
        "pair": sl.Fixed("int64", 2),
        "tokens": sl.VarLen("int64"),
        "words": sl.VarLen("str"),
        "boxes": sl.VarLen("int16", 2),
    }
    (batch,) = batches(dataset, 3)
    assert {
        name: [np.asarray(r, object).tolist() for r in rows] for name, rows in batch.items()
    } == {
        "image": np.arange(12).reshape(2, 2, 3).T.tolist(),
        "flag": [True, False, True],
        "data": [b"a\0", b"", b"c"],
        "text": ["é", "", "c"],
        "pair": [[1, 2], [3, 4], [5, 6]],
        "tokens": [[], [1, 2], [3]],
        "words": [["a"], [], ["b", "c"]],
        "boxes": [[[2, 3], [4, 5]], [], [[6, 7], [8, 9]]],
    }


def test_an_npz_file_may_be_closed_afterwards(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", id=np.arange(1000))
    with np.load(tmp_path / "a.npz") as opened:
        dataset = sl.Dataset.from_arrays(opened)
    assert ids(batches(dataset, 300)) == [row["id"] for row in dataset.head(2000)] == [*range(1000)]


def test_no_rows():
    dataset = sl.Dataset.from_arrays({"id": np.arange(0), "none": []})
    assert batches(dataset, 2, shuffle=True) == dataset.head() == []


def double_in_place(row):
    row["x"] *= 2
    return row


@pytest.mark.parametrize("transform", [double_in_place, sl.Batched(double_in_place)])
@pytest.mark.parametrize("mode", [None, "r", "r+", "c"])
def test_neither_side_changes_the_other(tmp_path, transform, mode):
    np.save(tmp_path / "x.npy", np.ones((4, 2)))
    given = np.load(tmp_path / "x.npy", mmap_mode=mode)
    dataset = sl.Dataset.from_arrays({"x": given}, transform=transform)
    assert batches(dataset, 4)[0]["x"].tolist() == [[2, 2]] * 4
    assert (given == 1).all()
    if mode != "r":
        given[:] = 7
    assert batches(dataset, 4)[0]["x"].tolist() == [[2, 2]] * 4


@pytest.mark.parametrize(
    "view", [np.asarray, lambda a: a[500:], lambda a: a[::-3, 2:5], lambda a: a[:, 1], np.transpose]
)
def test_views_of_a_memory_map_stay_in_its_file(tmp_path, view):
    values = np.arange(20_000, dtype=">i4").reshape(2000, 10)
    np.save(tmp_path / "x.npy", values)
    dataset = sl.Dataset.from_arrays({"x": view(np.load(tmp_path / "x.npy", mmap_mode="r"))})
    assert len(pickle.dumps(dataset)) < 2000
    assert np.array_equal(batches(dataset, 2000)[0]["x"], view(values))


def test_ragged_values_may_be_mapped(tmp_path):
    np.arange(5000, dtype="uint16").tofile(tmp_path / "tokens")
    rows = sl.Ragged(np.memmap(tmp_path / "tokens", "uint16", "r"), np.array([0, 10, 5000]))
    dataset = sl.Dataset.from_arrays({"x": rows})
    assert len(pickle.dumps(dataset)) < 2000
    assert plain(batches(dataset, 2)) == plain([{"x": rows}])


def test_a_map_of_a_file_that_was_since_replaced_is_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5000))
    given = np.load(tmp_path / "x.npy", mmap_mode="r")
    np.save(tmp_path / "new.npy", np.arange(5001)[::-1])
    (tmp_path / "new.npy").replace(tmp_path / "x.npy")
    assert ids(batches(sl.Dataset.from_arrays({"id": given}), 5000)) == [*range(5000)]


def test_a_state_for_other_contents_is_refused():
    columns = {"x": np.arange(4), "text": ["ab", "c", "d", "e"], "rows": [[1], [2, 3], [], []]}
    with sl.Loader(sl.Dataset.from_arrays(columns), 2, workers=0) as loader:
        state = loader.state_dict()
    for change in (
        {"x": np.array([0, 1, 5, 3])},
        {"x": np.arange(4).view("float64")},
        {"text": ["a", "bc", "d", "e"]},
        {"rows": [[1, 2], [3], [], []]},
    ):
        with (
            sl.Loader(sl.Dataset.from_arrays(columns | change), 2, workers=0) as loader,
            pytest.raises(ValueError, match="the data is"),
        ):
            loader.load_state_dict(state)


def test_too_much_to_send_to_workers(monkeypatch):
    monkeypatch.setattr(source, "MAX_SENT_BYTES", 79)
    dataset = sl.Dataset.from_arrays({"id": np.arange(10)})
    assert ids(batches(dataset, 10)) == [*range(10)]
    with pytest.raises(sl.Error, match=r"holds 80 bytes.*mmap_mode='r'"):
        batches(dataset, 10, workers=1)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (np.arange(3), "takes a dict"),
        ({}, "no columns"),
        ({1: [1]}, "must be text"),
        ({"a": [1, 2], "b": [1]}, "'a' has 2, 'b' has 1"),
        ({"a": 3}, "a single int"),
        ({"a": "abc"}, "a single str"),
        ({"a": [1, None]}, "None in row 1"),
        ({"a": [[1], 2]}, "2 in row 1"),
        ({"a": [1, 2**64]}, "row 1 that int64 can't hold"),
        ({"a": ["a", b"b"]}, "bytes in row 1"),
        ({"a": ["a", "\udc80"]}, "can't encode in row 1"),
        ({"a": [np.ones((2, 2)), np.ones((2, 3))]}, r"\(2, 3\) in row 1"),
        ({"a": np.zeros(2, "datetime64[s]")}, "the dtype datetime64"),
        ({"a": np.ma.array([1, 2], mask=[0, 1])}, "masked"),
        ({"a": sl.Ragged(np.arange(2), np.array([0, 3]))}, "wrong offsets"),
    ],
)
def test_wrong_columns_are_refused_at_once(columns, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sl.Dataset.from_arrays(columns)
