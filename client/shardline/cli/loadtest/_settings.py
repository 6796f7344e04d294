"""What a load test is to do: its settings, each client's seat, and the parts of its time."""

from typing import Literal

from msgspec import Struct

# Rates and memory are kept by tenth of the duration, so that a longer run holds no more.
TENTHS = 10
# The first tenth is left out of comparisons, since buffers are still filling.
BEFORE_STALL, STALL, AFTER_STALL = range(1, 4), range(4, 7), range(7, 10)
EARLY, LATE = range(1, 3), range(8, 10)


class Seat(Struct, frozen=True):
    """A client's place in the test."""

    job: int
    rank: int
    world_size: int
    stalls: bool

    def __str__(self) -> str:
        return f"rank {self.rank} of job {self.job}"


class Plan(Struct, frozen=True, kw_only=True):
    """The command's options say what these are. Times are seconds."""

    clients: int
    jobs: int
    stalled: int
    duration: float
    step_time: float
    batch_size: int
    shuffle: int
    records: int
    record_bytes: int
    work: float
    work_kind: Literal["cpu", "sleep"]
    seed: int
    timeout: float

    def seats(self) -> list[Seat]:
        """Clients are dealt to the jobs in turn, and the last ones stall."""
        seats = []
        for client in range(self.clients):
            rank, job = divmod(client, self.jobs)
            world_size = len(range(job, self.clients, self.jobs))
            seats.append(Seat(job, rank, world_size, client >= self.clients - self.stalled))
        return seats


class Pool(Struct, frozen=True, kw_only=True):
    """The service that a load test starts for itself, and what it does to it."""

    workers: int
    hosts: int
    relay: bool
    kill_every: float | None
    pause_every: float | None
    pause_time: float
    restart_broker_every: float | None

    @property
    def has_faults(self) -> bool:
        return bool(self.kill_every or self.pause_every or self.restart_broker_every)


class Span(Struct, frozen=True):
    """The timed part of a run, on the monotonic clock, which all of a machine's processes share."""

    start: float
    seconds: float

    @property
    def end(self) -> float:
        return self.start + self.seconds

    def tenth(self, now: float) -> int:
        """It is TENTHS or more once the time is up."""
        return int(TENTHS * (now - self.start) / self.seconds)

    def start_of(self, tenth: int) -> float:
        return self.start + self.seconds * tenth / TENTHS
