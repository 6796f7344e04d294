"""Starts the trainer and the service of one round of the soak, and strikes their processes.

Every process that is struck is one of those, or a descendant of one.
"""

import os
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.errors import BenchmarkError
from benchmarks.roles import role_of
from benchmarks.soak.faults import BROKER, PAUSE, SUPERVISOR, TRAINER, Fault
from benchmarks.tcp_service import TcpService
from shardline_loader import children
from shardline_loader.children import Child
from shardline_loader.net import KEY_VARIABLE

LOG = "processes.log"


def trainer_command(*arguments: object) -> list[str]:
    return children.command("benchmarks.soak.trainer", *arguments)


class Processes(ExitStack):
    """With `tcp`, the service is started here. Otherwise the trainer's loader starts its own."""

    def __init__(self, folder: Path, pipeline: str, seed: int, tcp: bool) -> None:
        super().__init__()
        self._arguments = folder, pipeline, seed
        self._paused: dict[psutil.Process, float] = {}  # when to resume each
        self._seen: set[psutil.Process] = set()
        with ExitStack() as stack:
            self._log = stack.enter_context((folder / LOG).open("a"))
            self._service = stack.enter_context(TcpService(folder, self._log)) if tcp else None
            if self._service:
                self._service.start()
            self._start_trainer()
            stack.callback(lambda: self._trainer.stop())
            stack.callback(self.resume, float("inf"))
            stack.callback(self._by_role)  # so that `survivors` knows the last ones
            self.push(stack.pop_all())

    def strike(self, fault: Fault) -> bool:
        """Returns False if no process of that role is up. Restarts those that nothing else does."""
        candidates = [
            process
            for process in self._by_role()[fault.role]
            if fault.signal != PAUSE or process not in self._paused
        ]
        if not candidates:
            return False
        victim = candidates[int(fault.choice * len(candidates))]
        try:
            victim.send_signal(signal.Signals[fault.signal])
        except psutil.NoSuchProcess:
            return False
        print(f"soak: {fault.signal} to {fault.role} {victim.pid}", file=self._log, flush=True)
        if fault.signal == PAUSE:
            self._paused[victim] = time.monotonic() + fault.pause_s
        elif fault.role == TRAINER:
            self._trainer.process.wait()
            self._start_trainer()
        elif self._service and fault.role == BROKER:
            self._service.restart_broker()
        elif self._service and fault.role == SUPERVISOR:
            hosts = self._service.hosts
            hosts[:] = [host for host in hosts if host.process.pid != victim.pid]
            self._service.start_host()
        return True

    def resume(self, now: float) -> bool:
        """Ends the pauses that are over. Returns whether none is left."""
        for process, until in list(self._paused.items()):
            if until <= now:
                del self._paused[process]
                with suppress(psutil.NoSuchProcess):
                    process.resume()
        return not self._paused

    def require_running(self) -> None:
        """Raises if a process that was started here has ended by itself."""
        for role, child in self._started():
            if (code := child.process.poll()) is not None:
                raise BenchmarkError(f"The {role} has ended ({children.cause_of(code)}).")

    def survivors(self) -> list[int]:
        """Those of all the round's known processes that still run."""
        return [process.pid for process in self._seen if _command(process)]

    def _start_trainer(self) -> None:
        address, key = (self._service.address, self._service.key) if self._service else ("", "")
        self._trainer = Child(
            trainer_command(*self._arguments, address, os.getpid()),
            stop_signals=[signal.SIGKILL],
            stop_seconds=None,
            env=children.environment() | {KEY_VARIABLE: key},
            stdout=self._log,
            stderr=self._log,
        )

    def _started(self) -> list[tuple[str, Child]]:
        started = [(TRAINER, self._trainer)]
        if self._service:
            started.append((BROKER, self._service.broker))
            started += [(SUPERVISOR, host) for host in self._service.hosts]
        return started

    def _by_role(self) -> dict[str | None, list[psutil.Process]]:
        found: dict[str | None, list[psutil.Process]] = defaultdict(list)
        for role, child in self._started():
            with suppress(psutil.NoSuchProcess):
                if child.process.poll() is None:
                    found[role].append(process := psutil.Process(child.process.pid))
                    for descendant in process.children(recursive=True):
                        found[role_of(_command(descendant))].append(descendant)
        self._seen.update(*found.values())
        return found


def _command(process: psutil.Process) -> str:
    """A process's command line, which is empty once it has ended."""
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline()) if process.is_running() else ""
    return ""
