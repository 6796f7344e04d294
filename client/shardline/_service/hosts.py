"""Tracks which of a service's hosts can serve one job.

A task that fails in a way that may be its host's fault goes to another host. If it succeeds there,
the first host is *unfit*, and the broker keeps the job away from it. The failure reaches the
trainer only once no host is left to try.
"""

import logging
import sys

from shardline_loader.errors import printable
from shardline_loader.protocol import Problem
from shardline_loader.tasks import Answer, Assembled, ChunkHeader, Failed
from shardline_workers.host_problems import problem_of_task

from .base import Request

_UNFIT_SECONDS = 300.0  # after this a host is tried again, as its copy may be complete by then
_RESTART_SECONDS = 5.0  # the hosts find a restarted broker within this time

_log = logging.getLogger("shardline")


class Hosts:
    """`strict` is False if the loader may skip bad records. Its jobs share `logged`."""

    def __init__(self, strict: bool, logged: set[str]) -> None:
        self._strict, self._logged = strict, logged
        self._unfit: dict[str, tuple[Problem, float]] = {}
        self._served: dict[str, float] = {}  # when each host last ran a task
        self._trusted: set[str] = set()  # no host had fewer bad records than these, when all tried
        self.changed = False  # since `unfit` was last called

    def accepts(self, request: Request, host: str, answer: Answer, now: float) -> bool:
        """Whether this answer is final. If not, the request now avoids that host."""
        if not host:
            return True
        if problem_of(answer) is None:
            self._served[host] = now
            self.changed |= self._unfit.pop(host, None) is not None
            for other, failure in _failures(request).items():
                if other != host and (problem := problem_of(failure)):
                    self.blame(other, problem, now)
            return True
        # Asking every host about each record that will be skipped would slow the whole job.
        if self._is_skipped(answer) and host in self._trusted:
            for other, failure in _failures(request).items():
                if other != host and other in self._trusted and _alike(answer, failure):
                    return True
        request.avoid[host] = answer
        return False

    def may_give_up(self, request: Request, patience: float, now: float) -> bool:
        """For a request that avoids every host. One that served the job lately may be back soon."""
        if None in request.avoid.values():
            return True  # it only asked for a second opinion
        failures = _failures(request)
        if any(self._is_skipped(a) and host not in self._unfit for host, a in failures.items()):
            patience = min(patience, _RESTART_SECONDS)
        return all(now - at > patience for h, at in self._served.items() if h not in request.avoid)

    def best_failure(self, request: Request, now: float) -> Answer | None:
        """The answer with the fewest bad records, once all hosts have tried. Blames the others."""
        if not (failures := _failures(request)):
            return None
        ranges = min(map(_ranges, failures.values()))
        errors = {host: _errors(answer, ranges) for host, answer in failures.items()}
        best = min(
            failures,
            key=lambda host: (
                isinstance(failures[host][0], Failed),
                len(errors[host]),
                host in self._unfit,
                host not in self._served,
                _ranges(failures[host]),
            ),
        )
        if not isinstance(failures[best][0], Failed):
            for host, answer in failures.items():
                if errors[host] == errors[best]:
                    self._trusted.add(host)
                elif problem := problem_of(answer):
                    self.blame(host, problem, now)
        return failures[best]

    def _is_skipped(self, answer: Answer) -> bool:
        return not self._strict and isinstance(answer[0], ChunkHeader)

    def blame(self, host: str, problem: Problem, now: float) -> None:
        self._trusted.discard(host)
        if host not in self._logged:
            self._logged.add(host)
            _log.warning(
                "going on without a host that can't serve this dataset; `shardline status` names "
                "it. Its error: %s",
                printable(problem.message),
            )
        if host not in self._unfit:
            self._unfit[host], self.changed = (problem, now), True

    def unfit(self, now: float) -> dict[str, Problem]:
        """The hosts to keep the job from, and why."""
        self._unfit = {h: own for h, own in self._unfit.items() if now - own[1] < _UNFIT_SECONDS}
        self.changed = False
        return {host: problem for host, (problem, _) in self._unfit.items()}


def problem_of(answer: Answer) -> Problem | None:
    """Set if the answer is a failure that another host might not have."""
    header = answer[0]
    if isinstance(header, Failed):
        return problem_of_task(header.fault)
    return getattr(header, "problem", None)


def _failures(request: Request) -> dict[str, Answer]:
    return {host: answer for host, answer in request.avoid.items() if answer}


def _alike(one: Answer, other: Answer) -> bool:
    ranges = _ranges(one)
    return ranges <= _ranges(other) and _errors(one, ranges) == _errors(other, ranges)


def _ranges(answer: Answer) -> int:
    """How many of a task's ranges it covers, which may differ between two runs of the task."""
    return len(answer[0].rows) if isinstance(answer[0], ChunkHeader) else sys.maxsize


def _errors(answer: Answer, ranges: int) -> set[str]:
    """The first line of each error in the answer's first ranges, which names its record."""
    header, faults = answer[0], []
    if isinstance(header, ChunkHeader):
        rows = sum(header.rows[:ranges])
        faults = [fault for row, fault in header.holes.items() if row < rows]
    elif isinstance(header, Failed | Assembled) and header.fault:
        faults = [header.fault]
    return {fault.message.partition("\n")[0] for fault in faults}
