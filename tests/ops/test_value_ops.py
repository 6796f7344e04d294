"""ops.Scale and ops.Cast match NumPy bit for bit."""

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from support import batches, plain
from support.framed import code_paths, one_batch
from support.images import through

either_code = code_paths()
F32 = np.float32


def every_byte(shape, dtype="uint8"):
    rows = -(-256 // int(np.prod(shape)))
    return np.resize(np.arange(256).astype(dtype), (rows + 1, *shape))


@pytest.mark.parametrize("shape", [(), (15,), (16,), (37,), (28, 28), (5, 7, 3)])
def test_scale_of_bytes(either_code, tmp_path, shape):
    values = every_byte(shape)
    for multiply, add in [(1 / 255, -0.5), (-1 / 3, 0), (1, 0), (1e-40, 1e30)]:
        found = through(tmp_path, values, ops.Scale("x", multiply=multiply, add=add))
        assert plain(found) == plain(values.astype(F32) * F32(multiply) + F32(add))


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float32", "float64"])
def test_scale_of_other_dtypes(tmp_path, dtype):
    values = every_byte((70,), dtype)
    found = through(tmp_path, values, ops.Scale("x", multiply=0.1, add=0.7))
    assert plain(found) == plain(values.astype(F32) * F32(0.1) + F32(0.7))


def test_a_function_sees_what_the_batch_would_hold(tmp_path):
    values, scale = every_byte((40,)), ops.Scale("x", multiply=1 / 255, add=-0.5)
    expected = plain(through(tmp_path, values, scale))
    assert plain(through(tmp_path, values, scale, lambda row: {"x": row["x"].copy()})) == expected
    assert plain(through(tmp_path, values, scale, ops.Cast("x", dtype="float32"))) == expected


def test_scales_of_bytes_fold_into_one(tmp_path):
    values = every_byte((40,))
    found = through(
        tmp_path, values, ops.Scale("x", multiply=1 / 255), ops.Scale("x", multiply=2, add=-1)
    )
    np.testing.assert_allclose(found, values / 255 * 2 - 1, atol=2e-7)


@pytest.mark.parametrize("source", ["uint8", "int64", "float32"])
@pytest.mark.parametrize("target", ["bool", "uint8", "int32", "uint64", "float16", "float32"])
def test_cast(tmp_path, source, target):
    values = every_byte((20,), source)
    assert plain(through(tmp_path, values, ops.Cast("x", dtype=target))) == plain(
        values.astype(target)
    )


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize("target", ["uint8", "int8", "uint16", "int32", "int64", "uint64"])
def test_floats_are_cut_toward_zero_and_clipped(tmp_path, source, target):
    limits = np.iinfo(target)
    edges = [np.inf, 1e30, 2.0**63, 2.0**31, 65504, 256, 255.5, 128, 1.9, 0.9]
    with np.errstate(over="ignore"):
        values = np.array([edges, np.negative(edges)], source)
    clipped = [int(min(max(v, limits.min), limits.max)) for v in values.ravel().tolist()]
    found = through(tmp_path, values, ops.Cast("x", dtype=target))
    assert found.dtype == target and found.ravel().tolist() == clipped


@pytest.mark.parametrize(
    ("value", "source", "target"),
    [
        (256, "int64", "uint8"),
        (-1, "int8", "uint64"),
        (2**63, "uint64", "int64"),
        (np.nan, "float32", "int32"),
    ],
)
def test_a_value_that_does_not_fit_is_named(tmp_path, value, source, target):
    with pytest.raises(sl.TransformError, match=f"record 1 at .*{target} can't hold {value}. Use"):
        through(
            tmp_path, np.array([[0, 1], [1, value], [0, 0]], source), ops.Cast("x", dtype=target)
        )


def test_ragged_values_change_and_padding_does_not(tmp_path):
    specs = {"a": sl.VarLen("uint8", 16, key="x"), "b": sl.VarLen("int64", pad=-1, key="y")}
    transform = [ops.Scale(name, multiply=0.5, add=1) for name in specs]
    batch = one_batch(tmp_path, [{}, {"x": [4] * 16, "y": [2, 4]}], specs, transform=transform)
    assert plain(batch["a"]) == (plain(np.full((1, 16), 3, F32)), [0, 0, 1])
    assert plain(batch["b"]) == plain(np.array([[-1, -1], [2, 3]], F32))


@pytest.mark.parametrize(
    ("spec", "value", "op", "message"),
    [
        (sl.Fixed("bytes"), b"a", ops.Scale("x"), "needs numbers.*sl.Raw"),
        (sl.VarLen("str"), "a", ops.Cast("x", dtype="int8"), "needs numbers"),
        (sl.Fixed("int64"), 1, ops.Scale("y"), r"no column 'y'. The columns are \['x'\]"),
        (sl.VarLen("int64"), [1, 300], ops.Cast("x", dtype="uint8"), "record 0 .*can't hold 300"),
        (
            sl.VarLen("int64", pad=-1),
            1,
            ops.Cast("x", dtype="uint8"),
            "can't hold the column's pad=-1",
        ),
        (
            sl.VarLen("float32", pad=np.nan),
            1.0,
            ops.Cast("x", dtype="int32"),
            "pad=nan. Use another",
        ),
    ],
)
def test_an_op_that_does_not_suit_its_column(tmp_path, spec, value, op, message):
    with pytest.raises(sl.TransformError, match=message):
        one_batch(tmp_path, [{"x": value}], {"x": spec}, transform=op)


@pytest.mark.parametrize("large", [1e6, -1e6, 70_000])
def test_a_finite_value_is_never_cast_to_infinity(large):
    columns = {"x": np.array([1, large, 2])}
    dataset = sl.Dataset.from_arrays(columns, transform=ops.Cast("x", dtype="float16"))
    with pytest.raises(sl.TransformError, match=f"float16 can't hold {large}"):
        batches(dataset, 3)
    assert batches(dataset, 3, skip_errors=1)[0]["x"].tolist() == [1, 2]


def test_infinity_and_nan_are_cast_as_they_are():
    values = np.array([np.inf, -np.inf, np.nan, 65504])
    dataset = sl.Dataset.from_arrays({"x": values}, transform=ops.Cast("x", dtype="float16"))
    np.testing.assert_array_equal(batches(dataset, 4)[0]["x"], values)


def test_other_ops_do_not_overflow_to_infinity_either():
    dataset = sl.Dataset.from_arrays({"x": [1e300]}, transform=ops.Scale("x", add=1))
    with pytest.raises(sl.TransformError, match="gives float32, which can't hold a value"):
        dataset.head()


@pytest.mark.parametrize(
    "between",
    [
        ops.RandomBrightness("x", max_delta=9),
        ops.CenterCrop("x", size=3),
        ops.RandomFlip("x"),
        ops.Transpose("x", axes=(1, 0, 2)),
        ops.Reshape("x", shape=(9, 6, 2)),
    ],
    ids=repr,
)
def test_standardize_after_contrast_measures_the_image_as_it_is_then(between):
    images = np.random.default_rng(0).integers(256, size=(5, 6, 6, 3), dtype="uint8")
    contrast = ops.RandomContrast("x", lower=0.5, upper=1.5)
    transform = [ops.Scale("x", multiply=0.5), contrast, between, ops.Standardize("x")]
    for row in sl.Dataset.from_arrays({"x": images}, transform=transform):
        assert (row["x"].mean(), row["x"].std()) == pytest.approx((0, 1), abs=1e-4)
