"""The data commands take every format."""

import bz2
import gzip
import json
import lzma

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardline as sl
from support import batches, plain
from support.commands import run, run_json
from support.formats import FORMATS, write_format
from support.inference import picture
from support.tars import tarred


@pytest.fixture(params=FORMATS)
def kind(request):
    return request.param


@pytest.fixture
def data(kind, tmp_path):
    for shard in range(2):
        write_format(kind, tmp_path / "data" / f"part-{shard}", range(10 * shard, 10 * shard + 10))
    return tmp_path / "data"


def dataset_of(snippet):
    exec(snippet.replace("batch_size=32", "32, workers=0"), names := {})
    return names["dataset"]


def test_inspect_cat_index_verify_and_convert(data, tmp_path):
    (summary,) = run_json("inspect", data)
    assert [(shard["records"], shard["bytes"]) for shard in summary["shards"]] == [
        (10, path.stat().st_size) for path in sorted(data.iterdir())
    ]
    original = batches(dataset_of(summary["snippet"]), 20)
    assert original[0]["id"].tolist() == list(range(20))
    (shown,) = run_json("cat", data / "part-*", "--skip", 17, "-n", 1, "-k", "id")
    assert shown == {"path": str(data / "part-1"), "record": 7, "features": {"id": {"int64": [17]}}}
    assert "int64[1]  0" in run("cat", data, "-n", 1).stdout
    assert run_json("index", data)[0]["records"] == 20
    assert "Records: 20" in run("index", data).stdout
    assert "2 shards, 20 good records, no damage" in run("verify", data).stdout
    (written,) = run_json("convert", data, "-o", tmp_path / "converted")
    assert plain(batches(dataset_of(written["snippet"]), 20)) == plain(original)


def test_verify_finds_a_cut_file_and_goes_on(data):
    whole = (data / "part-0").read_bytes()
    (data / "part-0").write_bytes(whole[: len(whole) // 3])
    (report,) = run_json("verify", data, code=1)
    assert {found["path"] for found in report["damage"]} == {str(data / "part-0")}
    assert 10 <= report["records"] < 20
    assert run("verify", data, code=1).stdout.splitlines()[0].count("part-0") == 1


def test_verify_copies_what_it_can_and_refuses_the_rest(kind, data, tmp_path):
    copy = tmp_path / "copy"
    if kind.startswith(("parquet", "array")):
        assert "sl.save" in run("verify", data, "--copy-to", copy, code=2).stderr
        assert not list(copy.glob("*"))
    else:
        run("verify", data, "--copy-to", copy)
        assert [line["features"] for line in run_json("cat", copy)] == [
            line["features"] for line in run_json("cat", data)
        ]


@pytest.mark.parametrize("kind", ["parquet", "tar", "tar-gzip"])
def test_a_loader_on_the_path_names_the_constructor(kind, data):
    for name in (data, data / "part-0", data.parent):
        with pytest.raises(sl.Error, match=f"Dataset.from_{kind.partition('-')[0]}"):
            batches(name, 2)


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_bench(data):
    assert "Fastest" in run("bench", data, "--workers", 0, "--duration", 0.01).stdout


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_preview_of_tar(compress, tmp_path):
    (path := tmp_path / "a").write_bytes(compress(tarred([("0.png", picture()), ("0.cls", b"3")])))
    said = run("preview", path, "-o", tmp_path / "sheet.png").stdout
    assert "1 image of 'png', labelled by 'cls'" in said
    assert PIL.Image.open(tmp_path / "sheet.png").width > 100


@pytest.fixture
def table(tmp_path):
    columns = {
        "image": [{"bytes": picture(), "path": None}] * 2,
        "label": [1, None],
        "score": [0.1, 0.5],
        "big": pa.array([[2**63], []], pa.list_(pa.uint64())),
        "nested": [[[0.1], []], []],
        "holed": [[1, None], [2]],
        "a": [{"b": "x"}, {"b": "y"}],
    }
    declared = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}}}
    (folder := tmp_path / "table" / "year=7").mkdir(parents=True)
    table = pa.table(columns, metadata={"huggingface": json.dumps(declared)})
    pq.write_table(table, folder / "part.parquet")
    return folder.parent


def test_parquet_is_shown_as_it_is_stored(table, tmp_path):
    first, second = run_json("cat", table)
    assert first["features"]["score"] == {"float64": [0.1]}
    assert first["features"]["holed"] == {"int64": [1, None]}
    assert first["features"]["year"] == {"int64": [7]}
    assert first["feature_lists"] == {"nested": [{"float64": [0.1]}, {}]}
    assert second["features"]["label"] == {}
    assert "1, null" in run("cat", table).stdout
    assert "--raw" in run("cat", table, "--raw", code=2).stderr
    assert "2 images of 'image'" in run("preview", table, "-o", tmp_path / "sheet.png").stdout
    assert "label has 2 names: cat, dog" in run("inspect", table).stdout


def test_preview_of_a_table_without_images(tmp_path):
    pq.write_table(pa.table({"hash": pa.array([2**63], pa.uint64())}), tmp_path / "table")
    assert "--image" in run("preview", tmp_path, "-o", tmp_path / "sheet.png", code=1).stderr


def test_convert_keeps_parquet_values_or_refuses(table, tmp_path):
    convert = "convert", table, "-o", tmp_path / "converted"
    assert "'holed' has a null in a list" in run(*convert, code=1).stderr
    assert "no column 'scor'" in run(*convert, "-k", "scor", code=1).stderr
    keys = ["image", "score", "big", "nested", "a", "year"]
    (written,) = run_json(*convert, *(f"-k{key}" for key in keys))
    assert not written["label_names"]
    expected = batches(sl.Dataset.from_parquet(table, keys), 2)
    assert plain(batches(dataset_of(written["snippet"]), 2)) == plain(expected)
