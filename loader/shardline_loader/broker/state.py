"""The scheduler's records of jobs, tasks, hosts and workers.

A job is one dataset of one loader, and a lease is a task that has been handed to a worker. A stream
is a series of tasks that continue one sequential read, as of a compressed shard. Its tasks go to
the worker that has the file open, which is called stream affinity.
"""

from collections import Counter
from dataclasses import dataclass, field

from ..protocol import ClientStats, JobSpecPieces, LongTask, Problem, TaskSpec, WorkerExit
from .crashes import Hold

MAX_LEASES = 2  # per worker: the second hides the round trip to the broker
LOSS_SECONDS = 1.0  # how long a message may be in transit before it counts as lost
WORKER_TIMEOUT = 5.0
LONG_SECONDS = 1.0  # a task must be this long to be worth a new process, or a repeated lease

_STREAMS_REMEMBERED = 1024
_RATE_SECONDS = 3.0
_ROUND_TRIP_SECONDS = 0.04  # next to a task this long, a round trip to the broker costs little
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
    crashed_on: "Host | None" = None  # avoided if there is another, as it may be at fault
    given_up: bool = False

    @property
    def wanted(self) -> bool:
        return self.job.tasks.get(self.spec.task) is self

    def accepts(self, host: "Host") -> bool:
        return host is not self.crashed_on and host.name not in self.spec.avoid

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
    job_spec: JobSpecPieces
    max_workers: int
    last_seen: float
    last_probed: float = 0.0
    active: bool = True
    assignment_version: int = 0
    cost: float = 0.01  # a moving average of the seconds per task
    longest: float = 0.0  # the longest that a task has run, since one last finished
    worked: float = 0.0  # the seconds of all finished tasks
    stats: ClientStats | None = None
    finished: RateCounter = field(default_factory=RateCounter)
    tasks: dict[int, BrokerTask] = field(default_factory=dict)
    queue: list[int] = field(default_factory=list)  # the numbers of the queued tasks, sorted
    assigned: list["Worker"] = field(default_factory=list)
    # Those of `assigned` that are beyond the job's usual workers, and when it last needed each.
    borrowed: dict["Worker", float] = field(default_factory=dict)
    unfit: dict[str, Problem] = field(default_factory=dict)  # by host name
    # By host name, the times at which another host finished a task that had crashed there.
    crashes: dict[str, list[float]] = field(default_factory=dict)
    hold: Hold | None = None
    tried: bool = False  # whether a task with its transforms has finished
    # The worker that reads each stream, least recently used first.
    affinity: dict[int, "Worker"] = field(default_factory=dict)

    @property
    def task_seconds(self) -> float:
        """How long its next task is likely to take."""
        return max(self.cost, self.longest)

    @property
    def slow(self) -> bool:
        return self.task_seconds > LONG_SECONDS

    def is_held_from(self, worker: "Worker", now: float) -> bool:
        """Whether it must not start another task there, for the sake of other loaders.

        A new job tries its transforms on one worker first, in case they crash or hang, and a slow
        one uses a spare only to make any progress at all.
        """
        if self.hold and not self.hold.allows(self.running(), now):
            return True
        if self.slow:
            return worker.spare and self.running() > 0
        return (
            not self.tried
            and (worker.spare or any(other.client != self.client for other in worker.next_turn))
            and any(task.worker and task.spec.transforms for task in self.tasks.values())
        )

    def running(self) -> int:
        """How many of its tasks are leased."""
        return sum(bool(task.worker) and task.sent_at is None for task in self.tasks.values())

    def next_for(self, worker: "Worker", now: float) -> BrokerTask | None:
        """Returns the earliest queued task that this assigned worker may run."""
        if self.is_held_from(worker, now):
            return None
        for number in self.queue:
            if not (task := self.tasks[number]).accepts(worker.host):
                continue
            if (stream := task.spec.stream) is None:
                return task
            owner = self.affinity.get(stream)
            if owner is None or not task.accepts(owner.host):
                owner = self._place_stream(stream, task, now)
            if owner is worker:
                self.affinity[stream] = self.affinity.pop(stream)
                return task
        return None

    def _place_stream(self, stream: int, task: BrokerTask, now: float) -> "Worker":
        if len(self.affinity) >= _STREAMS_REMEMBERED:
            del self.affinity[next(iter(self.affinity))]
        # Count all of a worker's streams: one that is between two tasks is still open.
        busy = Counter(self.affinity.values())
        self.affinity[stream] = min(
            (worker for worker in self.assigned if task.accepts(worker.host)),
            key=lambda w: (w.blocks(self, now, LONG_SECONDS), busy[w], len(w.leases)),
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
    last_staffed: float  # when it joined, or last had a worker
    label: str = ""
    draining: bool = False
    workers: dict[bytes, "Worker"] = field(default_factory=dict)
    finished: RateCounter = field(default_factory=RateCounter)
    busy: RateCounter = field(default_factory=RateCounter)  # seconds
    long_tasks: dict[int, LongTask] = field(default_factory=dict)  # by lease
    problems: dict[Problem, float] = field(default_factory=dict)  # when each was last reported
    spare_wanted_at: float = float("-inf")

    @property
    def serving(self) -> bool:
        return bool(self.workers) and not self.draining

    def spares(self) -> list["Worker"]:
        return [worker for worker in self.workers.values() if worker.spare]


@dataclass(eq=False, slots=True)
class Worker:
    """One worker process, with its leases and the jobs that it is assigned to."""

    name: bytes
    host: Host
    endpoint: str
    last_seen: float
    spare: bool = False  # it serves only the jobs that borrow it
    reserved: bool = False  # its host's last spare, which serves only jobs with short tasks
    evicted: int | None = None  # the lease in which a reserved spare is to be killed
    job_spec_due: float = float("-inf")  # by when the last job spec should have reached it
    began: float = float("-inf")  # when its current lease, or its idle time, started
    counted_until: float = 0.0  # its host's `busy` includes this worker up to this time
    job_specs: set[str] = field(default_factory=set)
    # By lease number, oldest first: the task, and when it was leased.
    leases: dict[int, tuple[BrokerTask, float]] = field(default_factory=dict)
    # The last few leases that were taken for lost. It may still get them, and run them.
    lost_leases: dict[int, BrokerTask] = field(default_factory=dict)
    # Fair queuing among the assigned jobs: the job with the earliest `next_turn` goes first, and
    # each lease moves that job's turn later, in virtual time, by the cost of its tasks.
    virtual_time: float = 0.0
    next_turn: dict[BrokerJob, float] = field(default_factory=dict)

    def blocks(self, job: BrokerJob, now: float, worth: float) -> bool:
        """The rule for long tasks: whether `job` should do without this worker for now.

        That is so while it runs another loader's task that has taken, or is likely to take, much
        longer than the job's own, and longer than the seconds that avoiding it is `worth`. A client
        consumes results in order, so one task that waited here would stall its job on every worker.
        """
        for task, _ in self.leases.values():
            seconds = max(task.job.cost, now - self.began)
            long = seconds > max(worth, _MUCH_LONGER * job.task_seconds)
            return long and task.job.client != job.client
        return False

    def has_room_for(self, job: BrokerJob, now: float) -> bool:
        """Whether a lease of `job` fits. In a blocked job's turn, the second slot stays empty."""
        if not 0 < len(self.leases) < MAX_LEASES:
            return not self.leases
        own = self.next_turn[job]
        return not any(
            turn <= own and other.tasks and self.blocks(other, now, _ROUND_TRIP_SECONDS)
            for other, turn in self.next_turn.items()
        )

    def charge(self, job: BrokerJob) -> None:
        """Accounts for a new lease, by delaying the job's next turn."""
        self.virtual_time = max(self.virtual_time, self.next_turn[job])
        self.next_turn[job] = self.virtual_time + job.cost

    def count_busy_time(self, now: float) -> None:
        self.host.busy.total += now - self.counted_until if self.leases else 0.0
        self.counted_until = now
