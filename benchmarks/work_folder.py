"""The work folder: peers' environments and shards, each made once, and the saved figures."""

import fcntl
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec

from benchmarks.contenders import FORMATS, GRAIN_TENSORFLOW, TENSORFLOW, Environment
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Results
from benchmarks.launch import REPOSITORY, run_command, run_program
from benchmarks.output import progress
from benchmarks.workloads import ShardSet

MAKE_DEADLINE_S = 1800
# What `programs` import, besides the loader that they time.
PROGRAM_PACKAGES = ("numpy", "pillow", "psutil")
# For each `ShardSet.copy_format`, the program that writes it and the environment with its library.
_WRITERS = {
    None: ("write_shards", TENSORFLOW),
    "array_record": ("write_array_record", GRAIN_TENSORFLOW),
    "parquet": ("write_parquet", FORMATS),
    "tar": ("write_tar", FORMATS),
}

work_option = click.option(
    "--work",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=REPOSITORY / "build" / "benchmarks",
    help="Folder for environments, shards and figures.  [default: build/benchmarks]",
)


class WorkFolder:
    """Hands out environments and shards, and makes those that are absent or incomplete."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def python(self, environment: Environment) -> Path:
        """The interpreter of a peer's environment."""
        folder = self._root / "environments" / environment.name
        python = folder / "bin" / "python"
        packages = [*environment.packages, *PROGRAM_PACKAGES]

        def make() -> None:
            progress(f"Installing {', '.join(packages)} in {folder}")
            for command in (
                [sys.executable, "-m", "venv", str(folder)],
                [str(python), "-E", "-m", "pip", "install", *packages],
            ):
                run_command(command, what=" ".join(command), deadline_s=MAKE_DEADLINE_S)

        _make_once(folder, make, describe=lambda: [packages, str(python.resolve())])
        return python

    def shards(self, data: ShardSet) -> Path:
        """The folder that holds a shard set."""
        folder = self._root / "shards" / data.name

        def make() -> None:
            _require_source(data)
            program, environment = _WRITERS[data.copy_format]
            python = self.python(environment)
            progress(f"Writing {data.count:,} records to {folder}")
            keywords = {"name": data.name, "folder": str(folder)}
            run_program(program, keywords, peer_python=python, deadline_s=MAKE_DEADLINE_S)

        def describe() -> object:
            sizes = {path.name: path.stat().st_size for path in data.paths(folder) if path.exists()}
            return [data.count, sizes]

        _make_once(folder, make, describe)
        return folder

    def written(self, name: str, write: Callable[[Path], None]) -> Path:
        """A folder of shards that `write` makes in this process."""
        folder = self._root / "shards" / name

        def make() -> None:
            progress(f"Writing {folder}")
            write(folder)

        def describe() -> object:
            return {path.name: path.stat().st_size for path in sorted(folder.glob("*-of-*"))}

        _make_once(folder, make, describe)
        return folder

    def save(self, name: str, figures: Mapping[str, object]) -> Path:
        path = self._root / name
        draft = path.with_suffix(".draft")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
        return draft.replace(path)

    def load(self, name: str) -> Results:
        """The speeds that were saved under this name, if any."""
        path = self._root / name
        try:
            return msgspec.json.decode(path.read_bytes(), type=Results)
        except FileNotFoundError:
            return {}
        except msgspec.DecodeError as error:
            raise BenchmarkError(f"Can't read {path}: {error}. Delete it to start anew.") from None


@contextmanager
def open_work_folder(root: Path) -> Iterator[WorkFolder]:
    """Locks the folder, since a second command would spoil both the files and the timings."""
    if sys.platform != "linux":
        raise BenchmarkError("The benchmarks read CPU time and peak memory from Linux's /proc.")
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BenchmarkError(f"Another benchmark is using {root}. Let it finish.") from None
        yield WorkFolder(root)


def warm_page_cache(paths: Iterable[Path]) -> None:
    """Read the files through, so that the next run measures the loader and not the disk."""
    buffer = bytearray(2**20)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _make_once(folder: Path, make: Callable[[], None], describe: Callable[[], object]) -> None:
    """Rebuilds `folder`, unless its receipt (a description that is written last) still matches."""
    receipt = folder / "complete.json"
    if receipt.exists() and receipt.read_text() == json.dumps(describe()):
        return
    if folder.exists():
        receipt.unlink(missing_ok=True)
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    make()
    # The files must reach the disk before their receipt does, and before any run is timed.
    os.sync()
    receipt.write_text(json.dumps(describe()))


def _require_source(data: ShardSet) -> None:
    if data.needs is None:
        return
    for path in data.needs.paths:
        if not path.exists():
            raise BenchmarkError(
                f"The {data.name} shards are made from {path}, which is missing. "
                f"Install Debian's package: sudo apt-get install {data.needs.package}"
            )
