"""ops.Hash against TensorFlow's own. It runs in the Python that TENSORFLOW_PYTHON names."""

import numpy as np
from launching import needs_tensorflow, run_tensorflow

import shardline as sl
from shardline import ops
from support import batches, write_file

pytestmark = needs_tensorflow

EVALUATE = """
import sys
import numpy as np
import tensorflow as tf

(records,) = tf.data.TFRecordDataset(sys.argv[1]).batch(10**6)
strings = tf.io.parse_example(records, {"x": tf.io.FixedLenFeature((), tf.string)})["x"]
np.save(sys.argv[2], [tf.strings.to_hash_bucket_fast(strings, int(n)) for n in sys.argv[3:]])
"""


def test_random_strings_of_every_size_get_the_same_buckets(tmp_path):
    rng = np.random.default_rng(0)
    sizes = [*range(520)] * 10 + [4095, 4096, 4097, 1_000_003]
    path = write_file(tmp_path / "shard", ({"x": rng.bytes(size)} for size in sizes))
    counts = [1, 2, 2**20, 2**62, 2**63 - 1, *(int(2**bits) for bits in rng.uniform(1, 63, 20))]
    run_tensorflow("-c", EVALUATE, path, tmp_path / "expected.npy", *map(str, counts))
    expected = np.load(tmp_path / "expected.npy")

    features = dict.fromkeys(map(str, range(len(counts))), sl.Fixed("bytes", key="x"))
    for first in ([], [sl.Batched(lambda columns: columns)]):
        dataset = sl.Dataset(path, features, transform=[*first, ops.Hash(features, buckets=counts)])
        (batch,) = batches(dataset, len(sizes))
        assert np.array_equal(list(batch.values()), expected)
