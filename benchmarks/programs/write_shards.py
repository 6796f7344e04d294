"""Writes one shard set with TensorFlow's writer, so that the files are independent of Shardline."""

from itertools import cycle, islice
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.programs import serve
from benchmarks.records import Record
from benchmarks.workloads import SHARD_SETS


def main(name: str, folder: str) -> dict[str, object]:
    data = SHARD_SETS[name]
    payloads = cycle(map(serialize, data.distinct()))
    for path, count in zip(data.paths(Path(folder)), data.counts(), strict=True):
        with (
            path.open("wb")
            if data.record_bytes
            else tf.io.TFRecordWriter(str(path), data.compression)
        ) as writer:
            for payload in islice(payloads, count):
                writer.write(payload)
    return {}


def serialize(record: Record) -> bytes:
    if isinstance(record, bytes):
        return record
    example = tf.train.Example()
    features = example.features.feature
    for key, value in record.items():
        if isinstance(value, bytes):
            features[key].bytes_list.value.append(value)
        elif (numbers := np.ravel(value)).dtype.kind == "f":
            features[key].float_list.value.extend(numbers.tolist())
        else:
            features[key].int64_list.value.extend(numbers.tolist())
    return bytes(example.SerializeToString())


if __name__ == "__main__":
    serve(main)
