"""Ops leave padding alone, also after functions have seen it."""

import copy

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from support import ID, batches, plain, write_file, write_numbered
from support.example_wire import ints
from support.tensor_wire import sequence
from support.transforms import any_chunks

FEATURES = ID | {
    "v": sl.VarLen("float32", pad=0, length=4),
    "nan": sl.VarLen("float32", pad=np.nan, length=4, key="v"),
    "boxes": sl.VarLen("float32", (4,), pad=0, length=4),
    "frames": sl.VarLen("uint8", (2, 2, 1), pad=7, length=4),
    "words": sl.VarLen("bytes", pad=b"-\0", length=4),
    "image": sl.Raw("uint8", (8, 8, 1)),
}
ADD = ops.Scale("v", add=10)
CROP = ops.CenterCrop("image", size=16, boxes="boxes")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def more(count):
        return {
            "v": np.array([1.0, 2.0, 0.0, 4.0])[:count],  # a real value may equal the pad value
            "boxes": np.tile([0.1, 0.1, 0.3, 0.3], count),
            "frames": np.arange(4 * count),
            "words": np.array([b"a"] * count, "S"),
            "image": bytes(64),
        }

    return write_numbered(tmp_path_factory.mktemp("padded"), [5], more=more)


def result(folder, *transform, outputs=None, **arguments):
    dataset = sl.Dataset(folder, FEATURES, transform=transform, outputs=outputs)
    (batch,) = batches(dataset, 100, **arguments)
    return batch


def changing(change, name="v"):
    return lambda row: row | {name: change(row[name])}


@pytest.mark.parametrize(
    "functions",
    [
        [sl.Filter(lambda row: True)],
        [dict],
        [copy.deepcopy],
        [sl.FlatMap(lambda row: [row])],
        [sl.Batched(dict)],
        [dict, sl.Batched(copy.deepcopy), ops.Cast("v", dtype="float32"), dict],
    ],
)
@pytest.mark.parametrize(
    "outputs", [None, {"v": sl.VarLen("float32", pad=-1), "words": sl.VarLen("bytes")}]
)
@pytest.mark.parametrize(
    "op",
    [
        ADD,
        CROP,
        ops.Standardize("nan"),
        ops.CenterCrop("frames", size=4),
        ops.Normalize("frames", mean=1),
    ],
    ids=repr,
)
def test_functions_that_change_nothing_make_no_difference(folder, functions, outputs, op):
    expected = result(folder, op, outputs=outputs)
    assert plain(result(folder, *functions, op, outputs=outputs)) == plain(expected)


@any_chunks
def test_padding_follows_rows_that_are_dropped_repeated_and_renamed(folder, options):
    transform = [
        sl.FlatMap(lambda row: [{"id": row["id"], "w": row["v"]}] * (row["id"] % 3)),
        sl.Batched(lambda columns: {"id": columns["id"], "v": columns["w"]}),
        sl.Filter(lambda row: row["id"] != 4),
    ]
    batch = result(folder, *transform, ADD, shuffle=8, options=options)
    assert sorted(batch["v"].tolist()) == [[11, 0, 0, 0], [11, 12, 0, 0], [11, 12, 0, 0]]


def test_functions_see_padded_rows_before_and_after_an_op(folder):
    seen = []
    look = sl.Filter(lambda row: row["id"] == 2 and not seen.append(row["v"].tolist()))
    outputs = {"v": sl.Fixed("float32", (4,))}
    batch = result(folder, look, ADD, look, outputs=outputs, workers=0)
    assert [*seen, *batch["v"].tolist()] == [[1, 2, 0, 0], [11, 12, 0, 0], [11, 12, 0, 0]]


def double_in_place(row):
    row["v"] *= 2
    return row


@pytest.mark.parametrize("double", [changing(lambda v: v.astype(int) * 2), double_in_place])
@pytest.mark.parametrize("kind", [lambda function: function, sl.Batched])
def test_a_function_may_change_the_values_around_the_padding(folder, double, kind):
    found = result(folder, kind(double), ADD)["v"].tolist()
    assert found[2:] == [[12, 14, 0, 0], [12, 14, 10, 0], [12, 14, 10, 18]]


def append_in_place(row):
    row["v"][..., -1] = 9
    return row


@pytest.mark.parametrize(
    "transform",
    [
        [changing(lambda v: v + 1), ADD],
        [changing(lambda v: v[::-1]), ADD],
        [changing(lambda v: v[1:]), ADD],
        [append_in_place, ADD],
        [sl.Batched(append_in_place), ops.Cast("v", dtype="int32"), dict, ADD],
        [dict, ops.Reshape("v", shape=(2, 2)), ADD],
        [changing(lambda boxes: boxes[::-1], "boxes"), CROP],
        [changing(lambda frames: frames + 1, "frames"), ops.CenterCrop("frames", size=4)],
    ],
)
def test_an_op_refuses_to_change_what_may_be_padding(folder, transform):
    with pytest.raises(sl.TransformError, match=r"what may be padding .* outputs="):
        result(folder, *transform, skip_errors=9)


RESHAPES = [
    [changing(lambda v: v[None])],
    [changing(lambda v: np.stack([v, v]))],
    [sl.Batched(changing(lambda v: v[:, None]))],
    [changing(lambda v: np.stack([v, v], axis=1)), sl.Batched(dict), changing(np.transpose)],
    [changing(lambda v: np.stack([v, v])), sl.Batched(dict), changing(lambda v: v[:1])],
]
COPIES = [
    [changing(lambda v: v * 2), lambda row: {"z": row["v"]}],
    [lambda row: {"z": row["v"].astype("float32")}],
    [lambda row: {"z": row["v"][None]}],
    [sl.Batched(lambda columns: {"z": columns["v"].copy()})],
]


def only(*ids):
    return sl.Filter(lambda row: row["id"] in ids)


@pytest.mark.parametrize(
    ("functions", "name"), [(each, "v") for each in RESHAPES] + [(each, "z") for each in COPIES]
)
def test_reshaped_or_copied_padding_is_not_changed(folder, functions, name):
    add, double = ops.Scale(name, add=10), ops.Scale(name, multiply=2)
    with pytest.raises(sl.TransformError, match=f"may be padding in column {name!r}"):
        result(folder, only(2), *functions, add)
    plainly = result(folder, *functions)[name]
    assert result(folder, *functions, double)[name].tolist() == (plainly * 2).tolist()
    # The last row has no padding, and a real 0.
    assert result(folder, only(4), *functions, add)[name].tolist() == (plainly[4:] + 10).tolist()


def test_reshaped_padding_that_is_then_overwritten_is_not_changed(folder):
    transform = [changing(lambda v: v[None]), sl.Batched(changing(lambda v: v + 1)), ADD]
    with pytest.raises(sl.TransformError, match="may be padding"):
        result(folder, only(2), *transform)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda v: v != 0, [11, 11, 10, 10]),
        (lambda v: (v != 0).astype("int32"), [11, 11, 10, 10]),
        (lambda v: np.arange(4), [10, 11, 12, 13]),
    ],
)
def test_unrelated_new_columns_are_plain(folder, compute, expected):
    transform = [ops.Cast("z", dtype="float32"), ops.Scale("z", add=10)]
    batch = result(folder, lambda row: {"z": compute(row["v"])}, *transform)
    assert batch["z"][2].tolist() == expected


def test_the_remedy_works(folder):
    dataset = sl.Dataset(
        folder,
        {"v": sl.VarLen("float32")},
        transform=[changing(lambda v: v[::-1]), ADD],
        outputs={"v": sl.VarLen("float32", pad=0, length=4)},
    )
    assert dataset.head(3)[2]["v"].tolist() == [12, 11, 0, 0]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.Cast("v", dtype="int8"), [0, 0, 2, 1]),
        (ops.Scale("v", multiply=2), [0, 0, 4, 2]),
        (ops.Reshape("v", shape=(2, -1)), [[0, 0], [2, 1]]),
        (CROP, [0, 0, 2, 1]),
    ],
    ids=repr,
)
def test_ops_that_leave_moved_padding_alone_still_run(folder, op, expected):
    assert result(folder, changing(lambda v: v[::-1]), op)["v"][2].tolist() == expected


def test_a_dtype_must_hold_the_pad_value_after_a_function_too(folder):
    with pytest.raises(sl.TransformError, match="can't hold the column's pad=nan"):
        result(folder, dict, ops.Cast("nan", dtype="int32"))


@any_chunks
def test_an_op_may_find_rows_bad(folder, options):
    transform = [changing(lambda v: v * 1e6), ops.Cast("v", dtype="float16"), ADD]
    batch = result(folder, *transform, skip_errors=9, shuffle=8, options=options)
    assert batch["v"].tolist() == [[0, 0, 0, 0]]


@pytest.mark.parametrize("first", [[], [sl.Filter(lambda row: True)]], ids=["alone", "filtered"])
def test_an_op_that_would_change_the_padding_of_steps_raises(tmp_path, first):
    path = write_file(tmp_path / "shard", [sequence(v=[ints(1), ints(2, 3)])])

    def steps(op):
        features = {"v": sl.Steps(sl.VarLen("int64", pad=0, length=2))}
        return sl.Dataset(path, features, transform=[*first, op]).head(1)[0]["v"].tolist()

    assert steps(ops.Scale("v", multiply=2)) == [[2, 0], [4, 6]]
    assert steps(ops.Reshape("v", shape=(2, 1))) == [[[1], [0]], [[2], [3]]]
    with pytest.raises(sl.TransformError, match="padding in the steps of column 'v'"):
        steps(ADD)
