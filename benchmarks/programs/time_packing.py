"""One timed run of `sl.Pack`: the CPU time of its steady epochs, and of its counting pass."""

import time
from collections import deque
from collections.abc import Callable

from benchmarks.cpu_shares import read_cpu_times
from benchmarks.documents import Tally, checked_fill
from benchmarks.pipelines.packed_documents import cold_loader, packed
from benchmarks.pipelines.with_shardline_service import running_service
from benchmarks.programs import serve

# CPU time advances in ticks of 10 ms.
_LEAST_CPU_S = 0.1


def main(
    paths: list[str], tokens: int, checksum: int, split: bool, workers: int, seconds: float
) -> dict[str, float]:
    dataset = packed(paths, split)
    with cold_loader(dataset, workers=workers) as loader:
        rows = ((batch["tokens"], batch["segment_ids"]) for batch in loader)
        fill = checked_fill(rows, Tally(tokens, checksum))
        epoch_s = _cpu_seconds_per_call(lambda: deque(loader, maxlen=0), seconds)

    # Starting local workers takes more CPU than counting does, so these passes share a service.
    with running_service(workers) as (address, key):

        def count() -> int:
            with cold_loader(dataset, workers=workers, address=address, auth_key=key) as loader:
                return len(loader)

        counting_s = _cpu_seconds_per_call(count, seconds)
    return {
        "tokens_per_cpu_s": tokens / epoch_s,
        "counted_tokens_per_cpu_s": tokens / counting_s,
        "fill": fill,
    }


def _cpu_seconds_per_call(work: Callable[[], object], seconds: float) -> float:
    """The mean over all processes, of calls for `seconds`, after a warm-up a third as long."""
    for duration_s in (seconds / 3, seconds):
        before, deadline = read_cpu_times().total, time.perf_counter() + duration_s
        calls, taken_s = 0, 0.0
        while taken_s < _LEAST_CPU_S:
            work()
            calls += 1
            if time.perf_counter() >= deadline:
                taken_s = read_cpu_times().total - before
    return taken_s / calls


if __name__ == "__main__":
    serve(main)
