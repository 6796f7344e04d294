"""Tracks which of a service's hosts can serve one job.

A task that fails in a way that may be its host's fault goes to another host. If it succeeds there,
the first host is *unfit*, and the broker keeps the job away from it. The failure reaches the
trainer only once no host is left to try.
"""

import logging
import math
from collections.abc import Collection

from shardline_loader.errors import printable
from shardline_loader.protocol import Problem
from shardline_loader.tasks import Answer, Failed
from shardline_workers.host_problems import problem_of_task

from .base import Request

_UNFIT_SECONDS = 300.0  # after this a host is tried again, as its copy may be complete by then

_log = logging.getLogger("shardline")


class Hosts:
    """`strict` is False if the loader may skip bad records. Its jobs share `logged`."""

    def __init__(self, strict: bool, logged: set[str]) -> None:
        self._strict, self._logged = strict, logged
        self._unfit: dict[str, tuple[Problem, float]] = {}
        self._served: dict[str, float] = {}  # when each host last ran a task
        self.changed = False  # since `unfit` was last called

    def accepts(self, request: Request, host: str, answer: Answer, now: float) -> bool:
        """Whether this answer is final. If not, the request now avoids that host."""
        if not host:
            return True
        if (problem := problem_of(answer)) is None:
            self._served[host] = now
            self.changed |= self._unfit.pop(host, None) is not None
            for other, failure in request.avoid.items():
                if other != host and failure and (found := problem_of(failure)):
                    self.blame(other, found, now)
            return True
        # Asking every host about each record that will be skipped would slow the whole job.
        if not (self._strict or isinstance(answer[0], Failed)) and any(
            other != host and failure and problem_of(failure) == problem
            for other, failure in request.avoid.items()
        ):
            return True
        request.avoid[host] = answer
        return False

    def blame(self, host: str, problem: Problem, now: float) -> None:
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

    def last_served(self, apart_from: Collection[str]) -> float:
        """When any other host last ran a task."""
        times = (at for host, at in self._served.items() if host not in apart_from)
        return max(times, default=-math.inf)

    def failure_of(self, request: Request) -> Answer | None:
        """The failure to report: the first from a host that was fit otherwise, or else any."""
        failed = sorted(request.avoid, key=lambda h: (h in self._unfit, h not in self._served))
        return next(filter(None, map(request.avoid.__getitem__, failed)), None)


def problem_of(answer: Answer) -> Problem | None:
    """Set if the answer is a failure that another host might not have."""
    header = answer[0]
    if isinstance(header, Failed):
        return problem_of_task(header.fault)
    return getattr(header, "problem", None)
