"""Describes the CPU, memory and Python version, which are reported with every result."""

import os
import platform
import re
from pathlib import Path

import psutil


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, Python {platform.python_version()}"
    )
