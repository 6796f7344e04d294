"""Every kind of column comes out of packed rows as it went in."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

import shardline as sl
from shardline_loader.data import (
    Padded,
    Ragged,
    Refs,
    Scaled,
    Spans,
    Unpacker,
    decode_batches,
    encode_batches,
    object_codec,
    objects,
    offsets_of,
    private_bytes,
    repack,
    take,
    unpack,
    unpack_spans,
)
from shardline_loader.data.encode import Packed, pack
from shardline_loader.data.layout import ColumnLayout, Layout
from shardline_loader.errors import ServiceError
from support import plain
from support.framed import code_paths, one_batch

either_code = code_paths(autouse=True)

DTYPES = ["bool", "uint8", "int16", "float16", "float32", "int64", "uint64", "complex128"]
EDGES = [0, 1, -1] + [
    s * 2**b + d for b in (7, 8, 15, 16, 31, 32) for s in (1, -1) for d in (-1, 0)
]


def every_column(rng, count):
    def numbers(dtype, *shape):
        return rng.integers(0, 2 if dtype == "bool" else 250, shape).astype(dtype)

    def texts(*shape):
        items = [rng.bytes(size) for size in rng.integers(0, 4, shape).flat]
        return objects(items).reshape(shape)

    def scaled(shape, coefficients):
        factor, term = rng.normal(size=(2, count, *coefficients)).astype(np.float32)
        return Scaled(numbers("uint8", count, *shape), factor, term)

    offsets = offsets_of(rng.choice([0, 1, 2, 9, 40], count))
    total = offsets[-1]
    columns = {
        "strided": numbers("float32", 5, count).T,
        "reversed": numbers("int16", count, 3)[::-1],
        "every other": numbers("int64", 2 * count)[::2],
        "broadcast": np.broadcast_to(numbers("float32", 3), (count, 3)),
        "no values": numbers("int64", count, 0),
        "wide int64": numbers("int64", count, 8, 9) << rng.choice([0, 7, 20, 56], (count, 1, 1)),
        "bytes": texts(count),
        "bytes grid": texts(count, 2, 3),
        "text": objects(["é\0" * size for size in range(count)]),
        "arrays": objects([numbers("int16", size % 3, 2) for size in range(count)]),
        "ragged bytes": Ragged(texts(total, 2), offsets),
        "padded bytes": Padded(Ragged(texts(total), offsets), b"pad"),
        "left bytes": Padded(Ragged(texts(total, 2), offsets), b"pad", side="left"),
        "spans": Spans(numbers("uint8", total), offsets[:-1], offsets[1:]),
        "scaled": scaled((37,), (1,)),
        "channels last": scaled((5, 7, 3), (1, 1, 3)),
        "two channels": scaled((19, 2), (1, 2)),
        "channels first": scaled((4, 5, 7), (4, 1, 1)),
        "channels between": scaled((2, 3, 11), (1, 3, 1)),
    }
    for dtype in DTYPES:
        columns[dtype] = numbers(dtype, count)
        columns[f"{dtype} grid"] = numbers(dtype, count, 3, 1)
        columns[f"{dtype} ragged"] = Ragged(numbers(dtype, total, 2), offsets)
        columns[f"{dtype} padded"] = Padded(Ragged(numbers(dtype, total), offsets), 1)
        columns[f"{dtype} to length"] = Padded(Ragged(numbers(dtype, total, 2), offsets), 1, 41)
        for name in (f"{dtype} padded", f"{dtype} to length"):
            columns[f"{name}, left"] = replace(columns[name], side="left")
    return columns


def in_a_batch(column):
    match column:
        case Padded():
            return column.to_array()
        case Scaled(values, factor, term):
            return values.astype(np.float32) * factor + term
        case Spans(data, starts, stops):
            return objects([data[a:b].tobytes() for a, b in zip(starts, stops, strict=True)])
    return column


def as_sent(layout):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(layout), type=Layout)


def received(columns, count):
    """As the trainer has them: at any alignment, and with a layout that was in a message."""
    packed = pack(columns, count)
    data = np.frombuffer(b"." + packed.data.tobytes(), np.uint8)[1:]
    return Refs.of(Packed(as_sent(packed.layout), packed.names, count, data))


def round_trip(columns, count, index):
    return unpack(received(columns, count)[index])


@pytest.mark.parametrize(("count", "taken"), [(1, 1), (7, 9), (150, 131)])
def test_every_kind_of_column(count, taken):
    rng = np.random.default_rng(count)
    columns, index = every_column(rng, count), rng.integers(0, count, taken)
    batch = round_trip(columns, count, index)
    assert list(batch) == list(columns)
    for name, column in columns.items():
        expected = plain(in_a_batch(take(column, index)))
        assert plain(batch[name]) == expected, name
        assert plain(round_trip({name: column}, count, index)[name]) == expected, name
        values = batch[name].values if isinstance(batch[name], Ragged) else batch[name]
        assert values.flags.writeable and values.flags.c_contiguous and values.flags.aligned


@pytest.mark.parametrize("sizes", [[5, 5, 5], [0, 4, 4, 0, 1, 9, 0]], ids=str)
@pytest.mark.parametrize("way", ["direct", "repacked", "in a message", "not widened"])
def test_several_batches_from_several_chunks(sizes, way):
    rng = np.random.default_rng(0)
    columns = every_column(rng, 60)
    parts = [{n: take(c, rows) for n, c in columns.items()} for rows in np.split(np.arange(60), 20)]
    index = rng.integers(0, 60, sum(sizes))
    refs = Refs.joined([received(part, 3) for part in parts])[index]
    if way == "repacked":
        refs = Refs.of(repack(refs))
    unpacker = Unpacker(Refs(refs.index, refs.used_chunks()), sizes, widen=way != "not widened")
    results = [unpacker.batches(0, 1), unpacker.batches(1, len(sizes))]
    if way == "in a message":
        headers, arrays = encode_batches(results, private_bytes)
        headers = msgspec.msgpack.decode(
            msgspec.msgpack.encode(headers), type=list[type(headers[0])]
        )
        results = decode_batches(headers, [np.frombuffer(a.tobytes(), np.uint8) for a in arrays])
    found = [batch for each in results for batch in each.split()]
    assert isinstance(found[0]["scaled"], Scaled) == (way == "not widened")
    for batch, rows in zip(found, np.split(index, np.cumsum(sizes)[:-1]), strict=True):
        expected = {name: in_a_batch(take(column, rows)) for name, column in columns.items()}
        assert plain({name: in_a_batch(c) for name, c in batch.items()}) == plain(expected)


def test_spans_are_packed_as_bytes_objects_are():
    items = [bytes([size % 251]) * size for size in (0, 1, 253, 255, 256, 65533, 65535, 65536)]
    offsets = offsets_of(list(map(len, items)))
    spans = Spans(np.frombuffer(b"".join(items), np.uint8), offsets[:-1], offsets[1:])
    assert pack({"x": spans}, 8).data.tobytes() == pack({"x": objects(items)}, 8).data.tobytes()
    assert in_a_batch(unpack_spans(received({"x": spans}, 8)[::-1], "x")).tolist() == items[::-1]


def test_integers_survive_narrowing_at_each_edge():
    edges = [*EDGES, 2**63 - 1, -(2**63)]
    rows = [[low] * size + [high] for low in edges for high in edges for size in (1, 37)]
    column = Ragged(np.concatenate(rows), offsets_of(list(map(len, rows))))
    batch = round_trip({"x": column}, len(rows), np.arange(len(rows)))
    assert [row.tolist() for row in batch["x"]] == rows


@pytest.mark.parametrize("words", [[b"cat", b"dog"], ["cat", "dög"]])
def test_numpys_strings_arrive_as_pythons(tmp_path, words):
    def look_up(row):
        return {"word": np.array(words)[row["x"]]}

    batch = one_batch(tmp_path, [{"x": 1}, {"x": 0}], {"x": sl.Fixed("int64")}, transform=look_up)
    assert [(type(word), word) for word in batch["word"]] == [(type(w), w) for w in words[::-1]]


def test_every_dtype_of_numbers_is_sent():
    codes = "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
    columns = {code: np.zeros(1, code) for code in codes}
    columns["boxed"] = objects([list(columns.values())])
    batch = round_trip(columns, 1, np.arange(1))
    assert plain(batch) == plain(columns)


@pytest.mark.parametrize("dtype", ["O", "object_", "O,i8", "T", "int64\n", "(2,", ""])
def test_no_other_dtype_is_taken_from_the_wire(dtype):
    with pytest.raises(msgspec.ValidationError):
        as_sent((ColumnLayout("x", "array", dtype, ()),))
    array = msgspec.msgpack.Ext(1, msgspec.msgpack.encode((dtype, (1,), bytes(8))))
    with pytest.raises(msgspec.ValidationError):
        object_codec.decode(msgspec.msgpack.encode(array))


def int64s(*values):
    return np.array(values, np.int64).tobytes()


@pytest.mark.parametrize(
    ("pad", "data"),
    [
        (b"", b""),
        (b"", int64s(2, 24)),
        (b"", int64s(2, 24, 8)),
        (b"", int64s(2**40, 24, 8, 0)),
        (b"", int64s(-1, 24, 8, 0)),
        (b"", int64s(2, 24, 9, 0)),
        (b"", int64s(2, 25, 8, 0)),
        (b"", int64s(2, -8, 8, 0)),
        (b"\0", int64s(2, 24, 2, 0)),  # it would leave most of the batch unwritten
    ],
)
def test_chunks_that_do_not_fit_their_layout_are_refused(pad, data):
    def column(pad, data):
        layout = (ColumnLayout("x", "padded", "int32", (), pad),)
        refs = Refs.of(Packed(layout, ["x"], 1, np.frombuffer(data, np.uint8)))
        return unpack(refs)["x"]

    assert column(b"", int64s(2, 24, 8, 0)).tolist() == [[0, 0]]
    with pytest.raises(ServiceError, match="garbled"):
        column(pad, data)
