"""The specs that a dataset gets when it names none."""

import os

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from shardline_loader.shards.manifest import Manifest
from shardline_workers.inference import sampling
from support import batches, ids, write_file, write_numbered
from support.cluster import PATIENT, Cluster
from support.commands import run
from support.example_wire import example, field, ints
from support.inference import features_of, no_image_extra, picture, run_snippet  # noqa: F401
from support.tensor_wire import sequence, strings, tensor


@pytest.fixture
def shard(tmp_path):
    return lambda records, **arguments: write_file(tmp_path / "data", records, **arguments)


def floats(values):
    return tensor(np.float32(values))


def test_plain_lists(shard):
    path = shard({"n": n, "xy": [0.5, n], "it's\n": b"a", "some": [1] * n} for n in range(1, 4))
    assert features_of(path) == {
        "it's\n": sl.Fixed("bytes"),
        "n": sl.Fixed("int64"),
        "some": sl.VarLen("int64"),
        "xy": sl.Fixed("float32", (2,)),
    }


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    "missing",
    [example(b=ints(1)), example(a=b"", b=ints(1)), example(a=ints(), b=ints(1)), b""],
    ids=["absent key", "unset kind", "empty list", "empty record"],
)
def test_one_late_record_without_the_value(shard, missing, compression):
    path = shard([example(a=ints(7), b=ints(1))] * 5000 + [missing], compression=compression)
    assert features_of(path)["a"] == sl.VarLen("int64")
    assert batches(path, 6000)[0]["a"].lengths.tolist() == [1] * 5000 + [0]


def test_a_key_in_one_late_record_of_many_shards(tmp_path):
    write_numbered(tmp_path, [100] * 40, more=lambda n: {"rare": 0.5} if n == 3777 else {})
    assert features_of(tmp_path) == {"id": sl.Fixed("int64"), "rare": sl.VarLen("float32")}


def test_a_key_that_never_has_a_list(shard):
    path = shard([example(a=ints(1), empty=ints(), unset=b"")])
    assert features_of(path) == {"a": sl.Fixed("int64"), "empty": sl.VarLen("int64")}
    assert "'unset' is left out" in str(sl.inspect(path))


def test_mixed_kinds_raise_with_the_rest_to_paste(shard):
    path = shard({"id": n, "x": 0.5 if n == 900 else 1} for n in range(1000))
    with pytest.raises(sl.SchemaError, match="'x' holds float32 in some records and int64") as info:
        batches(path, 10)
    assert "features={'id': sl.Fixed('int64')}" in str(info.value)
    assert sl.inspect(path).features == {"id": sl.Fixed("int64")}


@pytest.mark.parametrize(
    ("values", "spec"),
    [
        ([picture(), picture(form="JPEG")], sl.Image(3, (4, 6))),
        ([picture(), picture(5, 5)], sl.Image(3)),
        ([picture(mode="L"), picture(mode="L", form="JPEG")], sl.Image(1, (4, 6))),
        ([picture(mode="L"), picture(mode="CMYK", form="JPEG")], sl.Image(3, (4, 6))),
        ([picture(mode="RGBA")], sl.Image(4, (4, 6))),
        ([picture(mode="P", form="GIF"), picture(form="BMP")], sl.Image(3, (4, 6))),
        ([picture(mode="I;16")], sl.Image(1, (4, 6), dtype="uint16")),
        ([picture(), b""], sl.Fixed("bytes")),
        ([b"\xff\xd8\xff raw pixels"], sl.Fixed("bytes")),
        ([b"BMW"], sl.Fixed("bytes")),
        ([floats([[1, 2]]), floats([[3, 4]])], sl.Tensor("float32", (1, 2))),
        ([floats([[1, 2]]), floats([[3, 4], [5, 6]])], sl.Tensor("float32", (None, 2))),
        ([floats(1)], sl.Tensor("float32", ())),
        ([floats(1), floats([1])], sl.Fixed("bytes")),
        ([floats(1), picture()], sl.Fixed("bytes")),
    ],
    ids=lambda value: None if isinstance(value, list) else repr(value),
)
def test_bytes_by_content(shard, values, spec):
    path = shard({"x": value} for value in values)
    assert features_of(path) == {"x": spec}
    assert len(batches(path, 8)[0]["x"]) == len(values)


def test_images_that_some_records_lack_stay_bytes_with_a_hint(shard):
    path = shard([{"id": 0, "x": picture()}, {"id": 1}])
    assert features_of(path)["x"] == sl.VarLen("bytes")
    assert "sl.Steps(sl.Image())" in sl.inspect(path).notes[0]
    assert batches(sl.Dataset(path, {"x": sl.Steps(sl.Image())}), 2)[0]["x"].lengths.sum() == 1


def test_images_among_other_values_stay_bytes_with_a_hint(shard):
    path = shard({"x": value} for value in (picture(), b"", picture()))
    assert features_of(path) == {"x": sl.Fixed("bytes")}
    assert "sl.Image() with skip_errors=" in sl.inspect(path).notes[0]


def test_an_image_gets_no_shape_from_a_sample(shard, monkeypatch):
    monkeypatch.setattr(sampling, "_RECORDS", 4)
    path = shard([{"x": picture()}] * 9 + [{"x": picture(9, 9)}])
    assert features_of(path) == {"x": sl.Image()}
    assert "sl.Image(shape=(4, 6))" in sl.inspect(path).notes[0]
    assert batches(path, 10)[0]["x"][9].shape == (9, 9, 3)


@pytest.mark.usefixtures("no_image_extra")
def test_images_without_the_extra_raise_with_both_remedies(shard):
    path = shard([{"id": 1, "x": picture()}])
    for read in (features_of, lambda path: batches(path, 1), lambda path: sl.Dataset(path).head()):
        with pytest.raises(sl.Error, match=r"'x' holds images.*pip install \"\.\[image\]") as info:
            read(path)
    features = eval(str(info.value).partition("features=")[2][:-1])
    assert batches(sl.Dataset(path, features), 1)[0]["x"].tolist() == [picture()]


@pytest.mark.usefixtures("no_image_extra")
def test_inspect_needs_no_extra(shard):
    summary = sl.inspect(shard([{"x": picture()}]))
    assert "'x' holds images, but is shown as bytes, since this needs" in summary.notes[0]
    assert run_snippet(summary)["x"].tolist() == [picture()]


@pytest.mark.usefixtures("no_image_extra")
def test_images_that_stay_bytes_anyway_need_no_extra(shard):
    assert features_of(shard([{"x": [picture()] * 2}])) == {"x": sl.Fixed("bytes", 2)}


@pytest.mark.usefixtures("no_image_extra")
def test_nor_does_the_demo(shard):
    assert "Streamed 1 records" in run("demo", "--workers", 0, shard([{"x": picture()}])).stdout


def test_a_service_without_the_extra_raises_in_the_trainer(shard, tmp_path):
    (tmp_path / "simplejpeg.py").write_text("raise ImportError('not installed')")
    path, hidden = shard([{"x": picture()}]), f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"
    with Cluster(tmp_path, tmp_path) as cluster:
        cluster.start_host(environment={"PYTHONPATH": hidden})
        service = {"address": cluster.address, "auth_key": cluster.key, "workers": 1}
        with pytest.raises(sl.Error, match=r"'x' holds images, and this needs .*'image' extra"):
            batches(path, 1, options=sl.Options(**PATIENT), **service)


def test_sequence_examples(shard):
    path = shard(
        example(id=ints(n), both=ints(5))
        + sequence(
            xy=[ints(n, 1)] * n,
            words=[strings(*[b"w"] * step) for step in range(n)],
            frames=[strings(picture())] * n,
            both=[ints(6)],
        )
        for n in range(4)
    )
    assert features_of(path) == {
        "id": sl.Fixed("int64"),
        "both": sl.Fixed("int64"),
        "both/steps": sl.Steps(sl.Fixed("int64"), key="both"),
        "frames": sl.Steps(sl.Image(3, (4, 6))),
        "words": sl.Steps(sl.VarLen("bytes")),
        "xy": sl.Steps(sl.Fixed("int64", (2,))),
    }
    (batch,) = batches(path, 4)
    assert batch["xy"][2].tolist() == [[2, 1], [2, 1]]
    assert batch["frames"][3].shape == (3, 4, 6, 3)
    assert sl.inspect(path).holds == "SequenceExample"


@pytest.mark.parametrize(
    "payload",
    [
        b"hello world",
        b"",
        b"\x09" + bytes(8) + field(3, b"brain.Event:2"),
        field(1, example(a=ints(1))) * 2 + field(2, example(b=ints(1))),
        example(a=ints(1)) + field(3, b"more"),
        example(a=ints(1)) + field(1, field(2, b"more")),
    ],
    ids=["text", "empty", "event", "list of Examples", "outer field", "inner field"],
)
def test_other_records_are_not_taken_for_examples(shard, payload):
    path = shard([payload] * 3)
    with pytest.raises(sl.SchemaError, match="from_records"):
        batches(path, 2)
    summary = sl.inspect(path)
    assert (summary.holds, summary.features) == ("other", {})


def test_bad_records_do_not_change_the_specs(shard):
    path = shard([{"id": 0}, b"hello world", {"id": 2}, {"id": 3}])
    data = bytearray(path.read_bytes())
    data[13] ^= 1
    path.write_bytes(data)
    assert features_of(path) == {"id": sl.Fixed("int64")}
    assert ids(batches(path, 4, skip_errors=2)) == [2, 3]


def test_damage_that_leaves_no_record_raises(shard):
    path = shard([{"id": 0}])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(sl.CorruptRecord):
        features_of(path)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_contradiction_past_the_sample_gives_the_spec(shard, monkeypatch, workers):
    if not workers:  # a worker can't be patched, and takes a sample of the real size
        monkeypatch.setattr(sampling, "_RECORDS", 4)
    path = shard([example(a=ints(1))] * (sampling._RECORDS + 1) + [example(a=ints(1, 2))])
    with pytest.raises(sl.SchemaError, match=r"sl\.VarLen\('int64'\).*inferred from a sample"):
        batches(path, 2**16, workers=workers)


def test_given_specs_are_not_called_inferred(shard):
    with pytest.raises(sl.SchemaError) as info:
        batches(sl.Dataset(shard([{"a": [1, 2]}]), {"a": sl.Fixed("int64")}), 1)
    assert "inferred" not in str(info.value)


def test_a_large_dataset_is_sampled_from_its_first_shard_to_its_last(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_SMALL_BYTES", 0)
    write_numbered(tmp_path, [1] * 31, more=lambda n: {f"k{n:02}": 1})
    assert set(features_of(tmp_path)) == {"id", *(f"k{n:02}" for n in range(0, 31, 2))}
    assert sl.inspect(tmp_path).inferred_from == "a sample of 16 records"


def test_the_sample_does_not_depend_on_the_order_of_the_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_SMALL_BYTES", 0)
    listed = sl.Dataset(write_numbered(tmp_path, [1] * 31))._pipeline.source.manifest()
    turned = Manifest(listed.shards[1:] + listed.shards[:1], listed.streamed)
    assert sampling.sample(turned) == sampling.sample(listed)


def test_ever_new_keys_end_the_sample(shard):
    path = shard([example(**{f"k{key}": ints(1)}) for key in range(600)] * 20)
    summary = sl.inspect(path)
    assert summary.inferred_from.startswith("a sample of")
    assert set(summary.features.values()) == {sl.VarLen("int64")}


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
@pytest.mark.parametrize("how", ["whole", "cropped", "steps"])
def test_colour_after_a_grey_sample_raises(tmp_path, form, how):
    def dataset(odd, features=None):
        for n in range(300):
            image = odd if n in (1, 2, 3) else picture(mode="L", form=form, value=9)
            record = sequence(x=[strings(image)]) if how == "steps" else {"x": image}
            write_file(tmp_path / f"data-{n:05}-of-00300", [record])
        transform = [ops.CenterCrop("x", size=2)] if how == "cropped" else []
        return sl.Dataset(tmp_path, features, transform=transform)

    coloured = dataset(picture(form=form, value=(255, 0, 0)))
    grey = sl.Steps(sl.Image(1)) if how == "steps" else sl.Image(1)
    assert coloured.features == {"x": grey}
    with pytest.raises(sl.SchemaError, match=r"has colour.* Write sl.Image\(\).* were inferred"):
        batches(coloured, 300)
    assert len(batches(sl.Dataset(tmp_path, coloured.features), 300)[0]["x"]) == 300
    assert len(batches(dataset(picture(form=form, value=(9, 9, 9))), 300)[0]["x"]) == 300
