"""Small records can't make a worker allocate much. Each case runs under a cap on memory."""

import resource
import struct
import sys
import zlib

import numpy as np
import psutil
import pytest

import shardline as sl
from shardline_workers.chunk import rows
from shardline_workers.tasks import chunks
from support import batches, plain, write_file
from support.example_wire import example, field, ints
from support.inference import features_of, picture
from support.tensor_wire import head, sequence, strings, tensor
from support.transforms import both_kinds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

TOGETHER = "that are read together here would grow"


@pytest.fixture(autouse=True)
def capped():
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def ones(*shape):
    return head("float32", shape) + field(5, struct.pack("<f", 1))


def png_that_claims(side):
    data = bytearray(picture(mode="RGBA"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize("size", [2**33, 2**28 - 1, 2**21])
def test_inference_does_not_vouch_for_a_tensor_that_is_filled_far(tmp_path, size):
    path = write_file(tmp_path / "data", [{"x": ones(size)}])
    with pytest.raises(sl.SchemaError, match=rf"If that is right, use sl.Tensor\(.*{size},"):
        batches(path, 1)


def test_but_it_does_for_a_small_one_or_beside_a_full_one(tmp_path):
    for values in ([ones(100, 100)], [ones(2**21), tensor(np.ones(2**21, "float32"))]):
        path = write_file(tmp_path / "data", [{"x": value} for value in values])
        assert None not in features_of(path)["x"].shape
        assert (batches(path, 2)[0]["x"] == 1).all()


@pytest.mark.parametrize(
    ("spec", "record", "count"),
    [
        (sl.Tensor("float32", 2**33), {"x": ones(2**33)}, 1),
        (sl.Tensor("float32", 2**28 - 1), {"x": ones(2**28 - 1)}, 200),
        (sl.Tensor("float32", 2**24), {"x": b"no tensor"}, 200),
        (sl.Fixed("int64", 2**24), {"x": 1}, 200),
        (sl.Fixed("bool", 2**22, default=False), {"y": 1}, 200),
        (sl.Raw("uint8", 2**26), {"x": b"short"}, 200),
        (sl.Raw("uint8", 1, 2**26, compression="zlib"), {"x": zlib.compress(bytes(99))}, 200),
        (None, {"x": png_that_claims(8000)}, 200),
        (sl.Steps(sl.Fixed("int64", 10**6, default=0)), sequence(x=[b""] * 100), 200),
        (sl.Steps(sl.Fixed("bool", 10**6, default=False)), sequence(x=[b""] * 1000), 1),
        (sl.Steps(sl.VarLen("int64", pad=0, length=10**6)), sequence(x=[b""] * 100), 200),
        (sl.Steps(sl.Image(4)), {"x": png_that_claims(8000)}, 200),
    ],
    ids=lambda value: repr(value) if hasattr(value, "key") else "",
)
def test_records_that_would_grow_too_far_together_are_bad(tmp_path, spec, record, count):
    dataset = sl.Dataset(write_file(tmp_path / "data", [record] * count), spec and {"x": spec})
    with pytest.raises(sl.SchemaError, match=f"record 0 .*'x', the {count} .*{TOGETHER}"):
        batches(dataset, 1)
    with pytest.raises(sl.SchemaError, match=TOGETHER):
        dataset.head(1)


@pytest.mark.parametrize("transform", [[], [sl.ops.RandomFlip("x")]], ids=repr)
def test_so_are_images_of_any_size(tmp_path, transform):
    path = write_file(tmp_path / "data", [{"x": picture(8000, 8000, "1")}] * 20)
    with pytest.raises(sl.SchemaError, match=TOGETHER):
        batches(sl.Dataset(path, {"x": sl.Image()}, transform=transform), 1)


def test_the_limit_covers_all_columns(tmp_path):
    features = {f"x{n}": sl.Fixed("int64", 2**24, default=0) for n in range(100)}
    with pytest.raises(sl.SchemaError, match=TOGETHER):
        batches(sl.Dataset(write_file(tmp_path / "data", [b""]), features), 1)


def test_empty_tensors_of_strings_cannot_ask_for_endless_lists(tmp_path):
    values = [head("bytes", [1, 2**30, 0]), head("bytes", [1, 2**30, 1]) + field(8, b"a")]
    with pytest.raises(sl.SchemaError, match=r"record 0 .* asks to be filled up"):
        batches(write_file(tmp_path / "data", [{"x": value} for value in values]), 1)


@pytest.mark.parametrize("spec", [sl.Fixed("bytes"), sl.VarLen("bytes"), sl.Raw("uint8", None)])
def test_bad_records_take_no_copies_of_a_large_row(tmp_path, spec):
    large = bytes(2**23)
    path = write_file(tmp_path / "data", [example(x=ints(1))] * 200 + [example(x=strings(large))])
    (batch,) = batches(sl.Dataset(path, {"x": spec}), 201, skip_errors=200)
    assert len(batch["x"]) == 1 and np.size(batch["x"][0]) in (1, len(large))


@both_kinds
@pytest.mark.parametrize("shuffle", [False, 1000])
def test_a_task_that_is_too_large_is_cut_short(tmp_path, monkeypatch, compression, shuffle):
    records = [{"id": n, "x": zlib.compress(bytes(1000 * (n >= 300)))} for n in range(2000)]
    features = {"id": sl.Fixed("int64"), "x": sl.Raw("uint8", None, compression="zlib")}
    dataset = sl.Dataset(write_file(tmp_path / "data", records, compression), features)
    expected, sizes, pack = plain(batches(dataset, 100, shuffle=shuffle)), [], chunks.pack
    monkeypatch.setattr(rows, "MAX_RECORD_BYTES", 300_000)
    monkeypatch.setattr(
        chunks, "pack", lambda own, *rest: sizes.append(len(own["x"].values)) or pack(own, *rest)
    )
    assert plain(batches(dataset, 100, shuffle=shuffle)) == expected
    assert 0 < max(sizes) <= 300_000
