"""Runs the training scripts in `scripts/` as real jobs on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

SCRIPTS = Path(__file__).parent / "scripts"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def run_python(*arguments, cwd):
    """Its exit code and output. That ends only when every process of the job has."""
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "OMP_NUM_THREADS": "1",
    }
    with psutil.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output = job.communicate(timeout=100)[0]
        except BaseException:
            for process in [*job.children(recursive=True), job]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            raise
    return job.returncode, output
