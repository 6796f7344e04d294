"""Writes each kind of feature with TensorFlow Datasets, and stores what TFDS reads back.

Each kind is a dataset of three records in FOLDER/KIND, with the feature "x".
"""

import io
import json
import sys
import wave
from pathlib import Path

import numpy as np
import PIL.Image
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True
F, rng = tfds.features, np.random.default_rng(0)


def numbers(dtype, *shape):
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return rng.normal(size=shape).astype(dtype) if dtype != "bool" else rng.random(shape) < 0.5


def pixels(*shape):
    return numbers("uint8", *shape)


def png(channels, **options):
    image = PIL.Image.fromarray(pixels(4, 5, channels).squeeze())
    (image.quantize(4) if options else image).save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def wav(samples, channels, width=2):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((channels, width, 8000, 0, "NONE", ""))
        sound.writeframes(rng.bytes(samples * channels * width))
    return io.BytesIO(file.getvalue())


def tensor(dtype, *shape, **options):
    return F.Tensor(shape=shape, dtype=np.dtype(dtype).type, **options)


def array(dtype, *shape, **options):
    """A tensor whose unknown sizes are 0, 1 and 2 in the three records."""
    return tensor(dtype, *shape, **options), lambda n: numbers(
        dtype, *(n if size is None else size for size in shape)
    )


def optional(dtype, *shape):
    return tensor(dtype, *shape, optional=True), lambda n: numbers(dtype, *shape) if n else None


def image(dtype, *shape):
    return F.Image(shape=shape, dtype=np.dtype(dtype).type), lambda n: numbers(
        dtype, *(3 + n if size is None else size for size in shape)
    )


def sound(channels, width=2, **options):
    return F.Audio(file_format="wav", **options), lambda n: wav(5 + n, channels, width)


def several(kind, level=F.Sequence, length=None, least=0):
    feature, value = kind
    return level(feature, length=length), lambda n: [
        value((n + step) % 3) for step in range(length or n + least)
    ]


def steps(**kinds):
    features = {name: feature for name, (feature, _) in kinds.items()}
    one = F.FeaturesDict(features), lambda n: {name: kind[1](n) for name, kind in kinds.items()}
    return several(one, F.Dataset, least=1)


TEXT = F.Text(), lambda n: [b"caf\xe9", "é", ""][n]
VIDEO = F.Video((None, 4, 5, 3)), lambda n: pixels(n + 1, 4, 5, 3)
INTEGER, GRID = array("int32"), array("int16", None, None, encoding="zlib")
DTYPES = ["bool", "int8", "uint8", "uint32", "int64", "uint64", "float16", "float32", "float64"]

KINDS = {
    **{f"tensor_{dtype}": array(dtype, 2, 3) for dtype in DTYPES},
    **{f"bytes_{dtype}": array(dtype, 2, None, encoding="bytes") for dtype in DTYPES},
    **{f"optional_{dtype}": optional(dtype, 2) for dtype in DTYPES},
    **{
        f"{encoding}_{name}": array("float32", *shape, encoding=encoding)
        for encoding in ("none", "bytes", "zlib")
        for name, shape in {
            "scalar": (),
            "first_unknown": (None, 3),
            "middle_unknown": (2, None, 3),
            "empty": (0,),
            "two_unknown": (None, 2, None),
        }.items()
        if (encoding, name) != ("none", "two_unknown")
    },
    "complex": array("complex64", 2, encoding="bytes"),
    "strings": (tensor("str", 2, None), lambda n: [["a"] * n, ["é"] * n]),
    "optional_scalar": (F.Scalar(np.int32, optional=True), lambda n: n or None),
    "text": TEXT,
    "optional_text": (F.Text(optional=True), lambda n: "a" * n or None),
    "label": (F.ClassLabel(names=["a", "b"]), lambda n: n - 1),
    "box": (F.BBoxFeature(), lambda n: F.BBox(0.0, 0.25, 0.5, 1.0)),
    "translation": (F.Translation(["de", "en"]), lambda n: {"de": "ä" * n, "en": "b"}),
    "translations": (
        F.TranslationVariableLanguages(["de", "en"]),
        lambda n: {"de": ["ä"] * n, "en": "b"},
    ),
    **{
        f"image_{dtype}_{channels}": image(dtype, None, 5, channels)
        for dtype in ("uint8", "uint16")
        for channels in (1, 2, 3, 4)
    },
    "image_float": image("float32", 4, 5, 1),
    "image_any_channels": (F.Image(shape=(None, None, None)), lambda n: png([1, 2, 4][n])),
    "image_any_palette": (
        F.Image(shape=(4, 5, None)),
        lambda n: [png(3), png(3, optimize=True), png(3, transparency=0)][n],
    ),
    "image_any_uint16": (
        F.Image(shape=(None, None, None), dtype=np.uint16),
        lambda n: tf.io.encode_png(numbers("uint16", 4, 5, n + 1)).numpy(),
    ),
    "labeled_image": (F.LabeledImage(labels=256, shape=(4, 5, 1)), lambda n: pixels(4, 5, 1)),
    "video": VIDEO,
    "video_any_size": (F.Video((2, None, None, 1)), lambda n: pixels(2, 3 + n, 5, 1)),
    "video_uint16": (
        F.Video((None, 4, 5, 3), dtype=np.uint16),
        lambda n: numbers("uint16", n + 1, 4, 5, 3),
    ),
    "audio": sound(1),
    "audio_stereo": sound(2, shape=(None, 2), dtype=np.int16),
    "audio_floats": (F.Audio(dtype=np.float32), lambda n: numbers("float32", n)),
    "audio_bytes": sound(1, dtype=np.int16, encoding="bytes"),
    "audio_zlib": sound(2, shape=(None, 2), dtype=np.int32, encoding="zlib"),
    "audio_file": sound(1, lazy_decode=True, sample_rate=8000),
    "audio_file_8_bits": sound(1, 1, lazy_decode=True),
    "audio_file_32_bits": sound(1, 4, lazy_decode=True),
    "audio_file_floats": sound(1, lazy_decode=True, dtype=np.float32),
    "audio_file_stereo": sound(2, lazy_decode=True, shape=(None, 2), dtype=np.int16),
    "audio_file_to_mono": sound(2, lazy_decode=True),
    "audio_file_to_stereo": sound(1, lazy_decode=True, shape=(None, 2)),
    "sequence": several(INTEGER),
    "sequence_fixed": several(array("float32", 2), length=3),
    "sequence_of_text": several(TEXT),
    "sequence_of_images": several(image("uint8", 4, 5, 3)),
    "sequence_of_zlib": several(array("int32", 2, encoding="zlib")),
    "sequence_of_lists": several((tensor("int32", None), lambda n: [n, 7, 8]), length=2),
    "sequence_of_videos": several(VIDEO, least=1),
    "nested": several(several(array("float32", 2))),
    "nested_text": several(several(TEXT)),
    "nested_thrice": several(several(several(INTEGER, least=1), least=1)),
    "nested_fixed_outside": several(several(INTEGER), length=2),
    "nested_fixed_inside": several(several(INTEGER, length=2), least=1),
    "nested_fixed": several(several(INTEGER, length=2), length=3),
    "steps": steps(a=array("float32", 2), t=TEXT, i=image("uint8", None, None, 3)),
    "steps_of_unknown_sizes": steps(a=GRID, b=array("int8", 2, None, encoding="bytes")),
    "steps_of_sequences": steps(a=several(INTEGER), i=several(image("uint8", 4, 5, 3))),
    "steps_of_audio_files": steps(a=sound(1, lazy_decode=True)),
    "steps_of_steps": steps(inner=steps(a=INTEGER, z=GRID)),
}
# TFDS writes these but fails to read them, so the written values stand in for its reading.
WRITE_ONLY = {"bytes_uint32", "none_empty", "image_uint8_2", "image_uint16_2"}
WRITE_ONLY |= {"nested_fixed", "nested_fixed_inside", "nested_fixed_outside"}


def columns(value, path=""):
    """A record by column name. Ragged levels and datasets become lists, and arrays dicts."""
    if isinstance(value, dict):
        parts = (columns(inner, f"{path}/{name}".lstrip("/")) for name, inner in value.items())
        return {name: column for part in parts for name, column in part.items()}
    if isinstance(value, tf.data.Dataset | tf.RaggedTensor | list):
        items = [columns(item, path) for item in value]
        return {name: [item[name] for item in items] for name in (items or [[path]])[0]}
    found = np.array(value, object if isinstance(value, bytes) else None)
    data = [text.hex() for text in found.flat] if found.dtype == object else found.tobytes().hex()
    return {path: {"dtype": found.dtype.name, "shape": found.shape, "data": data}}


def write(folder, features, records):
    identity = tfds.core.DatasetIdentity("toy", tfds.core.Version("1.0.0"), str(folder), "toy")
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=len(records))
    writer.initialize_splits(["train"])
    writer.add_examples({"train": records})
    writer.close_all()


def read(folder, features):
    """With the writer's own features, since features.json omits that a text is optional."""
    records = tf.data.TFRecordDataset(list(map(str, folder.glob("*.tfrecord*"))))
    return list(map(features.deserialize_example, records))


if __name__ == "__main__":
    root, found = Path(sys.argv[1]), {}
    for name, (feature, value) in KINDS.items():
        (root / name).mkdir()
        features, records = F.FeaturesDict({"x": feature}), [{"x": value(n)} for n in range(3)]
        write(root / name, features, records)
        records = records if name in WRITE_ONLY else read(root / name, features)
        found[name] = list(map(columns, records))
    (root / "read.json").write_text(json.dumps(found))
