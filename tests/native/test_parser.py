"""The compiled parser reads an Example as protobuf does."""

import logging
import random
from functools import cache

import numpy as np
import pytest

import shardline as sl
from support import batches, write_file
from support.example_wire import (
    BYTES,
    FLOAT,
    INT64,
    Encoder,
    by_protobuf,
    example,
    field,
    ints,
    parse_outline,
    varint,
)
from support.framed import code_paths, one_batch

DTYPES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}
WANTED = {"": INT64, "a": INT64, "é": BYTES, "price": FLOAT, "image/object/0/label": INT64}
WRITTEN = WANTED | {"b": FLOAT, "prize": BYTES, "image/object/1/label": INT64}


either_code = code_paths(autouse=True)


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.ERROR, "shardline")


def comparable(kind, values):
    if kind == FLOAT:  # protobuf's floats pass through Python's, which may change a NaN's bits
        return list(map(repr, values))
    return values


@cache
def expected_row(payload, width):
    """None for a record that must be refused."""
    if (found := by_protobuf(payload)) is None:
        return None
    row = []
    for key, wanted in WANTED.items():
        kind, values = found.get(key.encode(), (wanted, []))
        if kind != wanted or (width and len(values) != width):
            return None
        row.append(comparable(kind, values))
    return row


def parsed_rows(folder, payloads, width):
    specs = {
        key: sl.Fixed(DTYPES[kind], width) if width else sl.VarLen(DTYPES[kind])
        for key, kind in WANTED.items()
    }
    dataset = sl.Dataset(write_file(folder / "shard", payloads), specs)
    return [
        [comparable(kind, batch[key][row].tolist()) for key, kind in WANTED.items()]
        for batch in batches(dataset, 500, skip_errors=len(payloads))
        for row in range(len(batch["a"]))
    ]


def assert_agrees(folder, payloads, width):
    """Returns how many records were good."""
    expected = [row for payload in payloads if (row := expected_row(payload, width))]
    for ours, theirs in zip(parsed_rows(folder, payloads, width), expected, strict=True):
        assert ours == theirs
    return len(expected)


@cache
def examples(count, oddness, width):
    sizes = [width] * 30 + [0, width + 1] if width else [0, 1, 1, 2, 3, 20]
    encoder = Encoder(random.Random(0), oddness, sizes)
    return [encoder.example(WRITTEN) for _ in range(count)]


every_width = pytest.mark.parametrize("width", [None, 1, 3])


@every_width
def test_any_valid_encoding(tmp_path, width):
    payloads = [p for oddness in (0, 0.02, 0.25) for p in examples(100, oddness, width)]
    payloads += map(bytes.__add__, payloads[::5], payloads[::-5])
    random.Random(0).shuffle(payloads)
    assert all(by_protobuf(payload) is not None for payload in payloads)
    assert 100 < assert_agrees(tmp_path, payloads, width) < len(payloads)


@every_width
def test_input_cut_at_every_length(tmp_path, width):
    wholes = examples(3, 0.1, width) + examples(1, 0, width)
    payloads = [whole[:size] for whole in wholes for size in range(len(whole) + 1)]
    assert 0 < assert_agrees(tmp_path, payloads, width) < len(payloads) / 10


@every_width
def test_mutated_input(tmp_path, width):
    rng, decided, undecided = random.Random(1), [], []
    for whole in examples(20, 0, width) + examples(20, 0.1, width):
        for _ in range(40):
            at = rng.randrange(len(whole))
            new = rng.choice([rng.randbytes(1), bytes([whole[at] ^ 1 << rng.randrange(8)])])
            payload = whole[:at] + new + whole[at + rng.choice([1] * 8 + [0, 2]) :]
            # Damage inside a list that nobody asks for may go unseen.
            unseen = by_protobuf(payload) is None and parse_outline(payload) is not None
            (undecided if unseen else decided).append(payload)
    assert 300 < assert_agrees(tmp_path, decided, width) < len(decided) - 300
    assert len(parsed_rows(tmp_path, undecided, width)) < len(undecided)


@pytest.mark.parametrize("spec", [sl.VarLen("int64"), sl.Fixed("int64", 300)], ids=repr)
def test_long_runs_of_varints_of_mixed_lengths(tmp_path, spec):
    rng, rows = random.Random(2), []
    mixes = [[bits] for bits in range(7, 71, 7)] + [[7, 14], [7, 14, 21], [7] * 30 + [64]]
    for number in range(150):
        mix = mixes[number % 14] if number % 14 < 13 else range(1, 65)
        size = number if isinstance(spec, sl.VarLen) else 300
        rows.append([rng.getrandbits(min(64, rng.choice(mix))) for _ in range(size)])
    batch = one_batch(tmp_path, [example(a=ints(*row)) for row in rows], {"a": spec})
    assert [row.view(np.uint64).tolist() for row in batch["a"]] == rows


def test_floats_keep_their_bits(tmp_path):
    bits = np.array([0x7FA00001, 0xFFC00000, 0x80000000, 1, 0x7F800000], "<u4").tobytes()
    records = [example(a=field(FLOAT, field(1, bits)))]
    assert one_batch(tmp_path, records, {"a": sl.Fixed("float32", 5)})["a"].tobytes() == bits


def test_many_similar_keys(tmp_path):
    keys = [f"{'x' * (n % 23)}{n}{'y' * (n % 11)}" for n in range(600)] + ["a", "a\0", "\0a", "aa"]
    rng = random.Random(3)
    records = [
        example(**{keys[n]: ints(n + row) for n in rng.sample(range(len(keys)), len(keys))})
        for row in range(3)
    ]
    batch = one_batch(tmp_path, records, {key: sl.Fixed("int64") for key in keys[::3]})
    assert {key: column.tolist() for key, column in batch.items()} == {
        keys[n]: [n, n + 1, n + 2] for n in range(0, len(keys), 3)
    }


def test_single_strings_on_both_sides_of_a_size_that_takes_two_bytes(tmp_path):
    strings = [bytes(range(size)) for size in [*range(140), 0, 1]]
    records = [example(a=field(BYTES, field(1, each)), b=ints(len(each))) for each in strings]
    batch = one_batch(tmp_path, records, {"a": sl.Fixed("bytes"), "b": sl.Fixed("int64")})
    assert batch["a"].tolist() == strings
    assert batch["b"].tolist() == list(map(len, strings))


def packed(kind, run):
    return example(a=field(kind, field(1, run)))


MALFORMED = {
    "a run that ends inside a varint": packed(INT64, b"\x01\x80"),
    "a long run that ends inside one": packed(INT64, b"\x01" * 200 + b"\x80"),
    "a varint of eleven bytes": packed(INT64, b"\x80" * 10 + b"\x01"),
    "the same in a long run": packed(INT64, b"\x01" * 99 + b"\x80" * 10 + b"\x01" * 99),
    "a part of a float": packed(FLOAT, bytes(5)),
    "a list longer than its Feature": example(a=b"\x1a\x05\x08\x01"),
    "a length that wraps around": b"\x0a" + varint(-1),
    "field number 0": b"\x00\x00",
    "wire type 6": b"\x26",
    "a group that never ends": b"\x23",
    "the end of another group": b"\x23\x2c",
    "the end of no group": b"\x24",
    "groups nested too deep": b"\x23" * 100_000 + b"\x24" * 100_000,
}


@pytest.mark.parametrize("case", MALFORMED)
def test_malformed_input_is_named(tmp_path, case):
    assert by_protobuf(MALFORMED[case]) is None
    spec = sl.VarLen("float32" if "float" in case else "int64")
    with pytest.raises(sl.SchemaError, match=r"record 1 at byte 16: .*not a valid.*from_records"):
        one_batch(tmp_path, [b"", MALFORMED[case], b""], {"a": spec})


def test_a_feature_that_nobody_asks_for_is_not_looked_into(tmp_path):
    records = [example(junk=b"\xff\xff", a=ints(5))]
    assert one_batch(tmp_path, records, {"a": sl.Fixed("int64")})["a"].tolist() == [5]
