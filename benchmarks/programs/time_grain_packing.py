"""One timed pass of Grain's first-fit packer, at its cheapest.

The documents are in memory, and nothing is shuffled, batched or prefetched.
"""

import time
from collections import deque
from importlib.metadata import version

import grain

from benchmarks.documents import ROW_TOKENS, Tally, checked_fill, documents
from benchmarks.programs import serve


def main(count: int, tokens: int, checksum: int, bins: int, check: bool) -> dict[str, object]:
    """With `check`, a second pass that is not timed checks the tokens and gives the fill."""
    source = grain.MapDataset.source([{"tokens": each} for each in documents(count)])
    rows = grain.experimental.FirstFitPackIterDataset(
        source.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)),
        length_struct={"tokens": ROW_TOKENS},
        num_packing_bins=bins,
    )
    before = time.process_time()
    deque(rows, maxlen=0)
    rate = tokens / (time.process_time() - before)
    run: dict[str, object] = {"tokens_per_cpu_s": rate, "version": version("grain")}
    if check:
        pairs = ((row["tokens"], row["tokens_segment_ids"]) for row in rows)
        run["fill"] = checked_fill(pairs, Tally(tokens, checksum))
    return run


if __name__ == "__main__":
    serve(main)
