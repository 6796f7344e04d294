"""ops.Stack."""

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from support import batches, write_file


def stacked(columns, *first, **arguments):
    dataset = sl.Dataset.from_arrays(columns, transform=[*first, ops.Stack(columns, **arguments)])
    return batches(dataset, 100)[0]["dense"]


def test_scalars_become_one_array_in_the_order_of_the_names(tmp_path):
    records = [{"a": n + 0.5, "b": -float(n), "label": n, "city": "a"} for n in range(3)]
    transform = [
        ops.Stack(["b", "a"]),
        ops.Hash("city", buckets=1000),
        ops.Stack(["label", "city"], into="label"),
    ]
    (batch,) = batches(sl.Dataset(write_file(tmp_path / "shard", records), transform=transform), 3)
    assert {name: (column.dtype, column.tolist()) for name, column in batch.items()} == {
        "dense": (np.float32, [[0, 0.5], [-1, 1.5], [-2, 2.5]]),
        "label": (np.int64, [[0, 939], [1, 939], [2, 939]]),
    }


def test_the_new_axis_comes_before_the_rows_own():
    a, b = np.arange(96, dtype=np.uint8).reshape(2, 3, 4, 4)
    found = stacked({"a": a, "b": b}, ops.Scale("b", multiply=0.5))
    assert found.dtype == np.float32
    assert np.array_equal(found, np.stack([a, b / 2], axis=1))


def test_strings_are_stacked_too():
    assert stacked({"a": ["p", "q"], "b": ["r", "s"]}).tolist() == [["p", "r"], ["q", "s"]]


@pytest.mark.parametrize("first", [[], [lambda row: row]], ids=["parsed", "from a function"])
def test_columns_that_are_padded_to_one_length(tmp_path, first):
    path = write_file(tmp_path / "shard", [{"a": [1], "b": [2, 3]}])
    features = dict.fromkeys("ab", sl.VarLen("int64", pad=-1, length=2))
    (row,) = sl.Dataset(path, features, transform=[*first, ops.Stack(["a", "b"])]).head()
    assert row["dense"].tolist() == [[1, -1], [2, 3]]


@pytest.mark.parametrize(
    ("a", "b", "common"),
    [
        ("bool", "float16", "float16"),
        ("uint8", "int8", "int16"),
        ("int16", "float32", "float32"),
        ("int32", "float32", "float64"),
        ("uint32", "int64", "int64"),
    ],
)
def test_the_dtype_holds_every_column_exactly(a, b, common):
    top = 1 if a == "bool" else np.iinfo(a).max
    found = stacked({"a": np.array([top], a), "b": np.array([-1], b)})
    assert (found.dtype, found.tolist()) == (common, [[top, -1]])


@pytest.mark.parametrize("other", ["float32", "float64", "uint64"])
def test_a_dtype_that_may_round_must_be_asked_for(other):
    columns = {"a": np.array([3]), "b": np.array([4], other)}
    with pytest.raises(sl.TransformError, match=f"'a' has int64 and 'b' has {other}.*dtype="):
        stacked(columns)
    found = stacked(columns, dtype="float32")
    assert (found.dtype, found.tolist()) == (np.float32, [[3, 4]])


def test_a_value_that_the_dtype_cannot_hold_is_a_bad_record():
    op = ops.Stack(["a", "b"], dtype="uint8")
    dataset = sl.Dataset.from_arrays({"a": [1, 2], "b": [300, 4]}, transform=op)
    with pytest.raises(sl.TransformError, match="stacking 'b': uint8 can't hold 300"):
        batches(dataset, 2)
    assert batches(dataset, 2, skip_errors=1)[0]["dense"].tolist() == [[2, 4]]


def test_outputs_describes_the_stacked_column():
    dataset = sl.Dataset.from_arrays(
        {"a": [1]},
        transform=[lambda row: row | {"b": row["a"] + 1}, ops.Stack(["a", "b"])],
        outputs={"dense": sl.Fixed("int8", 2)},
    )
    (row,) = dataset.head()
    assert (row["dense"].dtype, row["dense"].tolist()) == (np.int8, [1, 2])


@pytest.mark.parametrize(
    ("spec", "op", "message"),
    [
        (sl.Fixed("int64", 1), ops.Stack(["a", "b"]), r"'a' has \(\) and 'b' has \(1,\)"),
        (sl.VarLen("int64"), ops.Stack(["a", "b"]), "column 'b' vary"),
        (sl.VarLen("int64", pad=0), ops.Stack("b"), "column 'b' vary"),
        (sl.Fixed("str", key="text"), ops.Stack(["a", "b"]), "'b', which holds bytes or text"),
        (sl.Fixed("str", key="text"), ops.Stack("b", dtype="int8"), "Use ops.Hash"),
        (sl.Fixed("int64"), ops.Stack("a", into="b"), "adds a column 'b', and the rows have one"),
        (sl.Fixed("int64"), ops.Stack(["a", "c"]), "finds no column 'c'"),
    ],
)
def test_columns_that_cannot_be_stacked(tmp_path, spec, op, message):
    path = write_file(tmp_path / "shard", [{"a": 1, "b": 2, "text": "t"}])
    with pytest.raises(sl.TransformError, match=message):
        sl.Dataset(path, {"a": sl.Fixed("int64"), "b": spec}, transform=op).head()


def test_wrong_arguments():
    with pytest.raises(TypeError, match="into= takes"):
        ops.Stack("a", ["b"])
    with pytest.raises(ValueError, match="no dtype of numbers"):
        ops.Stack("a", dtype="str")
