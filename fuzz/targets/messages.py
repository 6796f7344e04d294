"""Fuzzes the decoders of messages, tasks, chunks (a task's packed rows) and assembled batches.

A decoded header must survive a round trip through its encoder. A chunk must unpack to the same
values as a simple row-by-row decoder gives, and batches must have the shapes that their headers
state. Any other header must raise DecodeError, and any other chunk or batches ServiceError.

An input is a header; or a zero byte and msgpack of a chunk's layout, row count and bytes; or a one
and msgpack of the headers and arrays of batches.
"""

import inspect
import math
import typing

import msgspec
import numpy as np
from msgspec import DecodeError, msgpack

from shardline_loader import tasks
from shardline_loader.data import (
    Batches,
    BatchesHeader,
    Padded,
    Ragged,
    Scaled,
    decode_batches,
    encode_batches,
    object_codec,
    objects,
    private_bytes,
)
from shardline_loader.data.encode import Packed, pack
from shardline_loader.data.gather import repack, unpack
from shardline_loader.data.layout import ColumnLayout, Layout
from shardline_loader.data.refs import Refs
from shardline_loader.errors import ServiceError
from shardline_loader.protocol import messages

from ..inputs import exact

MAX_INPUT_BYTES = 600
COVERED = [messages, object_codec, *map(inspect.getmodule, (ColumnLayout, Packed, unpack, Batches))]
CHUNK = msgpack.Decoder(tuple[Layout, int, bytes])
BATCHES = msgpack.Decoder(tuple[list[BatchesHeader], list[bytes]])
UNDECODABLE = DecodeError, UnicodeDecodeError  # msgspec raises the second for text in no UTF-8
SIMPLE = {"Bool": True, "Bytes": b"ab", "Float": 0.5, "Int": 3, "Str": "uint8"}
SIMPLE["MemoryView"] = memoryview(b"ab")


def instance(kind):
    """Builds a sample value of a type that msgspec describes, with every field filled."""
    match type(kind).__name__.removesuffix("Type"):
        case "Struct":
            return kind.cls(**{field.name: instance(field.type) for field in kind.fields})
        case "Union":
            return instance(kind.types[0])
        case "List" | "VarTuple":
            return [instance(kind.item_type)]
        case "Tuple":
            return tuple(map(instance, kind.item_types))
        case "Dict":
            return {instance(kind.key_type): instance(kind.value_type)}
        case "Literal":
            return kind.values[0]
        case name:
            return SIMPLE[name]


def seeds():
    for kind in typing.get_args(messages.Message | tasks.Header | tasks.Task | tasks.JobSpec):
        yield messages.encode(instance(msgspec.inspect.type_info(kind)))
    numbers, offsets = np.arange(12).reshape(6, 2), np.array([0, 1, 1, 6])
    texts = objects([b"a", "é", np.arange(2, dtype="i2")] * 2)
    factors = np.ones((3, 1, 2), "f4")
    columns = [
        numbers[:3].astype("f2"),
        Scaled(numbers.astype("u1").reshape(3, 2, 2), factors, factors),
        Ragged(numbers * 100, offsets),
        Ragged(numbers.astype("i4"), offsets),
        Padded(Ragged(numbers, offsets), -1),
        Padded(Ragged(numbers.astype("f4"), offsets), 0, 7),
        texts[:3],
        texts.reshape(3, 2),
        Padded(Ragged(texts, offsets), b""),
        Padded(Ragged(numbers, offsets), -1, side="left"),
        Padded(Ragged(texts, offsets), b"", 7, "left"),
    ]
    for column in columns:
        for others in ({}, {"y": numbers[:3, 0]}):
            packed = pack({"x": column} | others, 3)
            yield b"\0" + msgpack.encode((packed.layout, 3, bytes(packed.data)))
    for column in (numbers, texts, Ragged(numbers, offsets), Ragged(texts, offsets)):
        headers, arrays = encode_batches([Batches.of({"x": column}, private_bytes)], private_bytes)
        yield b"\1" + msgpack.encode((headers, list(map(bytes, arrays))))


def check_header(decode, encode, data, refusals):
    try:
        message = decode(data)
    except refusals:
        return
    if not isinstance(message, messages.OtherProtocol):
        assert encode(decode(encode(message))) == encode(message)


def expected_values(form, head, tail):
    """The reference decoder: returns one row's values, flattened and without padding."""
    if form.kind == "scaled":
        factors, terms = np.frombuffer(head[form.values :], "f4").reshape(2, -1)
        channels = np.arange(form.values) // form.run % form.channels
        return np.frombuffer(head[: form.values], "u1") * factors[channels] + terms[channels]
    if form.dtype == "object":
        items = object_codec.decode(tail)
        return objects(list(items) if form.shape or form.has_lengths else [items])
    if not form.has_variable_part:
        return np.frombuffer(head, form.dtype)
    count = int.from_bytes(head, "little") * form.values
    if len(tail) == count * np.dtype(form.dtype).itemsize:
        return np.frombuffer(tail, form.dtype)
    return np.frombuffer(tail, f"u{len(tail) // count}").astype("u8").view(form.dtype)


def check_column(form, column, heads, tails):
    for row, (head, tail) in enumerate(zip(heads, tails, strict=True)):
        found = (column[row] if form.kind == "ragged" else column[row : row + 1]).reshape(-1)
        with np.errstate(all="ignore"):
            expected = expected_values(form, head, tail)
        assert found.dtype == expected.dtype and len(found) >= len(expected)
        if form.side == "left":
            found = np.roll(found, len(expected))
        values, padding = found[: len(expected)], found[len(expected) :]
        assert form.kind == "padded" or not len(padding)
        if form.dtype == "object" or form.kind == "scaled":  # whose NaNs may differ in their bits
            assert repr(values.tolist()) == repr(expected.tolist())
        else:
            assert values.tobytes() == expected.tobytes()
            assert padding.tobytes() == (form.pad or bytes(found.itemsize)) * len(padding)


def check_chunk(data):
    try:
        layout, count, chunk = CHUNK.decode(data)
    except UNDECODABLE:
        return
    names = [form.name for form in layout]
    # The header says how large a batch is, as the user's specs do. The chunk must add little.
    sizes = (math.prod(max(1, n) for n in (*form.shape, form.length or 1)) for form in layout)
    if not 0 < count < 100 or max(sizes, default=0) > 1000 or len(set(names)) < len(names):
        return
    if any(form.kind == "shaped" for form in layout):  # whose rows' shapes decide that size
        return
    computed = ("segment_ids", "positions")  # only their bounds are checked here
    try:
        refs = Refs.of(Packed(layout, names, count, np.frombuffer(exact(chunk), np.uint8)))
        batch = unpack(Refs.of(repack(refs)) if count % 2 else refs)
    except ServiceError:
        return
    row_bytes, at = sum(form.fixed_bytes for form in layout), 0
    for form in layout:
        heads = [chunk[row * row_bytes + at :][: form.fixed_bytes] for row in range(count)]
        tails, at = [b""] * count, at + form.fixed_bytes
        if form.has_variable_part:
            spans = [np.frombuffer(head[-16:], "i8").tolist() for head in heads]
            heads = [head[:-16] for head in heads]
            tails = [chunk[start : start + size] for start, size in spans]
        if form.kind not in computed:
            check_column(form, batch[form.name], heads, tails)


def check_batches(data):
    try:
        headers, arrays = BATCHES.decode(data)
    except UNDECODABLE:
        return
    if any(header.count > 100 for header in headers):  # each batch is a dict, however empty
        return
    try:
        results = [each.split() for each in decode_batches(headers, list(map(exact, arrays)))]
    except ServiceError:
        return
    for header, batches in zip(headers, results, strict=True):
        assert len(batches) == header.count
        for name, (kind, series) in header.columns.items():
            if kind == "array":
                shapes = [shape for count, shape in series[0].shapes for _ in range(count)]
                assert [batch[name].shape for batch in batches] == shapes


def check(data):
    if data.startswith(b"\0"):
        check_chunk(data[1:])
    elif data.startswith(b"\1"):
        check_batches(data[1:])
    else:
        check_header(messages.decode, messages.encode, data, DecodeError)
        for decode in (tasks.decode_header, tasks.decode_task, tasks.decode_job_spec):
            check_header(decode, tasks.encode, data, UNDECODABLE)
