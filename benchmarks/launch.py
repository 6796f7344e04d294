"""Starts the harness's subprocesses: with a deadline, and without a network for peers."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.errors import BenchmarkError
from benchmarks.output import progress

REPOSITORY = Path(__file__).resolve().parent.parent
LOG_TAIL_LINES = 40

# TensorFlow asks cloud metadata servers for credentials unless told not to.
_NO_CLOUD_PROBES = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
_NO_HUB = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def run_program(
    program: str,
    keywords: Mapping[str, object],
    *,
    peer_python: Path | None = None,
    release_python: Path | None = None,
    deadline_s: float,
) -> dict[str, Any]:
    """Run a module of `programs` in a fresh process, and return what its `main` returned.

    The program runs in this environment, unless `peer_python` names a peer's or `release_python`
    one with another release of Shardline.
    """
    if peer_python is None:
        python = [str(release_python or sys.executable)]
        # With an address, Shardline would use that broker in place of workers of its own.
        variables = {key: value for key, value in os.environ.items() if key != "SHARDLINE_ADDRESS"}
        if release_python:
            # PYTHONPATH could put this checkout's packages in front of the release's.
            variables.pop("PYTHONPATH", None)
    else:
        # -E keeps PYTHONPATH from mixing the project's packages into the peer's.
        python = [*_offline_prefix(), str(peer_python), "-E"]
        variables = os.environ | _NO_CLOUD_PROBES | _NO_HUB
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.json")
        run_command(
            [*python, "-m", f"benchmarks.programs.{program}", json.dumps(keywords), str(result)],
            what=f"{program} {json.dumps(keywords)}",
            deadline_s=deadline_s,
            variables=variables,
        )
        return dict(json.loads(result.read_text()))


def run_command(
    command: Sequence[str],
    *,
    what: str,
    deadline_s: float,
    variables: Mapping[str, str] | None = None,
) -> None:
    """Run `command` in the repository's root, showing its output only if it fails."""
    # A file, because reading a pipe would wait for every descendant that inherited it.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            status = subprocess.call(
                command,
                cwd=REPOSITORY,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=deadline_s,
            )
        except subprocess.TimeoutExpired:
            problem = f"did not finish within {deadline_s:,.0f} s"
        else:
            if status == 0:
                return
            problem = f"failed with status {status}"
        log.seek(0)
        tail = "".join(log.readlines()[-LOG_TAIL_LINES:])
    raise BenchmarkError(f"{what} {problem}. Its output ends:\n{tail}")


@functools.cache
def _offline_prefix() -> tuple[str, ...]:
    """The words that put a command in a network namespace with only loopback, where allowed."""
    with_loopback = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    # Without privileges, a network namespace needs a user namespace around it.
    for flags in (("--net",), ("--net", "--map-root-user")):
        prefix = ("unshare", *flags, *with_loopback)
        try:
            run_command([*prefix, "true"], what="unshare", deadline_s=10)
        except (BenchmarkError, OSError):
            continue
        return prefix
    progress(
        "Warning: peers can reach the network. Cutting them off takes `unshare`, `ip` "
        "(Debian's iproute2) and permission to make namespaces."
    )
    return ()
