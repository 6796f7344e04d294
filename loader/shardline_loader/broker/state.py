"""The scheduler's records of jobs, tasks, hosts and workers.

A job is one dataset of one loader, and a lease is a task that has been handed to a worker. A stream
is a series of tasks that continue one sequential read, as of a compressed shard. Its tasks go to
the worker that has the file open, which is called stream affinity.
"""

from collections import Counter
from dataclasses import dataclass, field

from ..protocol import ClientStats, TaskSpec, WorkerExit

MAX_LEASES = 2  # per worker: the second hides the round trip to the broker
LOSS_SECONDS = 1.0  # how long a message may be in transit before it counts as lost

_STREAMS_REMEMBERED = 1024
_RATE_SECONDS = 3.0
_LONG_SECONDS = 0.04  # next to a task this long, a round trip to the broker costs little
_MUCH_LONGER = 4


@dataclass(slots=True)
class RateCounter:
    """A running total, and its recent rate per second."""

    total: float = 0
    rate: float = 0.0
    _last: float = 0
    _weight: float = 0.0

    def tick(self, seconds: float) -> None:
        """Updates the rate, a moving average, for the `seconds` since the last tick."""
        self._weight = self._weight * _RATE_SECONDS / (_RATE_SECONDS + seconds) + seconds
        self.rate += (self.total - self._last - self.rate * seconds) / self._weight
        self._last = self.total


@dataclass(eq=False, slots=True)
class BrokerTask:
    """A task, which is always in exactly one of four states.

    It is queued, leased to `worker`, sent to the client by `worker` (at `sent_at`), or given up.
    """

    job: "BrokerJob"
    spec: TaskSpec
    worker: "Worker | None" = None
    sent_at: float | None = None
    loss_seconds: float = LOSS_SECONDS
    exits: tuple[WorkerExit, ...] = ()  # of the workers that died while running it
    given_up: bool = False

    def overdue(self, waited: float) -> bool:
        """Whether a message counts as lost after `waited` seconds.

        Each time it does, the limit doubles: the link may only be slow, and more copies would
        congest it further.
        """
        if overdue := waited > self.loss_seconds:
            self.loss_seconds *= 2
        return overdue


@dataclass(eq=False, slots=True)
class BrokerJob:
    """A job with its outstanding tasks and its assigned workers."""

    name: str
    client: bytes
    job_spec: bytes
    max_workers: int
    last_seen: float
    last_probed: float = 0.0
    active: bool = True
    assignment_version: int = 0
    cost: float = 0.01  # a moving average of the seconds per task
    stats: ClientStats | None = None
    finished: RateCounter = field(default_factory=RateCounter)
    tasks: dict[int, BrokerTask] = field(default_factory=dict)
    queue: list[int] = field(default_factory=list)  # the numbers of the queued tasks, sorted
    assigned: list["Worker"] = field(default_factory=list)
    # The worker that reads each stream, least recently used first.
    affinity: dict[int, "Worker"] = field(default_factory=dict)

    def next_for(self, worker: "Worker") -> BrokerTask | None:
        """Returns the earliest queued task that stream affinity lets this assigned worker run."""
        for number in self.queue:
            stream = (task := self.tasks[number]).spec.stream
            if (
                stream is None
                or (self.affinity.get(stream) or self._place_stream(stream)) is worker
            ):
                if stream is not None:
                    self.affinity[stream] = self.affinity.pop(stream)
                return task
        return None

    def _place_stream(self, stream: int) -> "Worker":
        if len(self.affinity) >= _STREAMS_REMEMBERED:
            del self.affinity[next(iter(self.affinity))]
        # Count all of a worker's streams: one that is between two tasks is still open.
        busy = Counter(self.affinity.values())
        self.affinity[stream] = min(
            self.assigned, key=lambda w: (w.in_long_task, busy[w], len(w.leases))
        )
        return self.affinity[stream]

    def take_streams_from(self, worker: "Worker") -> None:
        self.affinity = {
            stream: owner for stream, owner in self.affinity.items() if owner is not worker
        }

    def give_streams_to(self, newcomer: "Worker") -> None:
        """Gives a newly assigned worker an even part of both the busy and the idle streams."""
        wanted = {task.spec.stream for task in self.tasks.values()}
        self._move_streams([stream for stream in self.affinity if stream in wanted], newcomer)
        self._move_streams([stream for stream in self.affinity if stream not in wanted], newcomer)

    def _move_streams(self, streams: list[int], newcomer: "Worker") -> None:
        """Takes streams from the workers that have the most.

        Moves as few as possible, because a moved stream is read again from its start.
        """
        held: dict[Worker, list[int]] = {}
        for stream in streams:
            held.setdefault(self.affinity[stream], []).append(stream)
        taken = 0
        while len(most := max(held.values(), key=len, default=[])) > taken + 1:
            self.affinity[most.pop()] = newcomer
            taken += 1


@dataclass(eq=False, slots=True)
class Host:
    """One supervisor and its workers. `name` is also its address on the broker's socket."""

    name: str
    last_seen: float
    label: str = ""
    draining: bool = False
    workers: dict[bytes, "Worker"] = field(default_factory=dict)
    finished: RateCounter = field(default_factory=RateCounter)
    busy: RateCounter = field(default_factory=RateCounter)  # seconds


@dataclass(eq=False, slots=True)
class Worker:
    """One worker process, with its leases and the jobs that it is assigned to."""

    name: bytes
    host: Host
    endpoint: str
    last_seen: float
    began: float = float("-inf")  # when its current lease, or its idle time, started
    counted_until: float = 0.0  # its host's `busy` includes this worker up to this time
    in_long_task: bool = False
    max_leases: int = MAX_LEASES
    job_specs: set[str] = field(default_factory=set)
    # By lease number, oldest first: the task, and when it was leased.
    leases: dict[int, tuple[BrokerTask, float]] = field(default_factory=dict)
    # Fair queuing among the assigned jobs: the job with the earliest `next_turn` goes first, and
    # each lease moves that job's turn later, in virtual time, by the cost of its tasks.
    virtual_time: float = 0.0
    next_turn: dict[BrokerJob, float] = field(default_factory=dict)

    def has_room_for(self, job: BrokerJob) -> bool:
        """Whether a lease of `job` fits. It must not wait behind another job's long task."""
        if len(self.leases) >= self.max_leases:
            return False
        return not self.in_long_task or all(task.job is job for task, _ in self.leases.values())

    def charge(self, job: BrokerJob) -> None:
        """Accounts for a new lease: delays the job's next turn, and sets `max_leases`.

        No second lease is queued behind a task that is much longer than another job's tasks. A
        client consumes results in order, so one task stuck there would stall its job on every
        worker.
        """
        self.virtual_time = max(self.virtual_time, self.next_turn[job])
        self.next_turn[job] = self.virtual_time + job.cost
        long = job.cost > _LONG_SECONDS and any(
            other.tasks and job.cost > _MUCH_LONGER * other.cost for other in self.next_turn
        )
        self.max_leases = 1 if long else MAX_LEASES

    def count_busy_time(self, now: float) -> None:
        self.host.busy.total += now - self.counted_until if self.leases else 0.0
        self.counted_until = now
