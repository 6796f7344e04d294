"""Steps: feature lists checked against protobuf, flat episodes, and batches of both."""

import random

import numpy as np
import pytest

import shardline as sl
from support import batches, plain, write_file
from support.example_wire import BYTES, FLOAT, INT64, Encoder, by_protobuf, example, field, ints
from support.framed import one_batch
from support.inference import picture
from support.tensor_wire import sequence, strings, tensor

DTYPES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}


def odd_sequence(encoder, kind):
    """A SequenceExample in any valid encoding, and the Features of its last list "a"."""
    rng, entries, last = encoder.rng, [], []
    for key in rng.choices([b"a", b"b", b"aa"], k=rng.randrange(4)):
        steps = [encoder.message(encoder.lists(kind)) for _ in range(rng.randrange(4))]
        parts = [
            encoder.field(2, encoder.message(encoder.field(1, step) for step in run))
            for run in encoder.runs(steps)
        ]
        parts.insert(rng.randint(0, len(parts)), encoder.field(1, key))
        entries.append(encoder.field(1, encoder.message(parts)))
        last = steps if key == b"a" else last
    lists = (encoder.field(2, encoder.message(run)) for run in encoder.runs(entries))
    return encoder.message(lists), last


@pytest.mark.parametrize("kind", DTYPES)
def test_any_valid_encoding(tmp_path, kind):
    encoder = Encoder(random.Random(kind), 0.2, [0, 1, 2, 20])
    payloads, steps = zip(*(odd_sequence(encoder, kind) for _ in range(200)), strict=True)
    found = one_batch(tmp_path, payloads, {"a": sl.Steps(sl.VarLen(DTYPES[kind]))})["a"]
    expected = [[by_protobuf(example(a=step))[b"a"][1] for step in row] for row in steps]
    assert [list(map(list, row)) for row in found] == expected and sum(map(len, expected)) > 50


def test_input_cut_at_every_length(tmp_path):
    inside = field(1, field(1, b"a") + field(2, field(1, ints(1, 300)) * 2))
    payloads = [field(2, inside[:size]) for size in range(1, len(inside) + 1)]
    dataset = sl.Dataset(write_file(tmp_path / "cut", payloads), {"a": sl.Steps(sl.Fixed(int, 2))})
    (batch,) = batches(dataset, 100, skip_errors=100)
    assert plain(batch["a"]) == (plain(np.array([[1, 300]] * 2)), [0, 2])


def test_both_forms_and_every_form_of_missing_in_one_chunk(tmp_path):
    records = [
        example(a=ints(1, 2, 3, 4)),
        example(a=strings(b"overruled")) + sequence(b=[], a=[ints(5, 6), b"", ints()]),
        *(b"", example(b=ints(1)), example(a=b""), example(a=ints()), sequence(a=[])),
        example(b=ints(1), a=ints(7, 8)),
    ]
    found = one_batch(tmp_path, records, {"a": sl.Steps(sl.Fixed("int64", 2, default=0))})["a"]
    assert found.lengths.tolist() == [2, 3, 0, 0, 0, 0, 0, 1]
    assert found.values.tolist() == [[1, 2], [3, 4], [5, 6], [0, 0], [0, 0], [7, 8]]


def png(value):
    return picture(2, 3, value=(value,) * 3)


INNER = {
    "image": (sl.Image(shape=(2, 3)), png, lambda n: np.full((2, 3, 3), n, "u1")),
    "any image": (sl.Image(), png, lambda n: np.full((2, 3, 3), n, "u1")),
    "tensor": (sl.Tensor("int32", 1), lambda n: tensor(np.int32([n])), lambda n: np.int32([n])),
    "ragged": (sl.Raw("uint8", None), bytes, lambda n: np.zeros(n, "u1")),
    "raw": (sl.Raw("uint8", 2), lambda n: bytes([n, 0]), lambda n: np.uint8([n, 0])),
    "bytes": (sl.Fixed("bytes"), bytes, bytes),
}


def each_step(row):
    return ({"id": row["id"], "x": row["x"][n : n + 1]} for n in range(len(row["x"])))


@pytest.mark.parametrize("transform", [(), dict.copy, sl.FlatMap(each_step)])
@pytest.mark.parametrize("inner", INNER)
def test_through_a_shuffle_buffer(tmp_path, inner, transform):
    spec, encode, decode = INNER[inner]
    values = [[encode(n + step) for step in range(n % 4)] for n in range(12)]
    records = [
        example(id=ints(n))
        + (example(x=strings(*own)) if n % 3 else sequence(x=list(map(strings, own))))
        for n, own in enumerate(values)
    ]
    specs = {"id": sl.Fixed("int64"), "x": sl.Steps(spec)}
    dataset = sl.Dataset(write_file(tmp_path / "shard", records), specs, transform=transform)
    found = [[] for _ in records]
    for batch in batches(dataset, 5, shuffle=7):
        for n, steps in zip(batch["id"], batch["x"], strict=True):
            found[n] += map(plain, steps)
    expected = [[plain(decode(n + step)) for step in range(n % 4)] for n in range(12)]
    if isinstance(transform, sl.FlatMap):
        found, expected = list(map(sorted, found)), list(map(sorted, expected))
    assert found == expected


LISTED, FLAT = sequence(a=[ints(1, 2), ints(3, 4)]), example(a=ints(1, 2, 3))


@pytest.mark.parametrize(
    ("spec", "record", "remedy"),
    [
        ("Fixed('int64', default=0)", LISTED, "Steps(sl.Fixed('int64', (2,)))"),
        ("VarLen('bytes')", sequence(a=[ints(1), ints()]), "Steps(sl.VarLen('int64'))"),
        ("Steps(sl.Fixed('float32'))", LISTED, "Steps(sl.Fixed('int64', (2,)))"),
        ("Steps(sl.Fixed('int64'))", LISTED, "Steps(sl.Fixed('int64', (2,)))"),
        ("Steps(sl.Fixed('int64'))", sequence(a=[ints(1), b""]), "Steps(sl.VarLen('int64'))"),
        ("Steps(sl.Fixed('int64', 2))", FLAT, "Steps(sl.Fixed('int64'))"),
        ("Steps(sl.Image())", FLAT, "Steps(sl.Fixed('int64'))"),
        ("Steps(sl.VarLen('int64'))", FLAT, "VarLen('int64')"),
        ("Steps(sl.Fixed('int64'))", FLAT + sequence(b=[]), "VarLen('int64')"),
        ("Fixed('int64')", FLAT, "Fixed('int64', (3,))"),
        ("Fixed('bytes')", FLAT, "Fixed('int64', (3,))"),
        ("Raw('uint8', 1)", example(a=strings(b"a", b"b")), "Steps(sl.Raw('uint8', (1,)))"),
    ],
)
def test_an_error_names_a_spec_that_works(tmp_path, spec, record, remedy):
    for name, end in (("a", ")"), ("other", ", key='a')")):
        with pytest.raises(sl.SchemaError, match="record 0 at byte 0: feature 'a'") as caught:
            one_batch(tmp_path, [record], {name: eval(f"sl.{spec[:-1]}{end}")})
        assert (code := f"sl.{remedy[:-1]}{end}") in str(caught.value)
        assert len(one_batch(tmp_path, [record], {name: eval(code)})[name]) == 1


def test_empty_steps_cannot_demand_a_huge_array(tmp_path):
    spec = sl.Steps(sl.Fixed("int64", 10**6, default=0))
    with pytest.raises(sl.SchemaError, match="decodes to more than 1,073,741,824 bytes"):
        one_batch(tmp_path, [sequence(a=[b""] * 10**5)], {"a": spec})
