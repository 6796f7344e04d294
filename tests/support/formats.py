"""Files of each format beside plain TFRecord, with the columns "id" and "tokens"."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from array_record.python.array_record_module import ArrayRecordWriter

import shardline as sl
from shardline_workers.sources import frame
from shardline_workers.writing import to_example
from support.snappy import as_tensorflow
from support.tars import tarred

FORMATS = ["parquet", "tar", "tar-gzip", "array-record", "array-record-groups", "snappy"]


def tokens_of(number):
    return [number] * (number % 5 + 1)


def write_format(kind, path, numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"id": number, "tokens": tokens_of(number)} for number in numbers]
    if kind == "parquet":
        schema = pa.schema({"id": pa.int64(), "tokens": pa.list_(pa.int64())})
        pq.write_table(pa.Table.from_pylist(rows, schema), path, row_group_size=6)
    elif kind == "snappy":
        path.write_bytes(as_tensorflow(b"".join(frame(to_example(row)) for row in rows), 99))
    elif kind.startswith("tar"):
        members = (
            [(f"{n}.id", b"%d" % n), (f"{n}.tokens", np.array(tokens_of(n)).tobytes())]
            for n in numbers
        )
        contents = tarred(member for sample in members for member in sample)
        path.write_bytes(gzip.compress(contents) if kind == "tar-gzip" else contents)
    else:
        writer = ArrayRecordWriter(str(path), f"group_size:{1 if kind == 'array-record' else 99}")
        for row in rows:  # a group of over 1 MiB is read as a stream
            writer.write(to_example(row | {"pad": bytes(2**17)} if "groups" in kind else row))
        writer.close()


def open_format(kind, files, **more):
    features = {"id": sl.Fixed("int64"), "tokens": sl.VarLen("int64")}
    if kind.startswith("tar"):
        return sl.Dataset.from_tar(files, features | {"tokens": sl.Raw("int64", (None,))}, **more)
    return (sl.Dataset.from_parquet if kind == "parquet" else sl.Dataset)(files, features, **more)
