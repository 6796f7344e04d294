"""`Dataset.from_parquet` gives what pyarrow reads, and is loud where that has a null or damage."""

import datetime
import decimal
import io
import json
import random
from itertools import islice

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from msgspec.structs import replace

import shardline as sl
from shardline import ops
from shardline._stream.task_size import TaskSizer
from shardline_workers.sources import grouped
from shardline_workers.sources.parquet import batches as parquet_batches
from shardline_workers.sources.parquet import file as parquet_file
from shardline_workers.sources.parquet import source as parquet_source
from support import batches, ids, plain, s3, write_file

running, server = s3.running, s3.server
read = sl.Dataset.from_parquet


def write(path, columns, features=None, **options):
    table = pa.table(columns)
    if features:
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.parquet"


def listed(value):
    if isinstance(value, list | sl.Ragged) or getattr(value, "ndim", 0):
        return [listed(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def column(dataset, name, **arguments):
    return [row for batch in batches(dataset, 3, **arguments) for row in listed(batch[name])]


def png(shade, mode="RGB"):
    PIL.Image.new(mode, (3, 2), shade if mode != "RGB" else (shade, 0, 9)).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


NESTED = [[[1], [], [2, 3]], [], [[4, 5]]]
KINDS = [
    *((pa.from_numpy_dtype(t), [0, 7, np.iinfo(t).max], f"Fixed({t!r})")
      for t in ("int8", "uint16", "int32", "uint32", "int64", "uint64")),
    (pa.bool_(), [True, False, True], "Fixed('bool')"),
    (pa.float32(), [0.5, -1.0, float("inf")], "Fixed('float32')"),
    (pa.float64(), [0.1, 1e300, -0.0], "Fixed('float64')"),
    *((kind, ["", "é", "x" * 99], "Fixed('str')")
      for kind in (pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string()))),
    (pa.binary(), [b"", b"\xff\0", b"a"], "Fixed('bytes')"),
    (pa.binary(2), [b"ab", b"\0\0", b"cd"], "Fixed('bytes')"),
    (pa.list_(pa.int32()), [[1, 2], [], [3]], "VarLen('int32')"),
    (pa.large_list(pa.string()), [["a", ""], [], ["b"]], "VarLen('str')"),
    (pa.list_(pa.bool_()), [[True], [], [False, True]], "VarLen('bool')"),
    (pa.list_(pa.float64(), 2), [[1, 2], [3, 4], [5, 0.1]], "Fixed('float64', (2,))"),
    (pa.list_(pa.list_(pa.int8(), 2)), [[[1, 2]], [], [[3, 4], [5, 6]]], "VarLen('int8', (2,))"),
    (pa.list_(pa.list_(pa.int64())), NESTED, "Steps(sl.VarLen('int64'))"),
    (
        pa.list_(pa.list_(pa.list_(pa.int64()))),
        [NESTED, [], NESTED[:1]],
        "Steps(sl.Steps(sl.VarLen('int64')))",
    ),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "values", "spec"), KINDS, ids=[str(kind[0]) for kind in KINDS])
def test_each_type_reads_as_pyarrow_reads_it(path, kind, values, spec):
    write(path, {"x": pa.array(values * 3, kind)}, row_group_size=4)
    dataset, expected = read(path), pq.read_table(path)["x"].to_pylist()
    assert repr(dataset.features["x"]) == spec
    assert column(dataset, "x") == expected
    assert column(dataset[1::2], "x") == expected[1::2]
    assert listed(dataset[7]["x"]) == expected[7]


def test_times_decimals_halves_and_tensors(path):
    day, tensors = datetime.date(1970, 1, 3), np.arange(12, dtype="int16").reshape(2, 2, 3)
    columns = {
        "day": [day, day],
        "time": pa.array([1, -2], pa.timestamp("ms", "UTC")),
        "price": [decimal.Decimal("0.10"), decimal.Decimal("-12345.67")],
        "long": [decimal.Decimal("1234567890.123456789")] * 2,
        "half": np.array([0.5, 3], "float16"),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
        "nothing": [None, None],
    }
    (batch,) = batches(read(write(path, columns)), 2)
    assert {name: listed(values) for name, values in batch.items()} == {
        "day": [2, 2],
        "time": [1, -2],
        "price": [0.1, -12345.67],
        "long": ["1234567890.123456789"] * 2,
        "half": [0.5, 3],
        "tensor": tensors.tolist(),
    }
    assert "'nothing' is left out" in sl.inspect(path).notes[0]
    assert column(read(path, {"long": sl.Fixed("float64")}), "long") == [1234567890.123456789] * 2


def test_structs_and_maps_give_a_key_for_each_leaf(path):
    columns = {
        "a.b": [1, 2],
        "a": [{"b": 3, "c": {"d": "x"}}, {"b": 4, "c": {"d": "y"}}],
        "objects": [[{"id": 5, "name": "p"}, {"id": 6, "name": "q"}], []],
        "map": pa.array([[("k", 7)], [("l", 8), ("m", 9)]], pa.map_(pa.string(), pa.int8())),
    }
    expected = {
        "a.b": [1, 2],
        "a/b": [3, 4],
        "a/c/d": ["x", "y"],
        "objects/id": [[5, 6], []],
        "objects/name": [["p", "q"], []],
        "map/key": [["k"], ["l", "m"]],
        "map/value": [[7], [8, 9]],
    }
    assert list(read(write(path, columns)).features) == list(expected)
    for name, values in expected.items():
        assert column(read(path), name) == column(read(path, [name]), name) == values
    assert list(read(path, ["objects", "a/c"]).features) == ["objects/id", "objects/name", "a/c/d"]
    assert column(read(path, {"d": sl.Fixed("bytes", key="a/c/d")}), "d") == [b"x", b"y"]


def test_a_wrong_or_ambiguous_name_is_refused(path):
    write(path, {"label": [1], "a": [{"b": 1}], "a/b": [2]})
    for columns in (["lable"], {"lable": sl.Fixed("int64", default=0)}):
        with pytest.raises(sl.SchemaError, match=r"no column 'lable'. Did you mean 'label'"):
            read(path, columns).head()
    for columns in (None, ["a/b"]):
        with pytest.raises(sl.SchemaError, match="several columns named 'a/b'"):
            read(path, columns).head()
    pq.write_table(pa.table([[1], [{"b": 1}]], ["a", "a"]), twice := path.with_name("twice"))
    with pytest.raises(sl.SchemaError, match="several columns named 'a'"):
        read(twice).head()
    assert column(read(path, "label"), "label") == [1]
    for columns in ([], [1], {"label": "int64"}):
        with pytest.raises((TypeError, ValueError), match="columns"):
            read(path, columns)


NULLS = [
    ([1, None, 3], sl.Fixed("int64", default=-1), [1, -1, 3]),
    ([1, None, 3], sl.Fixed("float32", default=0.5), [1, 0.5, 3]),
    ([True, None, False], sl.Fixed("bool", default=True), [True, True, False]),
    (["a", None, ""], sl.Fixed("str", default="?"), ["a", "?", ""]),
    ([1, None, 3], sl.VarLen("int64"), [[1], [], [3]]),
    ([[1], None, []], sl.VarLen("int64", default=0), [[1], [], []]),
    ([[1], [None, 2], []], sl.VarLen("int64", default=-1), [[1], [-1, 2], []]),
    ([[1], [None, 2], []], sl.VarLen("float32", default=0.5), [[1], [0.5, 2], []]),
    ([["a"], ["b", None], []], sl.VarLen("str", default="é"), [["a"], ["b", "é"], []]),
    ([[1, 2], None, [3, 4]], sl.Fixed("int8", 2, default=[8, 9]), [[1, 2], [8, 9], [3, 4]]),
    ([[[1]], [None, [2]], []], sl.Steps(sl.VarLen("int8", default=0)), [[[1]], [[], [2]], []]),
    ([[[1]], None, []], sl.Steps(sl.VarLen("int8", default=0)), [[[1]], [], []]),
    (
        pa.array([[1], [None, 2], []], pa.list_(pa.uint8())),
        sl.VarLen("int32", default=-100),
        [[1], [-100, 2], []],
    ),
]


@pytest.mark.parametrize(("values", "spec", "expected"), NULLS, ids=range(len(NULLS)))
def test_a_null_needs_a_default_or_is_a_bad_record(path, values, spec, expected):
    write(path, {"id": [0, 1, 2], "x": values})
    with pytest.raises(sl.SchemaError, match=r"data.parquet: row 1: .*null.*default=.*columns="):
        batches(read(path), 3)
    assert ids(batches(read(path), 3, skip_errors=1)) == [0, 2]
    assert column(read(path, {"x": spec}), "x") == expected


def test_a_null_struct_makes_its_fields_null(path):
    write(path, {"a": [{"b": 1}, None]})
    assert column(read(path, {"a/b": sl.Fixed("int64", default=9)}), "a/b") == [1, 9]


@pytest.mark.parametrize(
    ("values", "spec", "words"),
    [
        ([1, 300], sl.Fixed("uint8"), "row 1.*uint8 can't hold"),
        ([1.0, 1.5], sl.Fixed("int64"), "row 1.*int64 can't hold.*float64"),
        (pa.array([1, 2**63], pa.uint64()), sl.Fixed("int64"), "row 1.*int64 can't hold"),
        ([1, 2], sl.Fixed("str"), r"holds int64 values. Use sl.Fixed\('int64'\)"),
        (["1"], sl.Fixed("int64"), "holds bytes values"),
        ([1], sl.Steps(sl.Fixed("int64")), "is no list"),
        ([[1, 2], [3]], sl.Fixed("int64", 2), "row 1.*has 1 values"),
        ([[[1, 2]], [[3], [4, 5, 6]]], sl.VarLen("int64", 2), "row 1.*inner list"),
    ],
)
def test_a_spec_that_does_not_fit_changes_no_value(path, values, spec, words):
    with pytest.raises(sl.SchemaError, match=words):
        batches(read(write(path, {"x": values}), {"x": spec}), 2)


def test_files_with_different_columns(tmp_path):
    write(tmp_path / "a.parquet", {"id": pa.array([0], pa.int8()), "tags": [[]]})
    write(tmp_path / "b.parquet", {"new": [0.5], "tags": [["t"]], "id": [300]})
    assert column(read(tmp_path, ["id", "tags"]), "tags") == [[], ["t"]]
    assert column(read(tmp_path, ["id"]), "id") == [0, 300]
    with pytest.raises(sl.SchemaError, match=r"a.parquet: row 0: .*'new' is no column of this"):
        batches(read(tmp_path), 2)
    assert column(read(tmp_path, {"new": sl.Fixed("float32", default=2)}), "new") == [2, 0.5]
    write(tmp_path / "c.parquet", {"id": ["x"]})
    with pytest.raises(sl.SchemaError, match=r"column 'id' is .*int64.*str.*c.parquet.*columns="):
        read(tmp_path).head()


@pytest.mark.parametrize("kind", [pa.uint64(), pa.float64()])
def test_large_integers_are_not_rounded_to_suit_another_file(tmp_path, kind):
    write(tmp_path / "a.parquet", {"id": [0], "x": [2**60 + 1]})
    write(tmp_path / "b.parquet", {"id": [1], "x": pa.array([1], kind)})
    with pytest.raises(sl.SchemaError, match=r"column 'x' is .*columns={'id': [^,]*}"):
        batches(read(tmp_path), 2)


def labels(*names):
    return {"x": {"_type": "ClassLabel", "names": names}}


@pytest.mark.parametrize("columns", [None, ["x"], {"x": sl.Fixed("int64")}])
@pytest.mark.parametrize(
    ("kinds", "features", "words"),
    [
        ((pa.timestamp("us"), pa.timestamp("ns")), (None, None), "counts microseconds .* nanos"),
        ((pa.date32(), pa.timestamp("ms")), (None, None), "counts days .* milliseconds"),
        ((pa.int64(),) * 2, (labels("a", "b"), labels("a", "c")), "has the label 1 for 'b' .*'c'"),
    ],
)
def test_files_whose_integers_mean_different_things_are_refused(
    tmp_path, kinds, features, words, columns
):
    for number in range(2):
        table = {"id": [number], "x": pa.array([1], kinds[number])}
        write(tmp_path / f"{number}.parquet", table, features[number])
    with pytest.raises(sl.SchemaError, match=f"column 'x' {words}.*1.parquet.*columns="):
        batches(read(tmp_path, columns), 2)
    assert column(read(tmp_path, ["id"]), "id") == [0, 1]


def test_an_image_that_is_not_embedded_is_named_so(path):
    files = [{"bytes": png(1), "path": "a.png"}, {"bytes": None, "path": "b.png"}]
    with pytest.raises(sl.SchemaError, match=r"row 1: .*not embedded .*'image/path'"):
        batches(read(write(path, {"image": files})), 2)


def test_hugging_face_features(path):
    def stored(contents):
        return {"bytes": contents, "path": None}

    soundfile.write(wav := io.BytesIO(), np.zeros(5), 8000, format="WAV")
    columns = {
        "x": [stored(png(n)) for n in range(4)],
        "frames": [[stored(png(n))] * n for n in range(4)],
        "mask": [stored(png(n, "P")) for n in range(4)],
        "sound": [stored(wav.getvalue())] * 4,
        "label": [0, 1, 1, 0],
        "grid": [[[1, 2], [3, 4]]] * 4,
    }
    image = {"_type": "Image"}
    features = {
        "x": image,
        "frames": {"_type": "List", "feature": image},
        "mask": image,
        "sound": {"_type": "Audio"},
        "label": {"_type": "ClassLabel", "names": ["cat", "dog"]},
        "grid": {"_type": "Array2D", "shape": [2, 2], "dtype": "int64"},
    }
    dataset = read(write(path, columns, features))
    assert dataset.features == {
        "x": sl.Image(),
        "frames": sl.Steps(sl.Image()),
        "mask": sl.Mask(),
        "sound": dataset.features["sound"],
        "label": sl.Fixed("int64"),
        "grid": sl.Fixed("int64", (2, 2)),
    }
    assert dataset.features["sound"].sample_rate == 8000
    assert dataset.label_names == {"label": ["cat", "dog"]}
    assert [frame[0, 0, 0] for frame in dataset[3]["frames"]] == [3, 3, 3]
    resized = read(path, ["x"], transform=ops.Resize("x", size=(4, 4)))
    (batch,) = batches(resized, 4, shuffle=4)
    assert sorted(batch["x"][:, 0, 0].tolist()) == [[n, 0, 9] for n in range(4)]


def test_without_metadata_only_a_name_shows_an_image(path):
    files = [{"bytes": png(1), "path": "a.png"}]
    dataset = read(write(path, {"image": files, "document": files}))
    assert dataset.features == {"image": sl.Image(), "document": sl.Fixed("bytes")}
    assert column(read(path, ["image/path"]), "image/path") == ["a.png"]


def test_partition_folders_are_columns(tmp_path):
    table = pa.table(
        {"id": [0, 0, 2, 3], "year": [7, 7, 8, 9], "place": ["U", "US", "a/b c", None]}
    )
    options = {"basename_template": "part-{i}.parquet"}
    pq.write_to_dataset(table, root := tmp_path / "run=1" / "table", ["year", "place"], **options)
    write(root / "_temporary" / "0" / "year=7" / "place=U" / "part-0.parquet", {"id": [9]})
    pq.write_metadata(table.schema, root / "_common_metadata")
    assert read(root).features == {
        "id": sl.Fixed("int64"),
        "year": sl.Fixed("int64"),
        "place": sl.Fixed("str"),
    }
    with pytest.raises(sl.SchemaError, match="'place' is null"):
        batches(read(root), 4)
    assert column(read(root, {"place": sl.Fixed("str", default="-")}), "place") == [
        "U", "US", "a/b c", "-",
    ]  # fmt: skip
    assert column(read(root / "year=[78]" / "*" / "*", ["year"]), "year") == [7, 7, 8]
    with pytest.raises(FileNotFoundError, match="from_parquet"):
        batches(root, 4)
    (root / "_delta_log").mkdir()
    with pytest.raises(sl.Error, match="Delta Lake"):
        read(root).head()


def test_a_folder_as_the_hub_or_spark_leaves_it(tmp_path):
    for number in range(2):
        write(tmp_path / f"train-{number:05}-of-00002-a{number}f.parquet", {"id": [number]})
    for name in ("README.md", "_SUCCESS", ".train.parquet.crc", "dataset_infos.json"):
        (tmp_path / name).write_text("{}")
    for name in ("_metadata", "_common_metadata"):
        pq.write_metadata(pa.schema({"id": pa.int64()}), tmp_path / name)
    assert ids(batches(read(tmp_path), 2)) == [0, 1]
    write(tmp_path / "test-00000-of-00002.parquet", {"id": [2]})
    with pytest.raises(sl.Error, match="several splits"):
        read(tmp_path).head()
    with pytest.raises(FileNotFoundError, match="lacks 1 of its 2"):
        read(tmp_path / "test-*").head()
    (tmp_path / "test-00001-of-00002.parquet").touch()
    with pytest.raises(sl.Error, match="is empty"):
        read(tmp_path / "test-*").head()
    assert ids(batches(read(tmp_path / "test-*", partial=True), 2)) == [2]


def test_one_sorted_file_is_shuffled_by_its_row_groups(path):
    write(path, {"id": range(4000)}, row_group_size=125)
    with sl.Loader(read(path), 500, shuffle=500, workers=0, origin=True) as loader:
        first, second = list(loader), list(loader)
    assert sorted(ids(first)) == sorted(ids(second)) == list(range(4000))
    groups = [set(epoch[0]["id"] // 125) for epoch in (first, second)]
    assert len(groups[0]) > 8
    assert groups[0] != groups[1]
    assert all((batch["_record"] == batch["id"]).all() for batch in first)


def test_a_large_row_group_is_decoded_once_and_a_little_at_a_time(path, monkeypatch):
    count, sizes = 20_000, []
    write(path, {"id": range(count), "pad": [b"%0500d" % n for n in range(count)]})
    monkeypatch.setattr(grouped, "MAX_TASK_BYTES", 2**19)
    monkeypatch.setattr(parquet_batches, "_BATCH_BYTES", 2**18)
    monkeypatch.setattr(
        parquet_source.Parquet, "_check_sizes", lambda _, batch, *__: sizes.append(len(batch))
    )
    with sl.Loader(read(path), 1000, shuffle=1000, workers=0) as loader:
        assert sorted(ids(loader)) == list(range(count))
    assert max(sizes) < count / 20
    assert sum(sizes) < 1.2 * count


def decoded_batches(path, monkeypatch):
    found = []
    monkeypatch.setattr(
        parquet_source.Parquet, "_check_sizes", lambda _, batch, *__: found.append(batch)
    )
    assert sum(len(batch["x"]) for batch in batches(read(path), 100)) == 2000
    return found


def test_a_long_string_that_rows_repeat_is_decoded_a_little_at_a_time(path, monkeypatch):
    monkeypatch.setattr(parquet_batches, "_BATCH_BYTES", 2**16)
    write(path, {"x": ["prompt" * 200] * 2000})
    assert max(batch.nbytes for batch in decoded_batches(path, monkeypatch)) < 2**17


def test_many_categories_do_not_make_the_decoded_batches_small(path, monkeypatch):
    monkeypatch.setattr(parquet_batches, "_BATCH_BYTES", 2**16)
    write(path, {"x": pa.array([f"{n:0100}" for n in range(2000)]).dictionary_encode()})
    assert max(map(len, decoded_batches(path, monkeypatch))) > 200


def test_a_wide_tables_tasks_grow_despite_the_fixed_cost_of_its_columns(path, monkeypatch):
    write(path, {f"c{number}": range(600) for number in range(200)})
    observe, rows = TaskSizer.observe, []

    def at_a_fixed_cost(sizer, header, size):
        rows.append(header.rows)
        observe(sizer, replace(header, seconds={"parse": 0.18}), size)

    monkeypatch.setattr(TaskSizer, "observe", at_a_fixed_cost)
    batches(read(path), 10, shuffle=100, workers=0)
    assert max(map(len, rows)) >= 8


def noise(count):
    return [random.Random(number).randbytes(200) for number in range(count)]


def test_a_damaged_page_loses_the_rest_of_its_row_group(path):
    options = {"row_group_size": 10, "write_page_checksum": True, "write_statistics": False}
    write(path, {"id": range(30), "pad": noise(30)}, **options)
    data = bytearray(path.read_bytes())
    data[data.index(noise(30)[14][50:70])] ^= 1
    path.write_bytes(data)
    with pytest.raises(sl.CorruptRecord, match=r"parquet: row 10: row group 1, at byte .*CRC") as e:
        batches(read(path), 4)
    assert (e.value.path, e.value.offset > 0) == (str(path), True)
    assert ids(batches(read(path), 4, skip_errors=10)) == [*range(10), *range(20, 30)]
    assert ids(batches(read(path, ["id"]), 4)) == list(range(30))


def test_any_cut_and_any_flipped_bit_is_an_error_of_ours_or_harmless(path):
    columns = {"id": range(20), "words": [["a"] * n for n in range(20)]}
    whole = write(path, columns, row_group_size=8, write_page_checksum=True).read_bytes()
    pages, rng = len(whole) - 8 - pq.read_metadata(path).serialized_size, random.Random(0)
    expected = plain(batches(read(path), 20))
    for number, size in enumerate([1, 4, pages, len(whole) - 1]):
        (cut := path.with_name(f"cut{number}.parquet")).write_bytes(whole[:size])
        with pytest.raises(sl.CorruptRecord, match=cut.name):
            batches(read(cut), 20)
    errors = 0
    for number in range(120):
        data = bytearray(whole)
        data[place := rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        (flipped := path.with_name(f"flip{number}.parquet")).write_bytes(data)
        try:
            found = plain(batches(read(flipped), 20))
        except sl.Error:
            errors += 1
        else:
            assert found == expected or place >= pages  # the footer has no checksum
    assert errors > 20


def test_other_files_are_named(tmp_path):
    with pytest.raises(sl.CorruptRecord, match="is no Parquet file: it is a TFRecord file"):
        read(write_file(tmp_path / "a", [{"id": 1}])).head()
    (tmp_path / "b").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(sl.CorruptRecord, match="git lfs pull"):
        read(tmp_path / "b").head()


def test_a_row_over_the_limit_is_refused(path):
    write(path, {"x": [b"", bytes(5000)]})
    with pytest.raises(sl.Error, match=r"row 1 has 5,0\d\d bytes, and the limit is 1,000"):
        batches(read(path), 2, options=sl.Options(max_record_bytes=1000))


def test_a_file_that_changes_is_an_error_and_is_not_skipped(path):
    write(path, {"id": range(40)}, row_group_size=10)
    with sl.Loader(read(path), 4, workers=0, skip_errors=99) as loader:
        assert len(loader) == 10
        write(path, {"id": range(1, 42)}, row_group_size=10)
        with pytest.raises(sl.Error, match="has changed"):
            list(loader)


def test_a_function_may_write_to_its_columns(path):
    def change(rows):
        for values in rows.values():
            values += 1
        return rows

    write(path, {"id": range(9), "raw": [b"\1\2"] * 9})
    specs = {"id": sl.Fixed("int64"), "raw": sl.Raw("uint8", 2)}
    dataset = read(path, specs, transform=sl.Batched(change))
    assert column(dataset, "id") == list(range(1, 10))
    assert column(dataset, "raw") == [[2, 3]] * 9


def test_a_remote_file_is_fetched_once_and_only_for_its_chosen_columns(server, monkeypatch):
    monkeypatch.setattr(parquet_file, "_MOST_REQUEST", 2**17)
    columns = {"id": range(6000), "a": noise(6000), "b": noise(6000)}
    path = write(server.root / "bucket" / "wide.parquet", columns, row_group_size=2000)
    url, fetched = "s3://bucket/wide.parquet", []
    fetch = parquet_file.ShardFile.read
    monkeypatch.setattr(
        parquet_file.ShardFile, "read", lambda *own: fetched.append(own[2]) or fetch(*own)
    )
    assert len(read(url)) == 6000
    assert sum(fetched) < 100_000
    with sl.Loader(read(url, ["id", "a"]), 500, shuffle=100, workers=0) as loader:
        fetched.clear()
        remote = list(loader)
    assert 0.45 < sum(fetched) / path.stat().st_size < 0.6
    assert plain(remote) == plain(batches(read(path, ["id", "a"]), 500, shuffle=100))


def test_a_state_of_other_columns_goes_on_rightly_or_is_refused(path):
    write(path, {"id": range(60), "pad": noise(60)}, row_group_size=10)
    with sl.Loader(read(path), 4, shuffle=8, workers=0) as loader:
        list(islice(loader, 3))
        state = loader.state_dict()
    with (
        sl.Loader(read(path, ["id"]), 4, shuffle=8, workers=0) as loader,
        pytest.raises(sl.Error, match="columns"),
    ):
        loader.load_state_dict(state)


def test_statistics_read_only_their_column(path):
    write(path, {"x": [1.0, 3.0], "bad": [None, 1]})
    assert read(path).statistics("x", workers=0)["x"]["mean"] == 2
