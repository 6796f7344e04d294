"""The broker's records of jobs, tasks, hosts and workers."""

from collections import Counter
from dataclasses import dataclass, field

from ..protocol import ClientStats, TaskSpec, WorkerExit

DEPTH = 2  # leases per worker: the second hides the round trip to the broker
PATIENCE = 1.0  # how long a message may be under way before it counts as lost

_STREAMS_REMEMBERED = 1024
_RATE_SECONDS = 3.0
_LONG_SECONDS = 0.04  # beside such a task, a round trip to the broker costs little
_MUCH_LONGER = 4


@dataclass(slots=True)
class Count:
    total: float = 0
    rate: float = 0.0
    _last: float = 0
    _weight: float = 0.0

    def tick(self, seconds: float) -> None:
        """The rate is a mean in which the past fades."""
        self._weight = self._weight * _RATE_SECONDS / (_RATE_SECONDS + seconds) + seconds
        self.rate += (self.total - self._last - self.rate * seconds) / self._weight
        self._last = self.total


@dataclass(eq=False, slots=True)
class BrokerTask:
    """It is queued, or else leased to `worker`, or else sent by `worker`, or else given up."""

    job: "BrokerJob"
    order: TaskSpec
    worker: "Worker | None" = None
    sent_at: float | None = None
    patience: float = PATIENCE
    deaths: tuple[WorkerExit, ...] = ()  # of the workers that were running it
    given_up: bool = False

    def overdue(self, waited: float) -> bool:
        """Each yes doubles the patience: it may be a slow link, which more copies would choke."""
        if overdue := waited > self.patience:
            self.patience *= 2
        return overdue


@dataclass(eq=False, slots=True)
class BrokerJob:
    name: str
    client: bytes
    job_spec: bytes
    seats: int  # the size that its crew may have
    heard: float
    probed: float = 0.0
    active: bool = True
    roster: int = 0
    cost: float = 0.01  # the seconds that its tasks have been taking
    pulse: ClientStats | None = None
    finished: Count = field(default_factory=Count)
    tasks: dict[int, BrokerTask] = field(default_factory=dict)
    queue: list[int] = field(default_factory=list)
    crew: list["Worker"] = field(default_factory=list)
    homes: dict[int, "Worker"] = field(default_factory=dict)  # by stream, least recent first

    def next_for(self, worker: "Worker") -> BrokerTask | None:
        """The earliest queued task that this worker of the crew may run."""
        for number in self.queue:
            stream = (task := self.tasks[number]).order.stream
            if stream is None or (self.homes.get(stream) or self._house(stream)) is worker:
                if stream is not None:
                    self.homes[stream] = self.homes.pop(stream)
                return task
        return None

    def _house(self, stream: int) -> "Worker":
        if len(self.homes) >= _STREAMS_REMEMBERED:
            del self.homes[next(iter(self.homes))]
        # All its streams count: one that is between two tasks is still open.
        busy = Counter(self.homes.values())
        self.homes[stream] = min(self.crew, key=lambda w: (w.hogged, busy[w], len(w.leases)))
        return self.homes[stream]

    def evict(self, worker: "Worker") -> None:
        self.homes = {stream: home for stream, home in self.homes.items() if home is not worker}

    def welcome(self, newcomer: "Worker") -> None:
        """It gets a share of the streams that are wanted now, and of the others."""
        wanted = {task.order.stream for task in self.tasks.values()}
        self._share_out([stream for stream in self.homes if stream in wanted], newcomer)
        self._share_out([stream for stream in self.homes if stream not in wanted], newcomer)

    def _share_out(self, streams: list[int], newcomer: "Worker") -> None:
        """Take from those with the most, sparingly: a moved stream is read again from its start."""
        held: dict[Worker, list[int]] = {}
        for stream in streams:
            held.setdefault(self.homes[stream], []).append(stream)
        taken = 0
        while len(most := max(held.values(), key=len, default=[])) > taken + 1:
            self.homes[most.pop()] = newcomer
            taken += 1


@dataclass(eq=False, slots=True)
class Host:
    """A supervisor. Its name is also its address on the broker's socket."""

    name: str
    heard: float
    label: str = ""
    draining: bool = False
    workers: dict[bytes, "Worker"] = field(default_factory=dict)
    finished: Count = field(default_factory=Count)
    busy: Count = field(default_factory=Count)  # seconds


@dataclass(eq=False, slots=True)
class Worker:
    name: bytes
    host: Host
    endpoint: str
    heard: float
    began: float = float("-inf")  # its first lease or, if it has none, its rest
    booked: float = 0.0  # its host's `busy` is counted up to this time
    hogged: bool = False  # by one long task
    depth: int = DEPTH
    job_specs: set[str] = field(default_factory=set)
    leases: dict[int, tuple[BrokerTask, float]] = field(default_factory=dict)
    # It shares out its time by a clock: each job that it serves is next due at some reading.
    clock: float = 0.0
    due: dict[BrokerJob, float] = field(default_factory=dict)

    def has_room_for(self, job: BrokerJob) -> bool:
        """No job waits behind another's long task."""
        if len(self.leases) >= self.depth:
            return False
        return not self.hogged or all(task.job is job for task, _ in self.leases.values())

    def charge(self, job: BrokerJob) -> None:
        """For a new lease. None follows a task that is much longer than another job's.

        A client takes its chunks in order, so one task stuck there would idle that job everywhere.
        """
        self.clock = max(self.clock, self.due[job])
        self.due[job] = self.clock + job.cost
        long = job.cost > _LONG_SECONDS and any(
            other.tasks and job.cost > _MUCH_LONGER * other.cost for other in self.due
        )
        self.depth = 1 if long else DEPTH

    def book(self, now: float) -> None:
        self.host.busy.total += now - self.booked if self.leases else 0.0
        self.booked = now
