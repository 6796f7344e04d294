"""Fixed, VarLen and Raw: the columns that they give, and what they refuse."""

import zlib

import numpy as np
import pytest

import shardline as sl
from support import batches, plain, write_file
from support.example_wire import example, ints
from support.framed import one_batch


@pytest.fixture
def column(tmp_path):
    """The column that a spec makes of these values, one to a record."""
    return lambda spec, *values: one_batch(tmp_path, [{"x": v} for v in values], {"x": spec})["x"]


def same(column, values, dtype):
    return plain(column) == plain(np.array(values, dtype))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("int64", [-(2**63), 2**63 - 1]),
        ("int32", [-(2**31), 2**31 - 1]),
        ("uint8", [0, 255]),
        ("bool", [True, False]),
        ("float32", [0.1, -np.inf]),
        ("float64", [0.5, 3.0]),
        ("float16", [0.5, 3.0]),
        ("bytes", [b"", b"ends in zero\0"]),
        ("str", ["", "naïve\0"]),
    ],
)
def test_each_dtype(column, dtype, values):
    held = object if dtype in ("bytes", "str") else dtype
    assert same(column(sl.Fixed(dtype), *values), values, held)
    assert same(column(sl.Fixed(dtype, (2, 1)), values), [[[v] for v in values]], held)
    assert same(column(sl.VarLen(dtype), values[:1], [], values).values, values[:1] + values, held)


@pytest.mark.parametrize(
    "spec",
    [sl.Fixed("float16"), sl.VarLen("float16"), sl.Steps(sl.Fixed("float16"))],
    ids=repr,
)
def test_a_finite_value_never_becomes_infinite(tmp_path, spec):
    values = [65504.0, 1e6, -np.inf, -65520.0, np.nan, 0.1]
    dataset = sl.Dataset(write_file(tmp_path / "x", [{"x": v} for v in values]), {"x": spec})
    with pytest.raises(sl.SchemaError, match=r"record 1 .* float16 can't hold. Use .*'float32'"):
        batches(dataset, 6)
    found = batches(dataset, 6, skip_errors=2)[0]["x"]
    assert same(getattr(found, "values", found), [65504, -np.inf, np.nan, 0.1], "float16")


@pytest.mark.parametrize(("dtype", "value"), [("float16", -1e6), ("float16", 10**5), ("f4", 1e39)])
def test_nor_does_a_default_or_a_pad_value(dtype, value):
    with pytest.raises(ValueError, match=r"default=.* is no float"):
        sl.Fixed(dtype, 2, default=[0, value])
    with pytest.raises(ValueError, match=r"pad=.* is no float"):
        sl.VarLen(dtype, pad=value)
    assert sl.VarLen(dtype, pad=-np.inf).pad == -np.inf


def test_uint64_is_read_by_its_bits(column):
    assert same(column(sl.Fixed("uint64"), -1, 1), [2**64 - 1, 1], "uint64")


@pytest.mark.parametrize(
    ("spec", "value", "default"),
    [
        (sl.Fixed("int64", default=0), 5, 0),
        (sl.Fixed("uint8", 2, default=7), [1, 2], [7, 7]),
        (sl.Fixed("int64", 70, default=-1), [1] * 70, [-1] * 70),
        (sl.Fixed("float32", (2, 1), default=[[1], [2]]), [[0.5], [0.25]], [[1], [2]]),
        (sl.Fixed("bytes", default="none"), b"a", b"none"),
        (sl.Fixed("str", 2, default=[b"a", "b"]), ["c", "d"], ["a", "b"]),
    ],
)
def test_a_default_covers_no_key_no_kind_and_no_values(column, spec, value, default):
    found = column(spec, None, value, [], np.array(value).reshape(-1)[:0])
    assert found.tolist() == [default, value, default, default]


def test_a_default_replaces_an_overruled_value(tmp_path):
    records = [example(x=ints(1000)) + example(x=b"")]
    assert one_batch(tmp_path, records, {"x": sl.Fixed("uint8", default=3)})["x"].tolist() == [3]


def test_several_columns_of_one_key(tmp_path):
    specs = {"z": sl.Fixed("int64", key="k"), "a": sl.VarLen("int32", key="k")}
    batch = one_batch(tmp_path, [{"k": 1}, {"k": 2}], specs | {"k": sl.Fixed("uint8")})
    assert list(batch) == ["z", "a", "k"]
    assert batch["z"].tolist() == batch["a"].values.tolist() == batch["k"].tolist() == [1, 2]


def test_varlen_is_ragged_whatever_the_batch_holds(column):
    for rows in ([[1, 2], [], [3]], [[1], [2]], [[], []]):
        found = column(sl.VarLen("int64"), *rows)
        assert isinstance(found, sl.Ragged) and found.values.dtype == np.int64
        assert [row.tolist() for row in found] == rows
    pairs = column(sl.VarLen("float32", 2), [1.0, 2.0, 3.0, 4.0], None)
    assert plain(pairs) == (plain(np.array([[1, 2], [3, 4]], "f")), [0, 2, 2])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [[1, 2, 3, 4], [9, 9, 9, 9], [5, 6, 9, 9]]),
        ({"length": 5}, [[1, 2, 3, 4, 9], [9] * 5, [5, 6, 9, 9, 9]]),
        ({"length": 3, "truncate": True}, [[1, 2, 3], [9, 9, 9], [5, 6, 9]]),
        ({"shape": 2, "length": 1, "truncate": True}, [[[1, 2]], [[9, 9]], [[5, 6]]]),
    ],
)
@pytest.mark.parametrize("dtype", ["int64", "int16"])
def test_padding(column, dtype, arguments, expected):
    found = column(sl.VarLen(dtype, pad=9, **arguments), [1, 2, 3, 4], None, [5, 6])
    assert same(found, expected, dtype)


def test_padding_goes_to_each_batchs_longest_row(tmp_path):
    path = write_file(tmp_path / "shard", [{"x": ["a"] * size} for size in (0, 0, 1, 2)])
    found = batches(sl.Dataset(path, {"x": sl.VarLen("str", pad="")}), 2)
    assert [batch["x"].tolist() for batch in found] == [[[], []], [["a", ""], ["a", "a"]]]


@pytest.mark.parametrize("dtype", ["uint8", "int16", ">u2", "float32", ">f8", "int64"])
def test_raw(column, dtype):
    rows = np.arange(140).reshape(2, 10, 7).astype(dtype)
    native = rows.dtype.newbyteorder("=")
    found = column(sl.Raw(dtype, (10, 7)), *(row.tobytes() for row in rows))
    assert found.dtype == native and same(found, rows, native)


def test_raw_specs_share_a_value(tmp_path):
    specs = {"label": sl.Raw("uint8", (), key="x"), "x": sl.Raw("<u2", 2, offset=1)}
    batch = one_batch(tmp_path, [{"x": b"\x07\x01\x00\x00\x01"}], specs)
    assert (batch["label"].tolist(), batch["x"].tolist()) == ([7], [[1, 256]])


def test_raw_specs_see_a_value_both_inflated_and_as_stored(tmp_path):
    stored = zlib.compress(bytes(100))
    specs = {"x": sl.Raw("uint8", 100, compression="zlib"), "z": sl.Raw("u1", len(stored), key="x")}
    batch = one_batch(tmp_path, [{"x": stored}], specs)
    assert (batch["x"].tobytes(), batch["z"].tobytes()) == (bytes(100), stored)


MISFITS = [
    (sl.Fixed("int64"), 1, None, "is missing; the record has 'n'. Set key=. Only if other"),
    (sl.Fixed("int64"), 1, [], "has no values. Give a default, as in sl.Fixed('int64', default=0)"),
    (sl.Fixed("int64"), 1, [1, 2], "has 2 values, but the shape () takes 1."),
    (sl.Fixed("int64", 3, default=0), [1, 2, 3], [1], "has 1 values, but the shape (3,) takes 3."),
    (sl.Fixed("str", 2), ["a", "b"], "a", "or sl.VarLen('str') if the number varies"),
    (
        sl.Fixed("int64", default=0),
        1,
        1.0,
        "holds float32 values, not int64. Use sl.Fixed('float32').",
    ),
    (
        sl.Fixed("uint8", 2),
        [0, 255],
        [0, 256],
        "a value that uint8 can't hold. Use sl.Fixed('int64', (2,)).",
    ),
    (sl.Fixed("int64", 2), [1, 2], [1, 2, 3, 4], "or sl.VarLen('int64', (2,)) if the number"),
    (sl.Raw("uint8", 2), b"ab", b"\xff\xd8\xff\xe0", "as an encoded image does. Use sl.Image()."),
    (sl.Fixed("bool"), 1, 2, "a value that bool can't hold"),
    (sl.Fixed("str"), "a", b"\xff", "is not UTF-8 text. Use sl.Fixed('bytes'), or"),
    (sl.VarLen("float32"), [1.0], b"a", "holds bytes values, not float32."),
    (sl.VarLen("bytes"), [b"a"], np.array([], int), "holds int64 values, not bytes."),
    (sl.VarLen("int8"), [], [-129, 0], "a value that int8 can't hold"),
    (sl.VarLen("str"), ["a", "b"], ["a", b"\xff"], "is not UTF-8 text"),
    (sl.VarLen("int64", 2), [1, 2], [1, 2, 3], "has 3 values, which are no whole number of items"),
    (sl.VarLen("int64", pad=0, length=1), [1], [1, 2], "Raise the length, or set truncate=True"),
    (sl.Raw("uint8", 2), b"ab", b"a", "has 1 bytes, but Raw('uint8', (2,)) needs 2."),
    (sl.Raw("uint8", 2), b"ab", b"abc", "has 3 bytes, but"),
    (sl.Raw("uint8", 2), b"ab", [b"ab", b"cd"], "has 2 values, but Raw reads one."),
    (sl.Raw("uint8", 2), b"ab", None, "is missing"),
    (sl.Raw("uint8", 2), b"ab", 1, "holds int64 values, not bytes."),
]


@pytest.mark.parametrize(("spec", "good", "bad", "message"), MISFITS)
def test_a_misfit_is_named_and_spoils_no_other_row(tmp_path, spec, good, bad, message):
    records = [{"x": value, "n": n} for n, value in enumerate([good, good, bad, good])]
    offset = write_file(tmp_path / "start", records[:2]).stat().st_size
    path, specs = write_file(tmp_path / "misfit", records), {"x": spec, "n": sl.Fixed("int64")}
    with pytest.raises(sl.SchemaError) as caught:
        batches(sl.Dataset(path, specs), 4)
    assert str(caught.value).startswith(f"{path}: record 2 at byte {offset}: feature 'x' ")
    assert message in str(caught.value)
    rest = batches(sl.Dataset(path, specs), 4, skip_errors=1)
    assert plain(rest) == plain([one_batch(tmp_path, records[:2] + records[3:], specs)])


@pytest.mark.parametrize(("spec", "good", "bad", "message"), MISFITS)
def test_a_misfit_alone(column, spec, good, bad, message):
    with pytest.raises(sl.SchemaError, match="record 0 at byte 0: feature 'x'"):
        column(spec, bad)


def test_a_missing_key_suggests_a_near_one(tmp_path):
    with pytest.raises(
        sl.SchemaError, match=r"the record has 'labels'\. Use key='labels'\. Only if"
    ):
        one_batch(tmp_path, [{"labels": 1, "image": b""}], {"label": sl.Fixed("int64")})


def test_a_records_keys_stay_text(tmp_path):
    with pytest.raises(sl.SchemaError) as caught:
        one_batch(tmp_path, [{"\x1b[2J\n": 1}], {"label": sl.Fixed("int64")})
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Fixed('string')", "no feature dtype. Use 'bytes', 'str'"),
        ("Fixed(None)", "no feature dtype"),
        ("Fixed('complex64')", "no feature dtype"),
        ("Fixed('int64', (-1, 2))", "VarLen takes any length"),
        ("Fixed('int64', (None,))", "VarLen takes any length"),
        ("Fixed('int64', 0)", "positive whole numbers"),
        ("Fixed('int64', default=0.5)", "no int64 value"),
        ("Fixed('uint8', default=-1)", "no uint8 value"),
        ("Fixed('float32', default='0')", "no float32 value"),
        ("Fixed('bytes', default=0)", "no bytes value"),
        ("Fixed('int64', 3, default=[1, 2])", "does not fit the shape"),
        ("Fixed('int64', key=b'label')", "key must be text"),
        ("VarLen('int64', key=1)", "key must be text"),
        ("VarLen('int64', pad=[0])", "single value"),
        ("VarLen('int64', pad=float('nan'))", "no int64 value"),
        ("VarLen('int64', length=0)", "at least 1"),
        ("VarLen('int64', length=1.5)", "whole number"),
        ("VarLen('int64', truncate=True)", "needs a length"),
        ("VarLen('int64', length=2, truncate='no')", "truncate must be True or False"),
        ("Raw('bytes', 3)", "no dtype of numbers"),
        ("Raw('uint8', 3, offset=-1)", "at least 0"),
        ("Raw('uint8', 3, key=b'image')", "key must be text"),
    ],
)
def test_a_bad_spec_is_refused_at_once(code, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eval(f"sl.{code}")


@pytest.mark.parametrize(
    "code",
    [
        "Fixed('int64')",
        "Fixed('int64', default=0, key='a/b')",
        "Fixed('bytes', (2,), default=[b'a', b''])",
        "Fixed('float32', default=float('nan'))",
        "Fixed('float32', (2,), default=[float('-inf'), 0.5])",
        "VarLen('str', (2,), pad='nan', length=3, truncate=True)",
        "Raw('>u2', (), offset=3)",
    ],
)
def test_a_spec_prints_as_code(code):
    assert repr(eval(f"sl.{code}")) == code


def test_dtypes_and_shapes_may_be_spelt_in_any_way():
    assert sl.Fixed(np.int64, [np.int32(2)]) == sl.Fixed("i8", 2) == sl.Fixed(int, (2,))
    assert sl.VarLen(bytes) == sl.VarLen("bytes")


def test_a_dataset_and_a_ragged_show_briefly_and_read_nothing():
    assert repr(sl.Dataset(["a-*", "b"], {"x": sl.Fixed("int64")}, transform=dict)).startswith(
        "<shardline.Dataset of a-* and 1 more, features: ['x'], transforms: 1;"
    )
    assert "features: to be inferred" in repr(sl.Dataset("unread"))
    assert len(repr(sl.Ragged(np.zeros((90, 30, 3), "uint8"), np.arange(91)))) < 1000
    with pytest.raises(TypeError, match="files are a path, a pattern or a list of them"):
        sl.inspect(sl.Dataset.from_arrays({"x": [1]}))
