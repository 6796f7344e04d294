"""TFDS's less plain features, stored by hand. tests/frameworks compares them with TFDS itself."""

import io
import zlib

import numpy as np
import pytest
import soundfile

import shardline as sl
from shardline import ops
from support import ID, batches, ids, plain, write_file
from support.inference import features_of, picture
from support.tfds import node, prepare


def tensor(dtype, *shape, **more):
    return node("new", "Tensor", shape=shape, dtype=dtype, **more)


def several(feature, kind="Sequence", length=None):
    return node("new", kind, feature=feature, length=length)


def folder_of(path, feature, *records):
    stated = node("new", "FeaturesDict", features={"id": tensor("int64"), "x": feature})
    return prepare(path, {"train": [[{"id": n} | r for n, r in enumerate(records)]]}, stated)


def as_lists(value):
    if isinstance(value, list | sl.Ragged) or np.ndim(value):
        return list(map(as_lists, value))
    return value.item() if isinstance(value, np.generic) else value


def nested(values, *lengths, key="x"):
    stored = {f"{key}/ragged_row_lengths_{n}": each for n, each in enumerate(lengths)}
    return stored | {f"{key}/ragged_flat_values": values}


def flac(samples):
    soundfile.write(file := io.BytesIO(), np.int16(samples), 8000, format="FLAC")
    return file.getvalue()


INTEGER, TEXT = tensor("int32"), node("new", "Text")
GRID = tensor("uint8", None, None, encoding="zlib")
CASES = {
    "video": (
        node("new", "Video", shape=[None, 1, 1, 1], dtype="uint8"),
        {"x": [picture(1, 1, "L", value=n) for n in (7, 8)]},
        [[[[7]]], [[[8]]]],
    ),
    "stereo": (
        node("new", "Audio", shape=[None, 2], dtype="int16", encoding="BYTES"),
        {"x": np.int16([1, 2, 3, -4]).tobytes()},
        [[1, 2], [3, -4]],
    ),
    "sound file": (
        node("new", "Audio", shape=[None], dtype="int64", lazyDecode=True),
        {"x": flac([5, -300])},
        [5, -300],
    ),
    "second size unknown": (tensor("int8", 2, None), {"x": [1, 2, 3, 4]}, [[1, 2], [3, 4]]),
    "bfloat16": (tensor("bfloat16", 1, encoding="bytes"), {"x": b"\xc0\x3f"}, [1.5]),
    "two sizes unknown": (GRID, {"x/shape": [2, 1], "x/value": zlib.compress(b"\1\2")}, [[1], [2]]),
    "steps of those": (
        several(GRID, "Dataset"),
        {"x/shape": [2, 1, 1, 1], "x/value": list(map(zlib.compress, [b"\1\2", b"\3"]))},
        [[[1], [2]], [[3]]],
    ),
    "nested steps of those": (
        several(several(GRID), "Dataset"),
        nested([1, 2], [0, 1], key="x/shape")
        | nested(zlib.compress(b"\1\2"), [0, 1], key="x/value"),
        [[], [[[1, 2]]]],
    ),
    "nested": (several(several(INTEGER)), nested([1, 2, 3], [1, 0, 2]), [[1], [], [2, 3]]),
    "nested thrice": (
        several(several(several(INTEGER))),
        nested([1, 2, 3], [2, 1], [1, 0, 2]),
        [[[1], []], [[2, 3]]],
    ),
    "nested raw": (
        several(several(tensor("uint8", 2, encoding="bytes"))),
        nested([b"\1\2"], [1, 0]),
        [[[1, 2]], []],
    ),
    "nested images": (
        several(several(node("new", "Image", shape=[None, 1, 1], dtype="uint8"))),
        nested([picture(n, 1, "L", value=n) for n in (1, 2)], [2]),
        [[[[[1]]], [[[2]], [[2]]]]],
    ),
    "nested of one length": (
        several(several(INTEGER, length=2), "Dataset"),
        nested([1, 2, 3, 4], [2, 2]),
        [[1, 2], [3, 4]],
    ),
    "nested text": (several(several(TEXT)), nested([b"\xff", "é"], [2]), [["\udcff", "é"]]),
    "optional": (tensor("int8", 2, optional=True), {}, [-128, -128]),
    "optional text": (TEXT, {}, ""),
}


@pytest.mark.parametrize("name", CASES)
def test_the_values(tmp_path, name, caplog):
    feature, record, expected = CASES[name]
    folder = folder_of(tmp_path, feature, record, record)
    assert list(features_of(folder)) == ["id", "x"]
    for transform in ((), lambda row: row):
        (batch,) = batches(sl.Dataset(folder, transform=transform), 2, shuffle=True)
        assert as_lists(batch["x"]) == [expected] * 2
    assert not [message for message in caplog.messages if "records have" in message]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("second size unknown", {"x": [1, 2, 3]}, r"3 values, which don't fit the shape \(2, None"),
        ("two sizes unknown", {"x/shape": [2, 2]}, r"2 values, which don't fit the shape \(2, 2"),
        ("two sizes unknown", {"x/shape": [2, -1]}, r"stored shape \(2, -1"),
        ("two sizes unknown", {"x/shape": [2**62, 2**62]}, "don't fit"),
        ("two sizes unknown", {"x/shape": None}, "needs 2 sizes in 'x/shape'"),
        ("steps of those", {"x/shape": [2, 1]}, "needs 4 sizes"),
        ("nested", nested([1, 2, 3], [1, 1]), "don't add up"),
        ("nested", nested([1, 2, 3], [4, -1]), "don't add up"),
        ("nested", nested([1, 2, 3], [2**63 - 1, 2**63 - 1, 5]), "don't add up"),
        ("nested", nested([1, 2, 3], None), "don't add up"),
        ("nested", nested([1, 2, 3], [1.0, 2.0]), "don't add up"),
        ("nested thrice", nested([1, 2, 3], [2, 2], [1, 0, 2]), "'x/ragged_row_lengths_0'"),
    ],
)
def test_a_record_that_does_not_add_up_is_bad(tmp_path, name, changes, message):
    feature, record, expected = CASES[name]
    folder = folder_of(tmp_path, feature, record, record | changes, record)
    with pytest.raises(sl.SchemaError, match=f"record 1 .*{message}"):
        batches(folder, 3)
    (batch,) = batches(folder, 3, skip_errors=1)
    assert (ids([batch]), as_lists(batch["x"])) == ([0, 2], [expected] * 2)


@pytest.mark.parametrize(
    ("name", "message"), [("nested thrice", "lists of arrays"), ("nested text", "not UTF-8")]
)
def test_what_cannot_be_saved_is_named(tmp_path, name, message):
    folder = folder_of(tmp_path / "toy", *CASES[name][:2])
    with pytest.raises(sl.SchemaError, match=f"'x' can't be saved: .*{message}"):
        sl.save(sl.Dataset(folder), tmp_path / "saved/train", workers=0)


def test_a_compressed_tensor_stops_at_the_limit(tmp_path):
    record = {"x/shape": [1000, 2000], "x/value": zlib.compress(bytes(2 * 10**6))}
    with pytest.raises(sl.SchemaError, match="more than 1,000,000 bytes"):
        batches(folder_of(tmp_path, GRID, record), 1, options=sl.Options(max_record_bytes=10**6))


def test_video_is_steps_of_images(tmp_path):
    video = node("old", "Video", shape=[None, 4, 6, 3], encoding_format="png")
    prepare(tmp_path, {"train": [[{}]]}, node("old", "FeaturesDict", features={"x": video}))
    assert features_of(tmp_path) == {"x": sl.Steps(sl.Image(3, (4, 6)))}


def test_translations_into_varying_languages(tmp_path):
    feature = node("new", "TranslationVariableLanguages", languages=["de", "en"])
    record = {"x/language": ["de", "de"], "x/translation": ["ä", "b"]}
    (row,) = sl.Dataset(folder_of(tmp_path, feature, record)).head()
    assert {name: as_lists(row[name]) for name in record} == record


def test_images_keep_their_own_channels(tmp_path):
    files = [picture(mode=mode, value=9) for mode in ("L", "LA", "RGB", "RGBA", "P")]
    files += [picture(mode=mode, form="JPEG") for mode in ("L", "RGB", "CMYK")]
    image = node("new", "Image", shape=[None, None, None], dtype="uint8")
    folder = folder_of(tmp_path, image, *({"x": file} for file in files))
    assert [each.shape[2] for each in batches(folder, 8)[0]["x"]] == [1, 2, 3, 4, 3, 1, 3, 3]
    (batch,) = batches(sl.Dataset(folder, transform=ops.Resize("x", size=(2, 3)))[1:2], 1)
    assert batch["x"].shape == (1, 2, 3, 2)
    with pytest.raises(sl.TransformError, match="Match them"):
        batches(sl.Dataset(folder, transform=ops.Resize("x", size=(2, 3))), 8)


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_grey_and_alpha_from_other_images(tmp_path, form):
    path = write_file(tmp_path / "data", [{"x": picture(mode="L", form=form, value=128)}])
    (row,) = sl.Dataset(path, {"x": sl.Image(2)}, transform=ops.Resize("x", size=(1, 1))).head()
    assert row["x"].tolist() == [[[128, 255]]]


@pytest.mark.parametrize("workers", [0, 1])
def test_text_that_is_not_utf8_loses_nothing(tmp_path, workers):
    stored = ["é".encode()] * 3 + [b"caf\xe9"]
    folder = folder_of(tmp_path / "toy", TEXT, *({"x": text} for text in stored))
    dataset = sl.Dataset(folder, transform=lambda row: row | {"y": row["x"] + "!"})
    (batch,) = batches(dataset, 4, workers=workers)
    assert batch["y"].tolist() == ["é!"] * 3 + ["caf\udce9!"]
    sl.save(dataset, tmp_path / "saved/train", workers=workers)
    assert plain(batches(tmp_path / "saved/train", 4)) == plain([batch])
    saved = sl.Dataset(tmp_path / "saved/train", {"x": sl.Fixed("bytes")})
    assert [row["x"] for row in saved.head()] == stored
    with pytest.raises(sl.SchemaError, match="errors='surrogateescape'"):
        batches(sl.Dataset(folder, ID | {"x": sl.Fixed("str")}), 4)


def test_the_tfrecord_copy_of_another_format(tmp_path):
    formats = {"fileFormat": "array_record", "alternativeFileFormats": ["parquet", "tfrecord"]}
    prepare(tmp_path, {"train": [[{"id": 4}]]}, **formats)
    (tmp_path / "toy-train.array_record-00000-of-00001").write_bytes(b"other")
    assert ids(batches(tmp_path, 1)) == [4]
    assert sl.inspect(tmp_path).notes == []
