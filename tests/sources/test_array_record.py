"""ArrayRecord files give what their own library reads, locally and remotely, or name the damage."""

import json
import multiprocessing
import os
import random
from itertools import islice

import pytest
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

import shardline as sl
from shardline_loader.native import _core
from shardline_workers import extras
from shardline_workers.sources import Damage, Good, RecordFiles
from shardline_workers.sources.array_record import decoding, source
from shardline_workers.sources.array_record.highway_hash import highway_hash
from support import ID, batches, ids, s3, write_file
from support.example_wire import example, field, varint
from support.imports import imported_by
from support.tensor_wire import strings
from support.tfds import node

running, server = s3.running, s3.server

BLOCK = 2**16
GROUPS = ["group_size:1", "group_size:7", "group_size:100"]


def write(path, records, options="group_size:1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = ArrayRecordWriter(str(path), options)
    for record in records:
        writer.write(record)
    writer.close()
    return path


def library_reads(path):
    return ArrayRecordReader(str(path), "").read_all()


def record(number, pad=0):
    padding = strings(random.Random(number).randbytes(pad))
    return example(id=field(3, field(1, varint(number))), pad=padding)


def numbered(folder, sizes, options="group_size:1", pad=0, name="part"):
    start = 0
    for number, size in enumerate(sizes):
        records = (record(n, pad) for n in range(start, start + size))
        write(folder / f"{name}-{number:05}-of-{len(sizes):05}", records, options)
        start += size
    return folder


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x40
    path.write_bytes(data)


def raw(files, **arguments):
    found = batches(sl.Dataset.from_records(files), 50, **arguments)
    return [payload for batch in found for payload in batch["record"]]


@pytest.mark.parametrize(
    "options",
    [
        *(f"group_size:1,{codec}" for codec in ("uncompressed", "zstd", "brotli", "snappy")),
        "group_size:7,transpose",
        "group_size:60,pad_to_block_boundary",
        "group_size:100,brotli,transpose",
        "group_size:100,snappy,pad_to_block_boundary",
        "group_size:65536",
    ],
)
def test_the_records_are_those_that_the_library_reads(tmp_path, options):
    rng = random.Random(0)
    for name, count in ("a", 230), ("b", 0), ("c", 45):
        sizes = rng.choices([0, 1, 90, 2000, 150_000], [9, 9, 60, 20, 1], k=count)
        write(tmp_path / name, map(rng.randbytes, sizes), options)
    expected = [payload for name in "abc" for payload in library_reads(tmp_path / name)]
    assert list(sl.read(tmp_path)) == raw(tmp_path) == expected
    shuffled = raw(tmp_path, shuffle=64)
    assert shuffled != expected and sorted(shuffled) == sorted(expected)
    assert len(sl.Dataset.from_records(tmp_path)) == 275


def test_a_group_may_start_anywhere_near_a_block_header(tmp_path):
    expected = []
    for size in range(BLOCK - 160, BLOCK - 100):
        expected += (records := [bytes(size), b"second", b"third"])
        write(tmp_path / f"{size}", records, "group_size:1,uncompressed")
    assert sorted(raw(tmp_path, shuffle=16)) == sorted(expected)


def test_a_group_of_empty_records_is_padded_past_its_data(tmp_path):
    write(path := tmp_path / "a", [b""] * 140_000 + [b"end"], "group_size:70000")
    assert list(sl.read(path)) == library_reads(path)


def test_the_hash_is_that_of_the_library(tmp_path):
    for size in range(64):
        path = write(tmp_path / "a", [bytes(range(size))], "group_size:1,uncompressed")
        data = path.read_bytes()
        assert highway_hash(data[104 : 107 + size]).to_bytes(8, "little") == data[80:88]


@pytest.mark.parametrize("options", GROUPS)
def test_each_record_comes_once_through_resumes_at_other_sizes(tmp_path, options):
    dataset, state, seen = sl.Dataset(numbered(tmp_path, [330, 0, 150], options), ID), None, []
    for world_size, steps in (4, 3), (3, 4), (2, None):
        saved = state
        for rank in range(world_size):
            place = {"rank": rank, "world_size": world_size}
            with sl.Loader(dataset, 8, shuffle=32, workers=0, last="pad", **place) as loader:
                if saved:
                    loader.load_state_dict(saved)
                seen += ids(islice(iter(loader), steps))
                state = loader.state_dict()
    assert sorted(seen) == list(range(480))


def test_a_large_group_is_decoded_once_for_all_its_ranges(tmp_path, monkeypatch):
    dataset, decoded = sl.Dataset(numbered(tmp_path, [3000], "group_size:1000"), ID), []
    monkeypatch.setattr(source, "decode", lambda own: decoded.append(1) or decoding.decode(own))
    assert sorted(ids(batches(dataset, 100, shuffle=128))) == list(range(3000))
    assert 3 <= len(decoded) <= 4  # one may be for a sample


def test_a_task_stops_once_it_has_decoded_enough(tmp_path, monkeypatch):
    path, sizes = write(tmp_path / "a", [bytes([n]) * 200_000 for n in range(40)]), []

    def noting(pieces):
        sizes.append(sum(map(len, found := decoding.decode(pieces))))
        return found

    monkeypatch.setattr(source, "_MAX_DECODED_BYTES", 300_000)
    monkeypatch.setattr(source, "decode", noting)
    assert raw(path) == library_reads(path)
    assert max(sizes) <= 600_000


def test_features_are_inferred_and_their_spelling_is_checked(tmp_path):
    numbered(tmp_path, [20, 30], pad=3)
    assert set(sl.Dataset(tmp_path).features) == {"id", "pad"}
    assert ids(batches(sl.Dataset(tmp_path)[15:25], 4)) == list(range(15, 25))
    with pytest.raises(sl.SchemaError, match="use key='pad'"):
        batches(sl.Dataset(tmp_path, {"pads": sl.VarLen("bytes")}), 4)


@pytest.mark.parametrize(("size", "number"), [(1, 0), (1, 13), (7, 14), (100, 100)])
@pytest.mark.parametrize("within", [0, 8, 25, 32, 38, 60])  # the header's fields, and the data
def test_a_damaged_group_loses_only_its_records(tmp_path, capfd, size, number, within):
    records = list(map(record, range(210)))
    path = write(tmp_path / "a", records, f"group_size:{size},uncompressed")
    start = path.read_bytes().index(records[number]) - 42 - size
    flip(path, start + within)
    place = f"a: record {number} at byte {start:,}: .* fails its hash"
    with pytest.raises(sl.CorruptRecord, match=place) as caught:
        list(sl.read(path))
    assert (caught.value.path, caught.value.offset) == (str(path), start)
    found = ids(batches(sl.Dataset(path, ID), 64, shuffle=2000, skip_errors=size))
    assert sorted(found) == [n for n in range(210) if not number <= n < number + size]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("options", GROUPS)
def test_a_scan_reports_the_damage_and_counts_the_rest(tmp_path, options):
    path = write(tmp_path / "a", map(record, range(210)), options + ",uncompressed")
    flip(path, path.read_bytes().index(record(140)) + 3)
    files, size = RecordFiles((str(path),)), int(options.split(":")[1])
    (file,), _ = files.list_shards()
    found = list(files.scan(file, lambda _: None))
    assert [each.record for each in found if isinstance(each, Damage)] == [140 // size * size]
    assert sum(each.count for each in found if isinstance(each, Good)) == 210 - size
    assert files.store_index(file, lambda _: None, False).records == 210


@pytest.mark.parametrize("options", ["group_size:1", "group_size:100"])
@pytest.mark.parametrize("size", [30, 64, 5000, BLOCK, 2 * BLOCK, -BLOCK, -1])
def test_a_cut_file_is_named_with_its_end(tmp_path, options, size):
    path = write(tmp_path / "a", (record(n, 1000) for n in range(200)), options)
    path.write_bytes(data := path.read_bytes()[:size])
    with pytest.raises(sl.CorruptRecord, match=f"a ends at byte {len(data):,} .* plain Riegeli"):
        batches(path, 4)


def test_a_damaged_footer_is_named(tmp_path):
    path = write(tmp_path / "a", [b"x" * 10], "group_size:1,uncompressed")
    flip(path, 117 + 50)
    with pytest.raises(sl.CorruptRecord, match="a: the footer at byte 117 is damaged"):
        list(sl.read(path))


@pytest.mark.parametrize(
    ("options", "sizes", "message"),
    [
        ("group_size:1", [5, 5, 2000], "record 2 at byte .* has 2,000 bytes"),
        ("group_size:7", [5, 2000, 5], "record 1 at byte 64 has 2,000 bytes"),
        ("group_size:100", [2000] * 100, "record 0 .* group of 100 records with 200,000 bytes"),
    ],
)
def test_the_limit_on_a_record(tmp_path, options, sizes, message):
    path = write(tmp_path / "a", map(bytes, sizes), options)
    assert len(raw(path, options=sl.Options(max_record_bytes=2000))) == len(sizes)
    with pytest.raises(sl.Error, match=message + ".*max_record_bytes"):
        raw(path, options=sl.Options(max_record_bytes=1999))


@pytest.mark.parametrize("options", ["group_size:1", "group_size:100"])
def test_a_bad_example_is_named_by_its_number_in_the_file(tmp_path, options):
    records = [*map(record, range(200)), b"\xff not an Example"]
    path = write(tmp_path / "a", records, options + ",uncompressed")
    start = path.read_bytes().index(records[-1]) - 43
    with pytest.raises(sl.Error, match=f"a: record 200 at byte {start:,}"):
        batches(sl.Dataset(path, ID), 64)


def test_an_emptied_shard_of_a_set_is_an_error_unless_partial(tmp_path):
    (numbered(tmp_path, [2, 2]) / "part-00000-of-00002").write_bytes(b"")
    with pytest.raises(sl.Error, match="interrupted download"):
        batches(tmp_path, 4)
    assert ids(batches(sl.Dataset(tmp_path, partial=True), 4)) == [2, 3]


def test_two_formats_in_one_dataset_are_refused(tmp_path):
    write(tmp_path / "a", [record(0)])
    write_file(tmp_path / "b", [record(1)])
    with pytest.raises(sl.Error, match=r"a is an ArrayRecord file, and .*b is not.*sl\.Mix"):
        batches(tmp_path, 4)


def test_a_file_that_changes_is_an_error(tmp_path):
    with sl.Loader(sl.Dataset(numbered(tmp_path, [9]), ID), 4, workers=0) as loader:
        assert len(loader) == 3
        os.utime(tmp_path / "part-00000-of-00001", (1, 1))
        with pytest.raises(sl.Error, match="has changed"):
            list(loader)


def test_the_library_is_needed_only_for_this_format(tmp_path, monkeypatch):
    assert "array_record" not in imported_by("import shardline; shardline.Dataset")
    path = write(tmp_path / "a", [b"x"])
    monkeypatch.setattr(decoding, "require", lambda _, extra: extras.require("absent", extra))
    with pytest.raises(sl.Error, match=r"pip install .*\[array-record\]"):
        list(sl.read(path))


def test_a_system_without_memory_files(tmp_path, monkeypatch):
    def lacking(name):
        raise OSError

    monkeypatch.setattr(_core, "memory_file", lacking)
    assert list(sl.read(write(tmp_path / "a", [b"x", b"y"]))) == [b"x", b"y"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_reads_without_the_threads_of_the_library(tmp_path):
    expected = list(sl.read(numbered(tmp_path, [600], pad=1000)))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(raw, [tmp_path]).get(30) == expected


def tfds_folder(folder, options, lengths=(250, 120, 30)):
    numbered(folder, [250, 120, 30], options, name="toy-train.array_record")
    numbered(folder, [5], options, name="toy-test.array_record")
    splits = [{"name": "train", "shardLengths": lengths}, {"name": "test", "shardLengths": [5]}]
    info = {"name": "toy", "fileFormat": "array_record", "splits": splits}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    features = node("new", "FeaturesDict", features={"id": node("new", "ClassLabel")})
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "id.labels.txt").write_text("a\nb\n")
    return folder


@pytest.mark.parametrize("options", ["group_size:1", "group_size:100"])
def test_a_tfds_folder(tmp_path, options):
    folder = tfds_folder(tmp_path, options)
    for split, expected in {
        "train": range(400),
        "test+train[-10%:]": [*range(5), *range(360, 400)],
        "train[1shard]+test[:2]": [*range(250, 370), 0, 1],
        "train[-2shard:]+train[3shard]": range(250, 400),
    }.items():
        assert ids(batches(sl.Dataset(folder, split=split), 64)) == list(expected)
    shards = sl.Dataset(folder / "toy-train*")
    assert (list(shards.features), shards.label_names) == (["id"], {"id": ["a", "b"]})


@pytest.mark.parametrize("options", ["group_size:1", "group_size:100"])
def test_a_count_that_differs_from_that_of_tfds(tmp_path, options):
    folder = tfds_folder(tmp_path, options, (250, 121, 30))
    with pytest.raises(sl.CorruptRecord, match=r"00001-of-00003 has 120 records, but .* 121"):
        batches(sl.Dataset(folder, split="train"), 64)


def downloaded(server, name):
    found = sum(len(each.span or ()) for each in list(server.requests) if name in each.key)
    server.requests.clear()
    return found


@pytest.mark.parametrize("size", [1, 100])
def test_remote_files_are_counted_by_their_footers_and_downloaded_once(server, tmp_path, size):
    name = f"bucket/array-record-{size}"
    folder = numbered(server.root / name, [300, 0, 200], f"group_size:{size}", pad=8000)
    assert list(sl.read(f"s3://{name}")) == list(sl.read(folder))
    source.read_footer.cache_clear()
    downloaded(server, name)
    dataset = sl.Dataset(f"s3://{name}", ID)
    assert len(dataset) == 500
    assert downloaded(server, name) < 3 * (BLOCK + 9000)
    options = sl.Options(data_cache=tmp_path)
    for least, most in (500 * 8000, 500 * 8000 + 2**20 + 4 * BLOCK), (0, 30_000):
        assert sorted(ids(batches(dataset, 64, shuffle=64, options=options))) == list(range(500))
        assert least <= downloaded(server, name) < most
