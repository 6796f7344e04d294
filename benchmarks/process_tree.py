"""Resident memory of this process and its descendants.

A snapshot's peaks are the kernel's own high-water marks, so measuring takes no CPU from the
loader and misses no brief spike. A process that has already exited is not seen.

Shardline's shared memory is in the RSS of every process that has touched it. So it is left out of
those figures, and counted once, at its present size.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

_MEMORY_FILE = "memfd:shardline"


@dataclass(frozen=True)
class ProcessMemory:
    pid: int
    command: str
    rss_bytes: int
    peak_rss_bytes: int
    shared_bytes: int = 0  # given only for the first process


def snapshot() -> list[ProcessMemory]:
    """This process first, then its living descendants."""
    root = psutil.Process()
    tree = [replace(_read(root), shared_bytes=_shared_bytes())]
    for process in root.children(recursive=True):
        # A process can exit at any point of the reading, and a zombie has no memory fields.
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError, KeyError):
            tree.append(_read(process))
    return tree


def total_bytes() -> int:
    """The present memory of all the processes together. Cheap enough to call between batches."""
    root, total = psutil.Process(), _shared_bytes()
    for process in (root, *root.children(recursive=True)):
        with suppress(FileNotFoundError, ProcessLookupError, KeyError):
            sizes = _sizes(process)
            total += sizes["VmRSS:"] - sizes["RssShmem:"]
    return total


def _sizes(process: psutil.Process) -> dict[str, int]:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return {
        words[0]: int(words[1]) * 1024
        for words in map(str.split, status.splitlines())
        if words[-1] == "kB"
    }


def _read(process: psutil.Process) -> ProcessMemory:
    sizes = _sizes(process)
    shared = _mapped_bytes(process)
    own, peak = sizes["VmRSS:"] - shared, sizes["VmHWM:"] - shared
    return ProcessMemory(process.pid, " ".join(process.cmdline()), own, peak)


def _mapped_bytes(process: psutil.Process) -> int:
    return sum(each.rss for each in process.memory_maps() if _MEMORY_FILE in each.path)


def _shared_bytes() -> int:
    """The size of the memory files, each of which may be open several times."""
    sizes = {}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if _MEMORY_FILE in link.readlink().name:
                sizes[link.stat().st_ino] = link.stat().st_blocks * 512
    return sum(sizes.values())
