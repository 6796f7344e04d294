"""Reports which Shardline an environment imports."""

from pathlib import Path

import shardline as sl
from benchmarks.pipelines.with_shardline import VERSION
from benchmarks.programs import serve


def main() -> dict[str, str]:
    return {"version": VERSION, "folder": str(Path(sl.__file__).resolve().parent)}


if __name__ == "__main__":
    serve(main)
