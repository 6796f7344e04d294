"""Arrays inside one bytes value: Tensor, and Raw where it varies or is compressed."""

import random
import tracemalloc
import zlib

import numpy as np
import pytest

import shardline as sl
from shardline_workers.features import tensor as tensors
from shardline_workers.parsing import protos
from support import batches, plain, write_file
from support.example_wire import example, field, ints, varint
from support.framed import one_batch
from support.tensor_wire import CODES, head, sequence, tensor


@pytest.fixture
def column(tmp_path):
    return lambda spec, *values: one_batch(tmp_path, [{"x": v} for v in values], {"x": spec})["x"]


@pytest.mark.parametrize("dtype", [name for name in CODES if name not in ("bytes", "bfloat16")])
@pytest.mark.parametrize("shape", [(), (2, 70), (0, 3)])
def test_tensor_content(column, dtype, shape):
    rows = np.arange(2 * np.prod(shape)).reshape(2, *shape).astype(dtype)
    payloads = list(map(tensor, rows))
    assert tensors.describe_tensor(payloads[0]) == (dtype, shape)
    for unknown in (b"", field(99, b"")):
        found = column(sl.Tensor(dtype, shape), payloads[0], payloads[1] + unknown)
        assert plain(found) == plain(rows)


@pytest.mark.parametrize(
    ("dtype", "body", "expected"),
    [
        ("float32", field(5, np.float32([1, 2]).tobytes()), [1, 2, 2]),
        ("float64", b"", [0, 0, 0]),
        ("int8", field(7, varint(-3)), [-3, -3, -3]),
        ("bool", field(11, b"\0\1"), [False, True, True]),
        ("complex64", field(9, np.float32([1, 2]).tobytes()), [1 + 2j] * 3),
        ("float16", field(13, varint(0x3C00) + varint(0xC000)), [1, -2, -2]),
        ("bfloat16", field(13, varint(0x3FC0)), [1.5] * 3),
        ("uint64", field(17, varint(-1)), [2**64 - 1] * 3),
        ("bytes", field(8, b"") + field(8, b"a\0"), [b"", b"a\0", b"a\0"]),
    ],
)
def test_typed_fields_are_filled_up(column, dtype, body, expected):
    assert column(sl.Tensor(dtype, 3), head(dtype, [3]) + body).tolist() == [expected]


def test_sizes_that_vary(column):
    rows = [np.arange(2 * n, dtype="i4").reshape(n, 2) for n in (2, 0, 1)]
    ragged = column(sl.Tensor("int32", (None, 2)), *map(tensor, rows))
    assert isinstance(ragged, sl.Ragged) and plain(list(ragged)) == plain(rows)
    boxed = column(sl.Tensor("int32", (2, None)), *(tensor(row.T) for row in rows))
    assert boxed.dtype == object and plain(list(boxed)) == plain([row.T for row in rows])


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_raw_with_a_size_that_varies(column, compression):
    rows = [np.arange(2 * n, dtype="i2").reshape(n, 2) for n in (2, 0, 1)]
    values = [(zlib.compress if compression else bytes)(row.tobytes()) for row in rows]
    found = column(sl.Raw("int16", (None, 2), compression=compression), *values)
    assert plain(list(found)) == plain(rows)
    fixed = column(sl.Raw("int16", (2, 2), compression=compression), values[0])
    assert plain(fixed[0]) == plain(rows[0])


def test_other_bytes_are_not_taken_for_a_tensor():
    rng, whole = random.Random(0), tensor(np.int32([1, 2]))
    others = [whole[:size] for size in range(len(whole))] + [whole + b"\0", whole + whole]
    others += [b"\x08\x01" + rng.randbytes(rng.randrange(12)) for _ in range(2000)]
    assert not any(map(tensors.describe_tensor, others))


PAIR, ZIPPED = tensor(np.int32([1, 2])), zlib.compress(b"ab")
TORN_SHAPE = b"\x08\x03" + field(2, b"\x12\x02") + field(2, b"\x08\x02") + field(4, bytes(8))


@pytest.mark.parametrize(
    ("spec", "good", "bad", "message"),
    [
        (sl.Tensor("int32", 2), PAIR, tensor(np.float32([1, 2])), "sl.Tensor('float32', (2,))."),
        (sl.Tensor("int32", 2), PAIR, tensor(np.int32([1])), "sl.Tensor('int32', (None,)) if"),
        (sl.Tensor("int32", None), PAIR, tensor(np.int32(1)), "Use sl.Tensor('int32', ())."),
        (sl.Tensor("int32", 2), PAIR, b"text", "Use sl.Fixed('bytes')"),
        (sl.Tensor("int32", 2), PAIR, None, "is missing"),
        (sl.Tensor("int32", 2), PAIR, TORN_SHAPE, "Use sl.Fixed('bytes')"),
        (sl.Tensor("int32", 2), PAIR, head("int32", [2]) + field(4, b"abc"), "with 3 bytes"),
        (sl.Tensor("int32", None), PAIR, head("int32", [2**40]), "asks to be filled up"),
        (sl.Raw("int16", None), b"ab", b"abc", "needs items of 2"),
        (sl.Raw("uint8", None, compression="zlib"), ZIPPED, ZIPPED[:-1], "not one whole zlib"),
        (sl.Raw("uint8", 1, 1, compression="zlib"), ZIPPED, zlib.compress(b"abc"), "more than 2"),
    ],
)
def test_a_misfit_is_named_and_spoils_no_other_row(tmp_path, column, spec, good, bad, message):
    path = write_file(tmp_path / "misfit", [{"x": value} for value in (good, bad, good)])
    with pytest.raises(sl.SchemaError, match="record 1 at") as caught:
        batches(sl.Dataset(path, {"x": spec}), 3)
    assert message in str(caught.value)
    (rest,) = batches(sl.Dataset(path, {"x": spec}), 3, skip_errors=1)
    assert plain(rest["x"]) == plain(column(spec, good, good))


def test_inflating_stops_at_the_limit(tmp_path):
    path = write_file(tmp_path / "bomb", [{"x": zlib.compress(bytes(2**26), 1)}])
    dataset = sl.Dataset(path, {"x": sl.Raw("uint8", None, compression="zlib")})
    tracemalloc.start()
    try:
        with pytest.raises(sl.SchemaError, match="decodes to more than 1,000,000 bytes"):
            batches(dataset, 1, options=sl.Options(max_record_bytes=10**6))
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("look", [protos.lists_of, protos.steps_of])
def test_a_record_past_a_limit_never_reaches_protobuf(monkeypatch, look):
    assert look(field(1, field(1, b"") * protos.MAX_FEATURES)) is not None
    monkeypatch.delattr(protos, "parsed")
    with pytest.raises(sl.SchemaError, match="16,385 features, and the limit is 16,384"):
        look(field(1, field(1, b"") * (protos.MAX_FEATURES + 1)))
    with pytest.raises(sl.SchemaError, match="bytes to look into"):
        look(sequence(a=[field(3, field(1, bytes(2**24)))]))


def test_named_features_are_read_from_a_record_with_too_many(tmp_path):
    record = field(1, field(1, b"") * 10**6) + example(a=ints(1))
    assert one_batch(tmp_path, [record], {"a": sl.Fixed("int64")})["a"].tolist() == [1]
    with pytest.raises(sl.SchemaError, match="too large to list its keys"):
        one_batch(tmp_path, [record], {"b": sl.Fixed("int64")})
    specs = dict.fromkeys(map(str, range(protos.MAX_FEATURES + 1)), sl.Fixed("int64"))
    with pytest.raises(sl.SchemaError, match="the dataset has 16,385 features"):
        one_batch(tmp_path, [record], specs)
