"""A load test's settings: the workload, each client's job and rank, the service, and the timing."""

from typing import Literal

from msgspec import Struct

# Rates and memory are recorded per tenth of the duration, so a longer run needs no more memory.
TENTHS = 10
# The tenths that the report compares. The first is left out, since buffers are still filling.
BEFORE_STALL, STALL, AFTER_STALL = range(1, 4), range(4, 7), range(7, 10)
EARLY, LATE = range(1, 3), range(8, 10)

SideJob = Literal["hung", "crashing", "slow", "new"]
SLOW_ROW_SECONDS = 0.05  # what the slow job's transform takes
FIRST_BATCH_GOAL = 2.0  # seconds, for a new job beside the slow one


class ClientRole(Struct, frozen=True):
    """One client's job and rank, and whether it stalls (stops taking batches) mid-run."""

    job: int
    rank: int
    world_size: int
    stalls: bool

    def __str__(self) -> str:
        return f"rank {self.rank} of job {self.job}"


class Workload(Struct, frozen=True, kw_only=True):
    """The workload. Each field is the command-line option of that name. Times are in seconds."""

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

    def client_roles(self) -> list[ClientRole]:
        """Assigns the clients to jobs round-robin. The last `stalled` clients stall."""
        client_roles = []
        for client in range(self.clients):
            rank, job = divmod(client, self.jobs)
            world_size = len(range(job, self.clients, self.jobs))
            client_roles.append(
                ClientRole(job, rank, world_size, client >= self.clients - self.stalled)
            )
        return client_roles


class ServiceConfig(Struct, frozen=True, kw_only=True):
    """The settings of a service that the load test starts itself, and the faults to inject."""

    workers: int
    hosts: int
    relay: bool
    kill_every: float | None
    pause_every: float | None
    pause_time: float
    restart_broker_every: float | None
    hung_job: bool = False
    crashing_job: bool = False
    slow_job: bool = False
    bad_host: bool = False

    def side_jobs(self) -> list[SideJob]:
        """The jobs that run beside the clients'. A slow one has new ones to be timed beside it."""
        wanted: dict[SideJob, bool] = {
            "hung": self.hung_job,
            "crashing": self.crashing_job,
            "slow": self.slow_job,
            "new": self.slow_job,
        }
        return [kind for kind in wanted if wanted[kind]]

    @property
    def has_faults(self) -> bool:
        return bool(self.kill_every or self.pause_every or self.restart_broker_every)


class TimedPeriod(Struct, frozen=True):
    """The timed part of a run, on the monotonic clock, which all of a machine's processes share."""

    start: float
    seconds: float

    @property
    def end(self) -> float:
        return self.start + self.seconds

    def tenth(self, now: float) -> int:
        """Returns which tenth of the run `now` is in: TENTHS or more once the time is up."""
        return int(TENTHS * (now - self.start) / self.seconds)

    def start_of(self, tenth: int) -> float:
        return self.start + self.seconds * tenth / TENTHS
