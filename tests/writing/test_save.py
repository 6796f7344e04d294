"""sl.save gives back the same batches, in shards that any reader of Examples can read."""

import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardline as sl
from shardline_workers.parsing import BYTES, FLOAT, INT64, protos
from shardline_workers.writing import Block, EncodedRows, by_count, cutting, to_example
from support import batches, ids, plain, write_file, write_numbered
from support.cluster import PATIENT, Cluster
from support.commands import dataset_of, run, run_json, terminal_output

NUMBERS = ["bool", "float16", "float32", "float64", "longdouble"] + [
    f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)
]
LENGTHS = [0, 3, 0, 1, 200, 0, 2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved" / "train"


def save(dataset, path, **arguments):
    return sl.save(dataset, path, **{"workers": 0} | arguments)


def numbered(count, **arguments):
    return sl.Dataset.from_arrays({"id": np.arange(count)}, **arguments)


def assert_round_trip(dataset, path, **arguments):
    save(dataset, path, **arguments)
    for size in (1, 3, 1000):
        expected, found = batches(dataset, size), batches(sl.Dataset(path), size)
        assert plain(found) == plain(expected)
        assert list(found[0]) == list(expected[0])
    return sl.Dataset(path).features


def any_bits(dtype, *shape):
    """Values of every size, and NaNs with every payload."""
    rng = np.random.default_rng(0)
    if dtype in ("bool", "longdouble"):
        return (rng.integers(2, size=shape) / 3).astype(dtype)
    count, bits = int(np.prod(shape)), 8 * np.dtype(dtype).itemsize
    words = np.frombuffer(rng.bytes(count * bits // 8), f"uint{bits}").copy()
    words[::3] >>= rng.integers(bits, size=len(words[::3])).astype(words.dtype)
    words[1::7] |= words.dtype.type(0x7FF << bits - 12 if bits > 8 else 0)
    return words.view(dtype).reshape(shape)


def ragged(values):
    return sl.Ragged(values, np.cumsum([0, *LENGTHS]))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_numbers_bit_for_bit(path, dtype):
    rows, items = len(LENGTHS), sum(LENGTHS)
    columns = {
        "scalar": any_bits(dtype, rows),
        "one": any_bits(dtype, rows, 1),
        "block": any_bits(dtype, rows, 90, 130),
        "list": ragged(any_bits(dtype, items)),
        "frames": ragged(any_bits(dtype, items, 2, 3)),
    }
    assert_round_trip(sl.Dataset.from_arrays(columns), path)


@pytest.mark.parametrize("length", [None, 250])
@pytest.mark.parametrize(
    ("values", "dtype", "pad"),
    [
        (any_bits("int32", 206), "int32", -1),
        (any_bits("uint64", 206), "uint64", 2**64 - 1),
        (any_bits("bool", 206), "bool", True),
        (any_bits("uint8", 206, 2, 2), "uint8", 7),
        (any_bits("float16", 206), "float16", 0.1),
        (any_bits("float32", 206, 2), "float32", float("nan")),
        (any_bits("float64", 206), "float64", -float("inf")),
        (np.array([b"\0\xff"] * 206, object), "bytes", b"\xfe"),
        (np.array(["é"] * 206, object), "str", "<pad>"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_padded_columns_are_stored_unpadded(path, values, dtype, pad, length):
    spec = sl.VarLen(dtype, values.shape[1:], pad, length)
    assert_round_trip(sl.Dataset.from_arrays({"x": ragged(values)}, outputs={"x": spec}), path)
    (stored,) = protos.lists_of(next(sl.read(path))).values()
    assert list(stored[1]) in ([], [b""])
    json.loads((path.parent / "_shardline/train@1.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("text", [b"\xff\0", "é\0"])
def test_bytes_and_text(path, text):
    texts = np.array([text * (number % 150) for number in range(412)], object)
    columns = {
        "z": texts[:7],
        "grid": texts[:42].reshape(7, 2, 3),
        "é/list": ragged(texts[:206]),
        "": ragged(texts.reshape(-1, 2)),
    }
    assert_round_trip(sl.Dataset.from_arrays(columns), path)


def test_complex_numbers_and_axes_of_size_zero(path):
    def columns(row):
        value = np.complex64(1j * row["id"])
        return {"one": value, "two": np.full((2, 1), value, complex), "none": np.ones((2, 0))}

    assert_round_trip(numbered(5, transform=columns), path)


def png(height, width):
    PIL.Image.fromarray(any_bits("uint8", height, width, 3)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "transform",
    [
        [],
        [sl.ops.Resize("image", size=8)],
        [sl.ops.RandomResizedCrop("image", size=8), sl.ops.Normalize("image", mean=3, std=7)],
    ],
    ids=["varying", "resized", "scaled"],
)
def test_decoded_images(tmp_path, path, transform):
    records = [{"image": png(5 + n, 9), "frames": [png(n + 1, 2)] * n} for n in range(5)]
    features = {"image": sl.Image(), "frames": sl.Steps(sl.Image())}
    source = write_file(tmp_path / "source", records)
    assert_round_trip(sl.Dataset(source, features, transform=transform), path)
    resize = sl.ops.Resize("image", size=4)
    again = sl.Dataset(source, features, transform=[*transform, resize])
    assert plain(batches(sl.Dataset(path, transform=resize), 5)) == plain(batches(again, 5))


@pytest.mark.parametrize(("dtype", "value"), [("str", b"a"), ("int64", 5)])
def test_a_type_that_only_the_last_rows_show(tmp_path, path, dtype, value):
    """The first shard has no step, and the second only empty ones."""
    field = "bytes_list" if dtype == "str" else "int64_list"
    for number, steps in enumerate([[], [[]], [[value] * 2, []]]):
        example = protos.message_class("SequenceExample")()
        for step in steps:
            getattr(example.feature_lists.steps["x"].feature.add(), field).value.extend(step)
        record = to_example({"words": [b"w"] * (number == 2)}) + example.SerializeToString()
        write_file(tmp_path / f"part-{number}", [record] * 600, "gzip")
    features = {"x": sl.Steps(sl.VarLen(dtype)), "words": sl.VarLen("str")}
    assert assert_round_trip(sl.Dataset(tmp_path / "part-*", features), path) == {
        "x": sl.Steps(sl.Tensor(dtype, (None,))),
        "words": sl.VarLen("str"),
    }


def test_the_records_are_ordinary_examples(path):
    columns = {
        "ints": np.array([[-1, 0, 127, 128, 2**63 - 1]]),
        "float": np.float32([0.5]),
        "double": np.float64([0.1]),
        "text": ["é"],
        "image": np.uint8([[[1, 200]]]),
    }
    save(sl.Dataset.from_arrays(columns), path)
    (record,) = sl.read(path)
    assert protos.is_all_features(record)
    assert {key: (kind, list(own)) for key, (kind, own) in protos.lists_of(record).items()} == {
        "ints": (INT64, [-1, 0, 127, 128, 2**63 - 1]),
        "float": (FLOAT, [0.5]),
        "double": (BYTES, [np.float64(0.1).tobytes()]),
        "text": (BYTES, ["é".encode()]),
        "image": (BYTES, [bytes([1, 200])]),
    }


def as_objects(columns):
    return {"x": np.fromiter((np.arange(n) for n in columns["id"]), object)}


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda row: {"x": "a" if row["id"] % 2 else b"a"}, "'x' can't be saved: it holds bytes"),
        (sl.Batched(as_objects), "'x' can't be saved: no feature spec gives such an object array"),
        (lambda row: {"x": np.clongdouble(1)}, "'x' can't be saved: .* is no tensor dtype"),
        (lambda row: {"\udc80": 1}, "can't be saved"),
        (lambda row: dict.fromkeys(map(str, range(2**14 + 1)), 1), "16,385 columns"),
        (sl.Filter(lambda row: False), "leave no row"),
    ],
)
def test_what_cannot_be_saved(path, transform, message):
    with pytest.raises(sl.Error, match=message):
        save(numbered(4, transform=transform), path)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize(
    ("late", "message"),
    [({"x": 0.5}, r"Fixed\('int64'\) in some rows"), ({"y": 1}, r"some have the columns \['x'\]")],
)
def test_rows_that_change_between_tasks(tmp_path, path, late, message):
    source = write_numbered(tmp_path / "source", [3, 3], "gzip")
    dataset = sl.Dataset(source, transform=lambda row: late if row["id"] > 2 else {"x": 1})
    with pytest.raises(sl.SchemaError, match=message):
        save(dataset, path)
    assert os.listdir(path.parent) == []


def test_no_rows(tmp_path, path):
    save(numbered(1), path)
    empty = sl.Dataset(write_numbered(tmp_path / "source", [0]), {"id": sl.Fixed("int64")})
    with pytest.raises(sl.Error, match="no rows, so nothing was saved"):
        save(empty, path, shards=2)
    assert ids(batches(sl.Dataset(path), 9)) == [0]


def test_wrong_arguments(tmp_path):
    (tmp_path / "file").touch()
    dataset, path = numbered(1), tmp_path / "train"
    for arguments, message in [
        ((sl.Mix([(dataset, 1)]), path), "endless"),
        ((path, dataset), "an sl.Dataset and then a path"),
        ((dataset, path, 0), "shards must be at least 1"),
        ((dataset, path, 2**21), "shards must be at most"),
        ((dataset, path, 1, "zstd"), "compression must be"),
        ((dataset, path, 1, None, -1), "workers must be at least 0"),
        ((dataset, f"{path}/"), "must end in a name"),
        ((dataset, tmp_path), "is a folder"),
        ((dataset, "memory://bucket"), "is a folder"),
        ((dataset, tmp_path / "file"), "is a file"),
        ((dataset, "http://127.0.0.1:1/train"), "over HTTP"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            sl.save(*arguments)
    assert os.listdir(tmp_path) == ["file"]


def augmented(source):
    def repeat(row, rng):
        return [{"id": row["id"], "x": rng.integers(9, size=n)} for n in range(row["id"] % 4)]

    transform = [
        sl.Filter(lambda row: row["id"] % 5),
        sl.FlatMap(repeat),
        sl.AfterShuffle(lambda row, rng: row | {"noise": rng.random()}),
    ]
    return sl.Dataset(source, transform=transform, outputs={"x": sl.VarLen("int16", pad=-1)})


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_workers_keep_the_order_even_within_a_distributed_job(
    tmp_path, path, compression, monkeypatch
):
    dataset = augmented(write_numbered(tmp_path / "source", [900, 0, 1500, 7], compression))
    expected = batches(dataset, 100)
    with monkeypatch.context() as patch:
        patch.setenv("RANK", "1")
        patch.setenv("WORLD_SIZE", "4")
        save(dataset, path, shards=3, workers=3)
    assert plain(batches(sl.Dataset(path), 100)) == plain(expected)
    with sl.Loader(path, 100, workers=0) as loader:
        assert len(loader) == len(expected)


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    "transform",
    [
        [],
        [sl.Pack("tokens", length=16)],
        [lambda row: row, sl.Pack("tokens", length=16, split=True)],
    ],
    ids=["plain", "packed", "packed after a function"],
)
def test_subsets_and_made_rows(tmp_path, path, transform, compression):
    source = write_numbered(
        tmp_path / "source", [1200, 300], compression, lambda n: {"tokens": range(n, n + n % 9)}
    )
    dataset = sl.Dataset(source, transform=transform)
    for part in (dataset, dataset[1100:1400:2], dataset.random_split([0.2, 0.8])[0]):
        save(part, path)
        assert plain(batches(sl.Dataset(path), 50)) == plain(batches(part, 50))


def test_on_a_service_whose_files_the_caller_cannot_see(tmp_path, path):
    expected = batches(augmented(write_numbered(tmp_path / "source", [900, 40])), 100)
    save(numbered(1), path)
    with Cluster(tmp_path, tmp_path) as cluster:
        cluster.start_host(2)
        options = sl.Options(**PATIENT)
        sl.save(
            augmented("source"),
            path,
            address=cluster.address,
            auth_key=cluster.key,
            options=options,
        )
    assert plain(batches(sl.Dataset(path), 100)) == plain(expected)


def test_skipping_bad_records(tmp_path, path):
    source = write_file(tmp_path / "source", [{"id": 0}, {"id": "bad"}, {"id": 2}])
    dataset = sl.Dataset(source, {"id": sl.Fixed("int64")})
    with pytest.raises(sl.SchemaError, match="record 1"):
        save(dataset, path)
    save(dataset, path, skip_errors=1)
    assert ids(batches(sl.Dataset(path), 9)) == [0, 2]


def test_huge_rows_come_in_small_batches(path, monkeypatch):
    blocks, seen = EncodedRows.blocks, []

    def watched(rows, loader):
        return blocks(rows, (seen.append(b["data"].values.nbytes) or b for b in loader))

    monkeypatch.setattr(EncodedRows, "blocks", watched)
    values = [b"a", *(np.random.default_rng(n).bytes(n * 2**20) for n in (35, 1, 9)), b"b"]
    save(sl.Dataset.from_arrays({"x": values}), path)
    assert len(seen) > 2 and max(seen) <= 16 * 2**20
    assert [row["x"] for row in sl.Dataset(path).head()] == values


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
@pytest.mark.parametrize(("rows", "shards"), [(1000, None), (1000, 1), (1000, 7), (5, 5), (2, 5)])
def test_shards_hold_consecutive_rows_and_are_indexed(path, rows, shards, compression, monkeypatch):
    monkeypatch.setattr(cutting, "SHARD_BYTES", 8000)
    paths = save(numbered(rows), path, shards=shards, compression=compression)
    count = shards or 4
    assert paths == [f"{path}-{number:05}-of-{count:05}" for number in range(count)]
    assert sorted(os.listdir(path.parent)) == ["_shardline", *map(os.path.basename, paths)]
    assert ids(batches(sl.Dataset(path), 64)) == list(range(rows))
    found = sl.inspect(path).shards
    assert {shard.compression for shard in found} == {compression or "none"}
    if shards:
        assert all(abs(shard.records - rows / shards) < 1 + rows / 200 for shard in found)
    (indexed,) = run_json("index", path)
    assert indexed["records"] == rows and not any(shard["built"] for shard in indexed["shards"])


@given(st.lists(st.sampled_from([16, 20, 5000]), min_size=1), st.integers(1, 9), st.integers(1, 5))
def test_no_shard_is_empty_while_there_are_rows(sizes, shards, at_once):
    parts = [np.array(sizes[at : at + at_once]) for at in range(0, len(sizes), at_once)]
    blocks = [Block(memoryview(bytes(int(part.sum()))), part) for part in parts]
    found = list(cutting.cut(blocks, by_count(shards, len(sizes), sum(sizes))))
    assert [size for _, block in found for size in block.sizes] == sizes
    assert all(len(block.data) == block.sizes.sum() for _, block in found)
    assert list(dict.fromkeys(shard for shard, _ in found)) == list(range(min(shards, len(sizes))))


def typed(count=6, dtype="float64"):
    return sl.Dataset.from_arrays({"z": np.arange(count).astype(dtype), "a": ["é"] * count})


def test_every_name_for_the_shards_finds_the_specs(tmp_path, path):
    paths = save(typed(), path, shards=3)
    copied = shutil.copytree(path.parent, tmp_path / "copy")
    expected = plain(batches(typed(), 6))
    for files in (f"{path}-*", f"{path}@3", path.parent, f"{path.parent}/**", paths, copied):
        assert plain(batches(sl.Dataset(files), 6)) == expected
    assert sl.Dataset(path.parent, split="train").features == sl.Dataset(paths[1]).features
    assert plain(batches(dataset_of(run("inspect", path).stdout)["dataset"], 6)) == expected


def test_inspect_says_how_to_pad_a_raw_column(path):
    outputs = {"z": sl.VarLen("float64", pad=1.0)}
    save(sl.Dataset.from_arrays({"z": [[0.1], [0.2, 0.3]]}, outputs=outputs), path)
    summary = sl.inspect(path)
    assert f"outputs={{'z': sl.{outputs['z']!r}}}" in summary.notes[0]
    assert dataset_of(summary.snippet())["dataset"].head(1)[0]["z"].tolist() == [0.1]


def test_several_sets_must_have_the_same_columns(path):
    for name, dtype in {"a1": "float64", "a2": "float64", "b": "int8"}.items():
        save(typed(2, dtype), path.with_name(name))
    assert batches(sl.Dataset(path.with_name("a*")), 4)[0]["z"].tolist() == [0, 1, 0, 1]
    with pytest.raises(sl.SchemaError, match="saved with different columns: 'z'"):
        sl.Dataset(path.parent).head()


def test_stale_specs_are_not_applied(tmp_path, path):
    paths = save(typed(), path, shards=2)
    with sl.Writer(tmp_path / "other", 2) as writer:
        for number in range(4):
            writer.write({"z": number})
    shutil.copy(writer.paths[1], paths[1])
    with pytest.raises(sl.Error, match="00001-of-00002 is not the shard that was saved"):
        sl.Dataset(path).head()
    shutil.copy(writer.paths[0], paths[0])
    assert sl.Dataset(path).features == {"z": sl.Fixed("int64")}


def test_nor_to_the_same_bytes_from_a_writer(path):
    save(sl.Dataset.from_arrays({"z": np.int8([1])}), path)
    records = list(sl.read(path))
    with sl.Writer(path) as writer:
        writer.write(*records)
    assert sl.Dataset(path).features == {"z": sl.Fixed("int64")}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "format version 2, .* Upgrade"),
        ("]]}", "", "is damaged"),
        ("shardline-features", "other", "is damaged"),
        ('"Raw"', '"Pickle"', "is damaged"),
        ('"float64"', '"object"', "is damaged"),
        ('"dtype"', '"colour"', "is damaged"),
    ],
)
def test_unusable_specs(path, old, new, message):
    save(typed(), path)
    file = path.parent / "_shardline/train@1.json"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(sl.Error, match=rf"train@1\.json .*{message}"):
        batches(sl.Dataset(path), 1)
    assert sl.Dataset(path, {"a": sl.Fixed("str")}).head(1) == [{"a": "é"}]


@pytest.mark.parametrize("progress", [True, False])
def test_a_progress_bar_only_on_a_terminal(path, progress):
    code = f"""
import shardline as sl
options = sl.Options(progress={progress})
sl.save(sl.Dataset.from_arrays({{"x": range(700)}}), {str(path)!r}, 2, workers=0, options=options)
"""
    command = [sys.executable, "-c", code]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    status, _, shown = terminal_output(command)
    assert status == 0
    assert (
        all(f"{step}: 100%" in shown for step in ("saving", "sharding")) if progress else not shown
    )
