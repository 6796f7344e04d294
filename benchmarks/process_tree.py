"""Resident memory of this process and its descendants.

Peaks are the kernel's own high-water marks. Nothing polls, so measuring takes no CPU from the
loader and misses no brief spike. A process that has already exited is not seen.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class ProcessMemory:
    pid: int
    command: str
    rss_bytes: int
    peak_rss_bytes: int


def snapshot() -> list[ProcessMemory]:
    """This process first, then its living descendants."""
    root = psutil.Process()
    tree = [_read(root)]
    for process in root.children(recursive=True):
        # A process can exit at any point of the reading, and a zombie has no memory fields.
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError, KeyError):
            tree.append(_read(process))
    return tree


def _read(process: psutil.Process) -> ProcessMemory:
    status = Path(f"/proc/{process.pid}/status").read_text()
    sizes = {
        words[0]: int(words[1]) * 1024
        for words in map(str.split, status.splitlines())
        if words[-1] == "kB"
    }
    return ProcessMemory(process.pid, " ".join(process.cmdline()), sizes["VmRSS:"], sizes["VmHWM:"])
