"""Recorded runs on compressed shards and signed URLs, whose states changed meaning in version 3.

To record them, run this file with a release installed and name the file to write. Never record a
released file again.
"""

import gzip
import json
import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

from click.testing import CliRunner

import shardline as sl
from benchmarks.s3_server import serving
from shardline.cli import main
from support.recorded_runs import KEEP, RESIZED, own_generator, record, run

SHARDS = Path(__file__).parents[1] / "compat" / "checkpoints-v1"


def lay_out(root):
    """Two folders in a bucket, without indexes."""
    for name in ("compressed", "mixed"):
        shutil.copytree(SHARDS, root / "bucket" / name, ignore=lambda *_: ["_shardline"])
    first = root / "bucket" / "mixed" / "part-0"
    first.write_bytes(gzip.decompress(first.read_bytes()))


def index(root):
    for name in ("compressed", "mixed"):
        assert CliRunner().invoke(main, ["index", str(root / "bucket" / name)]).exit_code == 0


def checksum(row):
    return {"id": zlib.crc32(row["record"])}


def runs(server, signature="first"):
    def dataset(files, *transform):
        return lambda: sl.Dataset.from_records(
            files, transform=[checksum, *transform, own_generator]
        )

    compressed, mixed = (server.root / "bucket" / name for name in ("compressed", "mixed"))
    query = f"?Expires={len(signature)}&Signature={signature}"
    urls = [f"{server.endpoint}/bucket/compressed/part-{number}{query}" for number in (0, 1)]
    sizes = {"batch_size": 250, "shuffle": 700}
    return {
        "compressed": run(dataset(compressed), **sizes),
        "compressed, resized": run(dataset(compressed), **sizes, **RESIZED),
        "compressed, filtered": run(dataset(compressed, KEEP), **sizes),
        "mixed": run(dataset(mixed), **sizes),
        "mixed, resized": run(dataset(mixed), **sizes, **RESIZED),
        "signed": run(dataset(urls), **sizes),
    }


def record_all():
    """With the release's own stored indexes."""
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as server:
        lay_out(server.root)
        index(server.root)
        found = {name: record(own) for name, own in runs(server).items()}
    return {name: {key: own[key] for key in ("states", "following")} for name, own in found.items()}


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in record_all().items())
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
