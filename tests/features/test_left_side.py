"""VarLen(side="left") pads and truncates at a row's start, on every path to a batch."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from support import ID, batches, write_file, write_numbered
from support.example_wire import ints
from support.tensor_wire import sequence
from support.transforms import run

COUNT = 14
KINDS = {
    "numbers": sl.VarLen("int64", pad=-1, side="left"),
    "pairs": sl.VarLen("float32", (2,), pad=0.5, side="left"),
    "bytes": sl.VarLen("bytes", pad=b"\0", side="left"),
    "text": sl.VarLen("str", (2,), pad="-", side="left"),
}
NEWEST = sl.VarLen("int64", pad=0, length=3, truncate=True, side="left", key="numbers")


def items(kind, number):
    numbers = [10 * number + place + 1 for place in range(number % 6)]
    return {
        "numbers": numbers,
        "pairs": [[float(n), -float(n)] for n in numbers],
        "bytes": [b"%d" % n for n in numbers],
        "text": [[str(n), "é"] for n in numbers],
    }[kind]


def padded(rows, pad, length=None):
    length = max(map(len, rows)) if length is None else length
    return [[pad] * (length - len(row)) + row[-length:] for row in rows]


def numbers_of(batch):
    return [items("numbers", number) for number in batch["id"].tolist()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def more(number):
        return {kind: np.ravel(own).tolist() for kind in KINDS if (own := items(kind, number))}

    return write_numbered(tmp_path_factory.mktemp("left"), [5, COUNT - 5], more=more)


def test_the_side_is_checked_and_printed():
    assert repr(NEWEST) == (
        "VarLen('int64', pad=0, length=3, truncate=True, side='left', key='numbers')"
    )
    assert repr(sl.VarLen("int64", side="right")) == "VarLen('int64')"
    for side in ("Left", None, ["left"]):
        with pytest.raises(ValueError, match="side must be 'left' or 'right'"):
            sl.VarLen("int64", side=side)


@pytest.mark.parametrize("length", [None, 3, 7])
@pytest.mark.parametrize(
    ("place", "transform", "arguments"),
    [
        ("features", [], {}),
        ("features", [], {"workers": 1, "batch_transform": dict}),  # a worker assembles
        ("features", [sl.Filter(lambda row: True), sl.Batched(dict)], {}),
        ("features", [sl.AfterShuffle(dict)], {}),
        ("outputs", [], {}),
        ("outputs", [copy.deepcopy], {}),
        ("outputs", [sl.AfterShuffle(copy.deepcopy)], {}),
    ],
)
def test_batches_are_padded_and_truncated_on_the_left(folder, length, place, transform, arguments):
    specs = {n: replace(spec, length=length, truncate=bool(length)) for n, spec in KINDS.items()}
    ragged = {name: sl.VarLen(spec.dtype, spec.shape) for name, spec in KINDS.items()}
    features, outputs = (specs, None) if place == "features" else (ragged, specs)
    dataset = sl.Dataset(folder, ID | features, transform=transform, outputs=outputs)
    found = batches(dataset, 4, shuffle=8, last="pad", **arguments)
    assert len(found) == 4
    for batch in found:
        for name, spec in specs.items():
            rows = [items(name, number) for number in batch["id"].tolist()]
            pad = [spec.pad] * 2 if spec.shape else spec.pad
            assert batch[name].tolist() == padded(rows, pad, length)


def test_truncation_without_padding_gives_a_ragged(folder):
    (batch,) = batches(sl.Dataset(folder, ID | {"x": replace(NEWEST, pad=None)}), COUNT)
    assert [row.tolist() for row in batch["x"]] == [row[-3:] for row in numbers_of(batch)]


def test_the_remedy_for_a_long_row_keeps_the_side(folder):
    with pytest.raises(sl.SchemaError, match="truncate=True, side='left', key='numbers'"):
        batches(sl.Dataset(folder, {"x": replace(NEWEST, truncate=False)}), COUNT)


def test_what_head_and_functions_see(folder):
    seen = {}

    def rows(row):
        seen.setdefault("rows", []).append(row["x"].tolist())
        return row

    def columns(given):
        seen.setdefault("columns", []).extend(given["x"].tolist())
        return given

    expected = [[0, 0, 0], [0, 0, 11], [0, 21, 22], [31, 32, 33], [42, 43, 44]]
    assert [row["x"].tolist() for row in sl.Dataset(folder, {"x": NEWEST}).head()] == expected
    for transform in (rows, sl.Batched(columns)):
        sl.Dataset(folder, {"x": NEWEST}, transform=transform).head()
    assert seen["rows"][:5] == seen["columns"][:5] == expected


@pytest.mark.parametrize("length", [None, 3])
@pytest.mark.parametrize(
    "functions",
    [
        [],
        [sl.Filter(lambda row: row["id"] != 2)],
        [sl.Batched(dict)],
        [sl.AfterShuffle(dict)],
        [dict, sl.AfterShuffle(dict)],
    ],
)
def test_ops_leave_the_padding_alone(folder, length, functions):
    features = ID | {"x": replace(NEWEST, length=length, truncate=bool(length))}
    dataset = sl.Dataset(folder, features, transform=[*functions, ops.Scale("x", add=100)])
    (batch,) = batches(dataset, COUNT, shuffle=8)
    rows = [[item + 100 for item in row] for row in numbers_of(batch)]
    assert batch["x"].tolist() == padded(rows, 0, length)


def test_an_op_refuses_to_change_padding_that_a_function_moved(folder):
    transform = [lambda row: {"x": row["x"][::-1]}, ops.Scale("x", add=100)]
    with pytest.raises(sl.TransformError, match=r"may be padding .* side="):
        batches(sl.Dataset(folder, {"x": NEWEST}, transform=transform), COUNT)


@pytest.mark.parametrize("transform", [[], [dict]])
@pytest.mark.parametrize(
    ("read", "declared", "expected"),
    [("left", "right", [21, 22, -1]), ("right", "left", [-1, 21, 22])],
)
def test_outputs_moves_the_padding_to_its_own_side(folder, transform, read, declared, expected):
    outputs = {"x": sl.VarLen("int64", pad=-1, length=3, side=declared)}
    features = {"x": replace(NEWEST, side=read)}
    dataset = sl.Dataset(folder, features, transform=transform, outputs=outputs)
    assert dataset.head()[2]["x"].tolist() == expected


def test_a_function_may_not_pass_on_rows_of_both_sides_as_one_column(folder):
    features = ID | {s: sl.VarLen("int64", pad=0, side=s, key="numbers") for s in ("left", "right")}
    dataset = sl.Dataset(
        folder, features, transform=lambda row: {"x": row["left" if row["id"] % 2 else "right"]}
    )
    with pytest.raises(sl.TransformError, match="in another container"):
        batches(dataset, COUNT)


def test_each_step_is_padded_and_truncated(tmp_path):
    path = write_file(tmp_path / "shard", [sequence(numbers=[ints(1), ints(2, 3, 4, 5)])])
    (batch,) = batches(sl.Dataset(path, {"x": sl.Steps(NEWEST)}), 1)
    assert batch["x"][0].tolist() == [[0, 0, 1], [3, 4, 5]]


def mix(folder, *specs):
    return sl.Mix([(sl.Dataset(folder, ID | {"x": spec}), 1) for spec in specs])


@pytest.mark.parametrize(("kind", "pads"), [("numbers", (-1, -2)), ("bytes", (b"", b"-"))])
def test_a_mix_pads_each_datasets_rows_to_the_batchs_longest(folder, kind, pads):
    specs = [replace(KINDS[kind], pad=pad, key=kind) for pad in pads]
    for batch in run(mix(folder, *specs), 3, 8, repeat=True, shuffle=8):
        rows = [items(kind, number) for number in batch["id"].tolist()]
        for place, source in enumerate(batch["_source"]):
            assert batch["x"][place].tolist() == padded(rows, pads[source])[place]


@pytest.mark.parametrize("length", [None, 5])
def test_datasets_that_disagree_about_the_side_do_not_mix(folder, length):
    left = replace(NEWEST, length=length, truncate=False)
    message = "0 and 1 of the Mix .* 'x' is padded on the left in one and on the right in another"
    with pytest.raises(sl.SchemaError, match=message):
        run(mix(folder, left, replace(left, side="right")), 4, 1, repeat=True)


@pytest.mark.parametrize("length", [3, 64])  # long rows of int64 are packed as padded ones are
def test_a_padded_column_mixes_with_the_plain_array_that_a_filter_makes_of_it(folder, length):
    features = ID | {"x": replace(NEWEST, length=length)}
    datasets = [sl.Dataset(folder, features, transform=t) for t in ([], sl.Filter(lambda _: True))]
    for ordered in (datasets, datasets[::-1]):
        (batch,) = run(sl.Mix([(each, 1) for each in ordered]), 12, 1, repeat=True)
        assert batch["x"].tolist() == padded(numbers_of(batch), 0, length)


def test_a_plain_array_in_a_mix_does_not_hide_that_two_others_disagree(folder):
    plain = sl.Dataset(folder, {"x": NEWEST}, transform=dict)
    left, right = (sl.Dataset(folder, {"x": replace(NEWEST, side=s)}) for s in ("left", "right"))
    with pytest.raises(sl.SchemaError, match=r"datasets 1 and 2 .* padded on the left"):
        run(sl.Mix([(plain, 1), (left, 1), (right, 1)]), 4, 1, repeat=True)
