"""The service that a load test runs against: an existing one, or one started for the test."""

import os
import signal
import time
from abc import abstractmethod
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from shardline._service import launch
from shardline_loader.errors import ServiceError, printable
from shardline_loader.net import LOOPBACK, Address, Key, auth, probe
from shardline_loader.process import label
from shardline_loader.protocol import Report

from ._messages import ServiceAccess
from ._settings import ServiceConfig

_QUIET = ("--log-level", "warning")
_ASK_SECONDS = 10.0
_ASK_AGAIN_SECONDS = 0.1
_COUNTS = ("tasks", "tasks_repeated", "workers_lost", "relayed_bytes")


class ServiceUnderTest(ExitStack):
    """Gives clients the broker's address and key, and sums its counters across restarts."""

    access: ServiceAccess
    _address: Address
    _key: Key

    def __init__(self) -> None:
        super().__init__()
        self.workers = 0  # at the start of the run
        self._counts: Counter[str] = Counter()
        self._before: Report | None = None
        self._complete = True  # no counts are missing

    def processes(self) -> dict[str, list[int]]:
        """Returns the pids of the processes that the test started, by role."""
        return {}

    def path_of(self, prefix: str) -> str:
        """Returns the path by which loaders are to name the shards at this absolute one."""
        return prefix

    def begin_counting(self) -> None:
        self._before = probe.fetch_report(self._address, self._key, _ASK_SECONDS)
        self.workers = _workers(self._before)

    def counts(self) -> dict[str, int] | None:
        """Returns the broker's counts since `begin_counting`, or None if some are missing."""
        self._add_counts()
        return {name: self._counts[name] for name in _COUNTS} if self._complete else None

    def _add_counts(self) -> None:
        """Adds the current broker's counts to the totals. The next broker's start from 0."""
        before, self._before = self._before, None
        try:
            now = probe.fetch_report(self._address, self._key, _ASK_SECONDS).broker
        except ServiceError:
            self._complete = False
            return
        for name in _COUNTS:
            count = getattr(now, name) - (getattr(before.broker, name) if before else 0)
            self._counts[name] += count
            self._complete &= count >= 0  # negative if the broker was restarted from outside

    def _await_workers(self, least: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (found := _workers(probe.fetch_report(self._address, self._key, seconds))) < least:
            if time.monotonic() > deadline:
                raise ServiceError(self._lack_of_workers(found, seconds))
            time.sleep(_ASK_AGAIN_SECONDS)

    @abstractmethod
    def _lack_of_workers(self, found: int, seconds: float) -> str: ...


class RunningService(ServiceUnderTest):
    """An existing service. The constructor waits up to `seconds` for it to have a worker."""

    def __init__(self, address: Address, key_file: Path | None, seconds: float) -> None:
        super().__init__()
        self.access = ServiceAccess(
            str(address), key_file=os.fsencode(key_file) if key_file else None
        )
        self._address, self._key = address, auth.find(key_file)
        self._await_workers(1, seconds)

    def _lack_of_workers(self, found: int, seconds: float) -> str:
        return (
            f"the broker at {self._address} has no workers after {seconds:g} s. Start some with "
            f"`shardline worker --broker {self._address}`, or raise --connect-timeout."
        )


class OwnService(ServiceUnderTest):
    """A new service on loopback, with its own key.

    It ends with the `with` block, or with this process. A bad host is there from the start, and is
    not among the processes that are counted, measured, killed or paused.
    """

    def __init__(self, pool: ServiceConfig, folder: Path, seconds: float) -> None:
        super().__init__()
        self.pool, secret = pool, auth.new_key_text()
        self._bad_label: str | None = None
        # The broker warns of each loader that these faults concern.
        self._quiet = ("--log-level", "error") if pool.bad_host or pool.crashing_job else _QUIET
        with ExitStack() as stack:
            self._broker, address = launch.start_broker(
                str(Address(LOOPBACK, 0)), secret, *self._quiet
            )
            stack.callback(lambda: self._broker.stop())
            self.access, self._secret = ServiceAccess(address, secret), secret
            self._address, self._key = Address.parse(address), Key.of(secret, "the load test")
            options = [*_QUIET, "--data-root", folder, "--connect-timeout", seconds]
            options += ["--advertise", "none"] if pool.relay else []
            self._hosts = []
            for host in range(pool.hosts):
                processes = len(range(host, pool.workers, pool.hosts))
                self._hosts.append(launch.start_workers(address, secret, processes, *options))
                stack.callback(self._hosts[-1].stop)
            self._await_workers(pool.workers, seconds)
            if pool.bad_host:
                (empty := folder / "wrong-root").mkdir()
                with open(os.devnull, "w") as log:  # it would have each task that fails there
                    options += ["--data-root", empty]
                    bad = launch.start_workers(address, secret, 1, *options, log=log)
                stack.callback(bad.stop)
                self._bad_label = label(bad.process.pid)
                self._await_workers(pool.workers + 1, seconds)
            self.push(stack.pop_all())

    def begin_counting(self) -> None:
        super().begin_counting()
        self.workers -= self.pool.bad_host

    def path_of(self, prefix: str) -> str:
        return os.path.basename(prefix)  # from the workers' data root

    def bad_host_problems(self) -> list[str]:
        """Returns what the broker now reports to be wrong with the bad host."""
        hosts = probe.fetch_report(self._address, self._key, _ASK_SECONDS).hosts
        bad = (host for host in hosts if host.label == self._bad_label)
        return [printable(problem.message) for host in bad for problem in host.problems]

    def worker_processes(self) -> list[psutil.Process]:
        found = []
        for host in self._hosts:
            if host.process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    found += psutil.Process(host.process.pid).children()
        return found

    def processes(self) -> dict[str, list[int]]:
        return {
            "broker": [self._broker.process.pid],
            "supervisors": [host.process.pid for host in self._hosts],
            "workers": [worker.pid for worker in self.worker_processes()],
        }

    def restart_broker(self) -> None:
        """Kills the broker with SIGKILL, and returns when its replacement listens."""
        self._add_counts()
        self._broker.send_signal(signal.SIGKILL)
        self._broker.process.wait()
        self._broker, _ = launch.start_broker(self.access.address, self._secret, *self._quiet)

    def _lack_of_workers(self, found: int, seconds: float) -> str:
        return (
            f"only {found} of the workers have started after {seconds:g} s. Look for errors on "
            "standard error; on a slow machine, raise --timeout."
        )


def _workers(report: Report) -> int:
    return sum(host.workers for host in report.hosts)
