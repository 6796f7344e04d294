"""One epoch of padded batches, with `bucket_by` and without: the share of each that is padding."""

import shardline as sl
from benchmarks.documents import Tally, checked_fill
from benchmarks.pipelines.packed_documents import cold_loader
from benchmarks.programs import serve


def main(paths: list[str], tokens: int, checksum: int, workers: int) -> dict[str, float]:
    dataset = sl.Dataset(paths, {"tokens": sl.VarLen("int32", pad=0)})

    def padding(bucket_by: str | None) -> float:
        with cold_loader(dataset, workers=workers, bucket_by=bucket_by) as loader:
            # No token is 0, so the tokens mark the padding as segment ids would.
            rows = ((batch["tokens"], batch["tokens"]) for batch in loader)
            return 1 - checked_fill(rows, Tally(tokens, checksum))

    return {"bucketed": padding("tokens"), "plain": padding(None)}


if __name__ == "__main__":
    serve(main)
