"""TensorFlow reads what Writer writes. It runs in the Python that TENSORFLOW_PYTHON names."""

import json

import numpy as np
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
