"""TensorFlow reads what Writer writes, and shares a process with Shardline.

It runs in the Python that TENSORFLOW_PYTHON names.
"""

import json

import numpy as np
import pytest
from launching import needs_tensorflow, run_tensorflow

import shardline as sl

READ = """
import json, sys
import tensorflow as tf

features = {
    "id": tf.io.FixedLenFeature((), tf.int64),
    "grid": tf.io.FixedLenFeature((2, 2), tf.float32),
    "blob": tf.io.FixedLenFeature((), tf.string),
    "tokens": tf.io.RaggedFeature(tf.int64),
    "words": tf.io.RaggedFeature(tf.string),
    "maybe": tf.io.FixedLenFeature((), tf.int64, default_value=-1),
}
found = {}
for compression, paths in json.loads(sys.argv[1]).items():
    rows = found[compression] = []
    for payload in tf.data.TFRecordDataset(paths, compression_type=compression):
        row = tf.io.parse_single_example(payload, features)
        rows.append({key: value.numpy() for key, value in row.items()})
json.dump(found, sys.stdout, default=lambda v: v.hex() if isinstance(v, bytes) else v.tolist())
"""

# Both define Example and TensorProto, and protobuf refuses a second definition in one pool.
TOGETHER = """
import sys
import shardline as sl

with sl.Writer(sys.argv[1] + "/ours") as writer:
    writer.write({"id": 7})

import tensorflow as tf

print(tf.train.Example.FromString(*sl.read(writer.paths)).features.feature["id"].int64_list.value)
example = tf.train.Example()
example.features.feature["x"].bytes_list.value.append(tf.io.serialize_tensor([1, 2]).numpy())
with tf.io.TFRecordWriter(path := sys.argv[1] + "/theirs") as writer:
    writer.write(example.SerializeToString())
dataset = sl.Dataset(path, transform=lambda row: {"x": tf.add(row["x"], 1).numpy()})
for workers in (0, 1):
    with sl.Loader(dataset, 1, workers=workers) as loader:
        print([batch["x"].tolist() for batch in loader])
"""


def record(number):
    return {
        "id": (number - 20) * 2**58,
        "grid": np.arange(4).reshape(2, 2) / 4 + number,
        "blob": np.random.default_rng(number).bytes(number * 500),
        "tokens": list(range(-1, number * 7 - 1)),
        "words": ["naïve"] * (number % 3),
        "maybe": True if number % 2 else None,
    }


def as_read(row):
    return row | {
        "grid": row["grid"].tolist(),
        "blob": row["blob"].hex(),
        "words": [word.encode().hex() for word in row["words"]],
        "maybe": 1 if row["maybe"] else -1,
    }


@needs_tensorflow
def test_tensorflow_reads_what_writer_writes(tmp_path):
    records, paths = list(map(record, range(40))), {}
    for compression in ("", "GZIP", "ZLIB"):
        with sl.Writer(tmp_path / f"train{compression}", 2, compression or None) as writer:
            for row in records:
                writer.write(row)
        with sl.Writer(tmp_path / f"empty{compression}", 1, compression or None) as empty:
            paths[compression] = empty.paths + writer.paths
    found = json.loads(run_tensorflow("-c", READ, json.dumps(paths)))
    expected = list(map(as_read, records[::2] + records[1::2]))
    assert found == dict.fromkeys(paths, expected)


READ_STEPS = """
import json, sys
import tensorflow as tf

context, steps = tf.io.parse_single_sequence_example(
    next(iter(tf.data.TFRecordDataset(sys.argv[1]))),
    {"id": tf.io.FixedLenFeature((), tf.int64)},
    {
        "action": tf.io.FixedLenSequenceFeature((2,), tf.int64),
        "reward": tf.io.FixedLenSequenceFeature((), tf.float32),
        "none": tf.io.FixedLenSequenceFeature((), tf.float32),
        "words": tf.io.RaggedFeature(tf.string),
    },
)
words, found = steps.pop("words").to_list(), context | steps
found = {key: value.numpy().tolist() for key, value in found.items()} | {"words": words}
json.dump(found, sys.stdout, default=bytes.decode)
"""


@needs_tensorflow
def test_tensorflow_reads_a_sequence_example(tmp_path):
    steps = {"action": [[1, 2], [3, 4]], "reward": [0, 0.5], "none": [], "words": [[], ["é", "b"]]}
    with sl.Writer(tmp_path / "episodes") as writer:
        writer.write({"id": 7}, steps=steps)
    assert json.loads(run_tensorflow("-c", READ_STEPS, *writer.paths)) == {"id": 7} | steps


@needs_tensorflow
@pytest.mark.parametrize("first", ["shardline", "tensorflow"])
def test_both_work_in_one_process(tmp_path, first):
    printed = run_tensorflow("-c", f"import {first}{TOGETHER}", tmp_path)
    assert printed.splitlines() == ["[7]", "[[[2, 3]]]", "[[[2, 3]]]"]
