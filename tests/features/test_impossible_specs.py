"""A spec that can't parse anything is refused at once, whether a user or a file describes it."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardline as sl
from shardline_workers.inference import spec_json
from support import write_file
from support.tfds import node, prepare


@pytest.mark.parametrize("spec", [sl.Fixed, sl.VarLen, sl.Raw, sl.Tensor])
@pytest.mark.parametrize("shape", [(10**30,), (2**40, 2**40)])
def test_a_shape_that_no_array_can_have(spec, shape):
    with pytest.raises(ValueError, match="no array can have the shape"):
        spec("float32", shape)


def test_a_shape_that_no_record_can_hold(tmp_path):
    write_file(path := tmp_path / "data", [{"x": 1}])
    with pytest.raises(sl.SchemaError, match="4,294,967,296 values, which no record can hold"):
        sl.Dataset(path, {"x": sl.Fixed("int64", (2**31, 2))}).head()


@pytest.mark.parametrize("damage", [{"padding": "str"}, {"shape": [2]}])
def test_a_saved_padded_column_whose_fields_disagree(damage):
    padding = {"type": "VarLen", "dtype": "float64", "pad": 0}
    saved = {"type": "PaddedRaw", "dtype": "float64", "shape": [None], "padding": padding}
    assert spec_json.decode(saved).padding.pad == 0
    with pytest.raises(ValueError, match="a PaddedRaw has"):
        spec_json.decode(saved | damage)


def test_a_tfds_language_that_is_no_text(tmp_path):
    features = {"x": node("new", "Translation", languages=[None, "en"])}
    prepare(tmp_path, {"train": [[{"x/en": "a"}]]}, node("new", "FeaturesDict", features=features))
    with pytest.raises(sl.SchemaError, match=r"features\.json is in no known form"):
        sl.Dataset(tmp_path).head()


@pytest.mark.parametrize("shape", [[1, -1], [1, 10**30]])
def test_a_parquet_column_is_read_without_an_impossible_declared_shape(tmp_path, shape):
    declared = {"info": {"features": {"x": {"_type": "Array2D", "shape": shape}}}}
    table = pa.table({"x": [[[1, 2]]]}, metadata={"huggingface": json.dumps(declared)})
    pq.write_table(table, path := tmp_path / "data.parquet")
    (row,) = sl.Dataset.from_parquet(path)
    assert [item.tolist() for item in row["x"]] == [[1, 2]]
