"""Plans a billion records on a synthetic manifest, and prints what that took as JSON.

It is a program so that its peak memory is the planner's alone. Its arguments are the number of
files, how many times smaller they are for being compressed, and the epoch's world sizes.
"""

import json
import resource
import sys
import time

import numpy as np

from shardline_loader.plan.order import Plan
from shardline_loader.plan.position import Position, Segment
from shardline_loader.shards.manifest import Manifest, Shard
from shardline_loader.shards.ranges import Cutter, RangeTable

RECORDS, RECORD_BYTES, SHUFFLE = 10**9, 200, 10_000


def synthetic(files, ratio):
    each, compression = RECORDS // files, "none" if ratio == 1 else "gzip"
    size = each * RECORD_BYTES // ratio
    names = (b"/data/train-%06d-of-%06d" % (number, files) for number in range(files))
    manifest = Manifest([Shard(name, size, "0", 0, compression) for name in names], ratio > 1)
    starts = Cutter(manifest.cut(SHUFFLE)).starts(np.full(each, RECORD_BYTES))
    counts = np.tile(np.diff(starts[:, 0], append=each), files)
    return manifest, RangeTable.of([len(starts)] * files, counts, counts * RECORD_BYTES)


def peak_bytes():
    """On Linux, ru_maxrss would start from the parent's."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as status:
        return 1024 * int(status.read().partition("VmHWM:")[2].split()[0])


def main(files, ratio, *world_sizes):
    manifest, table = synthetic(files, ratio)
    began = time.perf_counter()
    manifest.fingerprint()
    history = tuple(Segment(size, rows=size * 1_234_500) for size in world_sizes)
    bookmark, groups = Plan(manifest, table, SHUFFLE, seed=0).open(Position(0, history), rank=0)
    group = next(groups)
    lane = group.lanes[bookmark.place.lane]
    lane.task(lane.numbers(bookmark.place.number, 8), group.key, credit=2**20)
    report = {
        "records": table.total,
        "ranges": int(table.firsts[-1]),
        "handed": bookmark.rows_before + bookmark.emitted,
        "seconds": time.perf_counter() - began,
        "peak_bytes": peak_bytes(),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
