"""Writes one shard set with WebDataset's writer: a member for the image, and one for its class."""

from collections.abc import Mapping
from itertools import cycle, islice
from pathlib import Path

from webdataset import TarWriter

from benchmarks.programs import serve
from benchmarks.records import JPEG_KEY, JPEG_LABEL_KEY, Record
from benchmarks.workloads import SHARD_SETS


def main(name: str, folder: str) -> dict[str, object]:
    data = SHARD_SETS[name]
    samples = enumerate(cycle(map(_members, data.distinct())))
    for path, count in zip(data.paths(Path(folder)), data.counts(), strict=True):
        with TarWriter(str(path)) as writer:
            for number, members in islice(samples, count):
                writer.write({"__key__": f"{number:08}", **members})
    return {}


def _members(record: Record) -> dict[str, object]:
    assert isinstance(record, Mapping)
    if JPEG_KEY in record:
        return {"jpg": record[JPEG_KEY], "cls": record[JPEG_LABEL_KEY]}
    return {"bin": record["image_raw"], "cls": record["label"]}


if __name__ == "__main__":
    serve(main)
