"""Snappy shards from TensorFlow's own writer are read, and TensorFlow reads their copies."""

from launching import needs_tensorflow, run_tensorflow

import shardline as sl
from shardline_workers.sources import frame
from shardline_workers.storage import compressor

# Reads the copy, and writes its records again, and also a file with none.
REWRITE = """
import sys
import tensorflow as tf

records = tf.data.TFRecordDataset(sys.argv[1] + "/copy", "SNAPPY")
for name, count in [("all", -1), ("none", 0)]:
    writer = tf.data.experimental.TFRecordWriter(f"{sys.argv[1]}/{name}", "SNAPPY")
    writer.write(records.take(count))
"""


@needs_tensorflow
def test_a_round_trip_through_tensorflow(tmp_path):
    # There are many blocks, and one record is larger than TensorFlow's buffer of 256 KiB.
    payloads = [b"%d " % n**7 * (n % 300) for n in range(600)] + [b"ab" * 400_000, b"last"]
    copier = compressor("snappy")
    (tmp_path / "copy").write_bytes(
        copier.compress(b"".join(map(frame, payloads))) + copier.flush()
    )
    run_tensorflow("-c", REWRITE, tmp_path)
    assert list(sl.read(tmp_path / "all")) == payloads
    assert list(sl.read(tmp_path / "none")) == []
