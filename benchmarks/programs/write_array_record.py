"""Writes one shard set with ArrayRecord's writer, with the option that TFDS gives it."""

from itertools import cycle, islice
from pathlib import Path

from array_record.python.array_record_module import ArrayRecordWriter

from benchmarks.programs import serve
from benchmarks.programs.write_shards import serialize
from benchmarks.workloads import SHARD_SETS


def main(name: str, folder: str) -> dict[str, object]:
    data = SHARD_SETS[name]
    payloads = cycle(map(serialize, data.distinct()))
    for path, count in zip(data.paths(Path(folder)), data.counts(), strict=True):
        writer = ArrayRecordWriter(str(path), "group_size:1")
        for payload in islice(payloads, count):
            writer.write(payload)
        writer.close()
    return {}


if __name__ == "__main__":
    serve(main)
