"""One `len(loader)` of packed documents with an empty index cache, and its peak memory."""

import os
import tempfile

from benchmarks import process_tree
from benchmarks.pipelines.packed_documents import SHUFFLE, cold_loader, packed
from benchmarks.programs import serve
from benchmarks.roles import role_of
from shardline_loader.tasks import Settings
from shardline_workers.pipeline import Pipeline
from shardline_workers.sources import shard_table


def main(paths: list[str], workers: int) -> dict[str, int]:
    dataset = packed(paths)
    with cold_loader(dataset, workers=workers) as loader:
        batches = len(loader)
        trainer, *others = process_tree.snapshot()
    peaks = [each.peak_rss_bytes for each in others if role_of(each.command) == "worker"]
    if not peaks:
        raise RuntimeError("No child process is a worker. Add its command to benchmarks/roles.py.")
    return {
        "batches": batches,
        "trainer_bytes": trainer.peak_rss_bytes,
        "worker_bytes": max(peaks),
        "shared_bytes": trainer.shared_bytes,
        **_ranges_and_documents(dataset._pipeline),
    }


def _ranges_and_documents(pipeline: Pipeline) -> dict[str, int]:
    """Cuts the shards again, since a loader does not report its ranges."""
    manifest = pipeline.manifest()
    with tempfile.TemporaryDirectory() as cache:
        cut, settings = manifest.cut(SHUFFLE), Settings(index_cache=os.fsencode(cache))
        tables = [shard_table(pipeline.source, shard, cut, settings) for shard in manifest.shards]
    return {
        "ranges": sum(len(table.records) - 1 for table in tables),
        "documents": sum(int(table.records[-1]) for table in tables),
    }


if __name__ == "__main__":
    serve(main)
