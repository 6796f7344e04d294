"""Dataset.from_fixed: sizes, specs, and telling compression from raw bytes."""

import gzip
import zlib

import numpy as np
import pytest

import shardline as sl
from support import batches, ids
from support.sources import FIELDS, fixed_records

BYTE = {"id": sl.Raw("uint8", ())}


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def column(dataset, name, **arguments):
    return np.concatenate([batch[name] for batch in batches(dataset, 4096, **arguments)])


def test_cifar_binaries(tmp_path):
    records = noise(300, 3073)
    (tmp_path / "data_batch_1.bin").write_bytes(records)
    (tmp_path / "batches.meta.txt").write_text("airplane")
    features = {"label": sl.Raw("uint8", ()), "image": sl.Raw("uint8", (3, 32, 32), 1)}
    dataset = sl.Dataset.from_fixed(tmp_path, 3073, features)
    assert dataset.features == features
    assert np.array_equal(column(dataset, "label"), records[:, 0])
    assert np.array_equal(column(dataset, "image"), records[:, 1:].reshape(-1, 3, 32, 32))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
@pytest.mark.parametrize(("header", "footer"), [(16, 0), (300_000, 300_000)])
def test_idx_files_under_any_name(tmp_path, compress, header, footer):
    images = noise(900, 28, 28)
    (tmp_path / "images").write_bytes(compress(bytes(header) + images.tobytes() + bytes(footer)))
    features = {"image": sl.Raw("uint8", (28, 28))}
    dataset = sl.Dataset.from_fixed(tmp_path, 784, features, header, footer)
    assert np.array_equal(column(dataset, "image"), images)
    halves = [column(dataset, "image", rank=rank, world_size=2) for rank in range(2)]
    assert np.array_equal(np.concatenate(halves), images)


def test_wide_overlapping_and_unread_fields(tmp_path):
    (tmp_path / "a").write_bytes(b"\1\2\3\4" * 3)
    features = {"a": sl.Raw("uint8", 2), "b": sl.Raw("uint8", 2), "big": sl.Raw(">u2", (), 1)}

    def wipe(row):
        row["a"][:] = 0
        return row

    (batch,) = batches(sl.Dataset.from_fixed(tmp_path, 4, features, transform=wipe), 3)
    assert {name: values.tolist() for name, values in batch.items()} == {
        "a": [[0, 0]] * 3,
        "b": [[1, 2]] * 3,
        "big": [0x0203] * 3,
    }


@pytest.mark.parametrize("magic", [b"\x1f\x8b", b"\x1f\x8b\x08\0", b"\x78\x9c", b"\x08\x1d"])
def test_raw_records_that_start_like_a_compressed_file(tmp_path, magic):
    contents = [magic + rest.tobytes() for rest in noise(30, 600)]
    for number, data in enumerate(contents):
        (tmp_path / f"{number:02}").write_bytes(data)
    assert column(sl.Dataset.from_fixed(tmp_path, 1, BYTE), "id").tobytes() == b"".join(contents)


@pytest.mark.parametrize(("name", "compress"), [("a", gzip.compress), ("a.zlib", zlib.compress)])
def test_a_cut_stream_never_passes_for_raw_records(tmp_path, name, compress):
    whole = compress(bytes(range(20)))
    for size in range(3, len(whole)):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(sl.CorruptRecord, match="cut short"):
            batches(sl.Dataset.from_fixed(tmp_path, 1, BYTE), 8)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
@pytest.mark.parametrize("size", [100, 50_000])
def test_a_wrong_checksum_never_passes_for_raw_records(tmp_path, compress, size):
    data = bytearray(compress(noise(size).tobytes()))
    data[-20] ^= 1
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(sl.CorruptRecord, match="damaged"):
        batches(sl.Dataset.from_fixed(tmp_path, 1, BYTE), 4096)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_partial_last_record(tmp_path, compress):
    (tmp_path / "a").write_bytes(compress(b"HEAD" + fixed_records(range(4))[:-2]))
    dataset = sl.Dataset.from_fixed(tmp_path, 5, FIELDS, 4)
    sizes = "record 3 at byte 19: .* 22 bytes.* 3 times record_bytes=5, and 3 bytes left over"
    for read in (lambda: batches(dataset, 2), lambda: dataset.head(4)):
        with pytest.raises(sl.CorruptRecord, match=sizes) as caught:
            read()
        assert (caught.value.path, caught.value.offset) == (str(tmp_path / "a"), 19)
    assert ids(batches(dataset, 2, skip_errors=1)) == [0, 1, 2]
    ranks = [batches(dataset, 2, skip_errors=1, rank=rank, world_size=2) for rank in range(2)]
    assert ids(ranks[0] + ranks[1]) == [0, 1, 2]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_urls(tmp_path, compress):
    fsspec = pytest.importorskip("fsspec")
    url = f"memory://{tmp_path.name}/part"
    with fsspec.open(url, "wb") as file:
        file.write(compress(b"HEAD" + fixed_records(range(9))))
    dataset = sl.Dataset.from_fixed(url, 5, FIELDS, 4)
    assert ids(batches(dataset, 2)) == [*range(9)]
    assert ids(batches(dataset, 2, rank=1, world_size=3)) == [3, 4, 5]


def test_a_file_shorter_than_its_header(tmp_path):
    (tmp_path / "a").write_bytes(b"HE")
    with pytest.raises(sl.CorruptRecord, match="2 bytes, too few for header_bytes=4"):
        batches(sl.Dataset.from_fixed(tmp_path, 5, FIELDS, 4), 2)


def test_a_state_for_other_sizes_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(bytes(40))
    with sl.Loader(sl.Dataset.from_fixed(tmp_path, 5, BYTE), 2, workers=0) as loader:
        state = loader.state_dict()
    with (
        sl.Loader(sl.Dataset.from_fixed(tmp_path, 4, BYTE), 2, workers=0) as loader,
        pytest.raises(ValueError, match="the data is"),
    ):
        loader.load_state_dict(state)


@pytest.mark.parametrize(
    ("record_bytes", "features", "message"),
    [
        (4, FIELDS, "'rest'.* ends at byte 5, past record_bytes=4"),
        (0, FIELDS, "record_bytes must be at least 1"),
        (5, {}, "features is empty"),
        (5, {"id": sl.Fixed("int64")}, "only Raw specs"),
        (5, {"id": sl.Raw("uint8", (), key="a")}, "without key="),
        (5, {"id": sl.Raw("uint8", None)}, "None in their shape"),
    ],
)
def test_wrong_arguments_are_refused_at_once(record_bytes, features, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sl.Dataset.from_fixed("never read", record_bytes, features)
