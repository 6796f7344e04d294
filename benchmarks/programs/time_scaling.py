"""One timed run of Shardline with a given number of workers: its rate, and who took the CPU."""

from dataclasses import asdict

from benchmarks.batches import drain, read_every_value, require_columns
from benchmarks.cpu_shares import read_cpu_times, shares_between
from benchmarks.pipelines import with_shardline, with_shardline_service
from benchmarks.programs import serve
from benchmarks.workloads import WORKLOADS


def main(
    name: str,
    paths: list[str],
    workers: int,
    warm_up_s: float,
    seconds: float,
    read: bool = False,
    tcp: bool = False,
) -> dict[str, float]:
    workload = WORKLOADS[name]
    pipeline = with_shardline_service if tcp else with_shardline
    with pipeline.open_batches(workload, paths, workers=workers) as loader:
        batches = map(read_every_value, loader) if read else iter(loader)
        require_columns(workload, next(batches))
        drain(batches, warm_up_s)
        before = read_cpu_times()
        records, elapsed_s = drain(batches, seconds)
        after = read_cpu_times()
    return {"records_per_s": records / elapsed_s, **asdict(shares_between(before, after))}


if __name__ == "__main__":
    serve(main)
