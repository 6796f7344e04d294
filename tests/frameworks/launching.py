"""Runs scripts in processes of their own: training jobs on loopback, and TensorFlow programs."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from scripts.scenarios import reports

SCRIPTS = Path(__file__).parent / "scripts"
CLEAN_EXIT = SCRIPTS / "clean_exit.py"

TENSORFLOW_PYTHON = os.environ.get("TENSORFLOW_PYTHON")
needs_tensorflow = pytest.mark.skipif(not TENSORFLOW_PYTHON, reason="TENSORFLOW_PYTHON is not set")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def on_loopback():
    """The variables by which the ranks of a torch job find each other."""
    return {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
    }


def run_python(*arguments, cwd):
    """Its exit code and output. That ends only when every process of the job has."""
    environment = os.environ | on_loopback() | {"OMP_NUM_THREADS": "1"}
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


def torchrun(*arguments, cwd, ranks=2):
    """As `run_python`, with several ranks."""
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    rendezvous = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return run_python(*launcher, *rendezvous, CLEAN_EXIT, *arguments, cwd=cwd)


def jax_job(script):
    """A fixture that runs the script as two JAX processes, and gives their reports."""

    @pytest.fixture(scope="module")
    def job(tmp_path_factory):
        cwd = tmp_path_factory.mktemp("job")
        start = partial(run_python, SCRIPTS / script, free_port(), cwd=cwd)
        with ThreadPoolExecutor(2) as pool:
            for code, output in pool.map(start, range(2)):
                assert code == 0, output
        return reports(cwd)

    return job


def run_tensorflow(*arguments):
    """The standard output of the Python that has TensorFlow."""
    result = subprocess.run([TENSORFLOW_PYTHON, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout
