"""What follows when workers die in a task: the job is held back, and the task may be given up."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass

from ..protocol import Problem, WorkerExit

# How many workers may die on one task before it is given up. Kills get higher limits than crashes:
# they mostly come from outside, although a task that exhausts the memory also ends in one.
_CRASHES, _KILLS_AT_ONE_RECORD, _KILLS = 2, 6, 16
_KILL_CODES = {-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.125, 4.0
_BLAME_SECONDS = 300.0
HOST_PROBLEM = Problem("software", "its workers crash in tasks that other hosts can run.")


def is_tasks_fault(exits: Sequence[WorkerExit]) -> bool:
    """Whether the last of these deaths in one task is likely to come from the task itself."""
    return exits[-1].code not in _KILL_CODES or _kills_at_last_record(exits) > 1


def is_hosts_fault(times: Sequence[float], now: float) -> bool:
    """For a host whose crashed tasks were finished elsewhere at these times."""
    return len(times) > 1 and now - times[-2] < _BLAME_SECONDS


def should_give_up(exits: Sequence[WorkerExit]) -> bool:
    kills = sum(each.code in _KILL_CODES for each in exits)
    return (
        len(exits) - kills >= _CRASHES
        or _kills_at_last_record(exits) >= _KILLS_AT_ONE_RECORD
        or kills >= _KILLS
    )


def _kills_at_last_record(exits: Sequence[WorkerExit]) -> int:
    place = exits[-1].shard, exits[-1].record
    return sum(
        each.code in _KILL_CODES and each.record >= 0 and (each.shard, each.record) == place
        for each in exits
    )


@dataclass(slots=True)
class Hold:
    """Limits a job that has crashed a worker, since other jobs lose that worker too.

    The job runs one task at a time, and one more for each that finishes, so a single crash costs it
    little. After each further crash it starts over, following a pause that doubles.
    """

    since: float  # the last crash that counted
    tasks: int = 1
    pause: float = 0.0

    def allows(self, running: int, now: float) -> bool:
        return running < self.tasks and now >= self.since + self.pause

    def note_crash(self, leased_at: float, now: float) -> None:
        """Tasks that were already running at the last crash don't count again."""
        if leased_at >= self.since:
            self.since, self.tasks = now, 1
            self.pause = min(max(2 * self.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
