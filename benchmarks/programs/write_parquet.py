"""Writes one shard set with pyarrow's Parquet writer and its default encodings and compression.

Images are stored as Hugging Face stores them: a struct of `bytes` and `path`, in small row groups.
"""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.programs import serve
from benchmarks.records import JPEG_KEY, JPEG_LABEL_KEY, Record
from benchmarks.workloads import SHARD_SETS

IMAGES_PER_ROW_GROUP = 100
_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def main(name: str, folder: str) -> dict[str, object]:
    data = SHARD_SETS[name]
    distinct = _table(list(islice(data.distinct(), data.count)))
    group_rows = IMAGES_PER_ROW_GROUP if "image" in distinct.column_names else None
    start = 0
    for path, count in zip(data.paths(Path(folder)), data.counts(), strict=True):
        rows = np.arange(start, start + count) % len(distinct)
        pq.write_table(distinct.take(rows), path, row_group_size=group_rows)
        start += count
    return {}


def _table(records: list[Record]) -> pa.Table:
    rows = [record for record in records if isinstance(record, Mapping)]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    if JPEG_KEY in columns:
        images = pa.array([{"bytes": file} for file in columns[JPEG_KEY]], _IMAGE)
        return pa.table({"image": images, "label": columns[JPEG_LABEL_KEY]})
    table = pa.table(columns)
    # An Example's floats have 32 bits.
    fields = [(f.name, pa.float32() if f.type == pa.float64() else f.type) for f in table.schema]
    return table.cast(pa.schema(fields))


if __name__ == "__main__":
    serve(main)
