"""The service's messages, and their encoding.

A client (a Loader) submits the tasks of a job (one dataset) to the broker. The broker leases each
task to a worker: it lends the task, and can give it to another worker if the first one fails. The
worker sends the result straight to the client. A supervisor runs the workers of one host.

On the wire, a message is a header followed by any data frames. The header is one byte with the
protocol version, which every release will keep, and then msgpack. Any message may be lost.
"""

from typing import Annotated, TypeAlias

from msgspec import DecodeError, Meta, Struct, msgpack

from .reports import STUCK_SECONDS, BrokerReport, ClientStats, HostReport, JobReport, Problem

PROTOCOL = 5

# A job spec in pieces. They travel as frames, so that the broker passes them on without a copy.
JobSpecPieces: TypeAlias = list[memoryview]


class _Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class SharedBlock(Struct, frozen=True, array_like=True, gc=False):
    """Locates a block in a local service's shared memory: see memory/blocks.py."""

    segment: tuple[int, int]  # the offset and size of the part of the file to map
    offset: int  # within the segment
    size: int
    stamp: int  # differs for each use of the block


class TaskSpec(Struct, frozen=True, array_like=True):
    """One task: its number within the job, and an encoded body that only workers decode."""

    task: int
    body: bytes
    stream: int | None  # tasks that continue one sequential read share a stream, and a worker
    into: SharedBlock | None = None  # where the worker may write the result
    avoid: list[str] = []  # hosts that must not run it; a longer list replaces the task
    transforms: bool = False  # whether it runs the user's code on rows


class TaskRequest(_Message, frozen=True):
    """Client to broker: lists every task that a job still needs, replacing the previous list.

    Attributes:
        job: The job's name.
        tasks: The numbers of the tasks. The lowest is needed first.
        specs, job_spec: Sent once, and again if a Status says that the broker lacks them.
        assignment_version: From the last Status. If it is out of date, the broker sends a new one.
        waiting: The client has read all that reached it and is blocked. Asks for a Status.
        max_workers: The most workers to assign to the job.
        as_of: The `time` of the last Status that the client read. The broker judges lost results
            against this time, since a busy broker may handle this message late.
        stats: The loader's statistics, for `shardline status`.
        unfit: By name, the hosts that failed at tasks which another host then ran.
    """

    job: str
    tasks: list[int]
    specs: list[TaskSpec]
    job_spec: JobSpecPieces | None
    assignment_version: int
    waiting: bool
    max_workers: Annotated[int, Meta(ge=0)]
    as_of: float
    stats: ClientStats | None = None
    unfit: dict[str, Problem] = {}


class Leave(_Message, frozen=True):
    """Client to broker: the job is over."""

    job: str


class LongTask(Struct, frozen=True, array_like=True):
    """A lease that a worker has been running for a while, and its record. -1 means unknown."""

    worker: bytes
    seconds: float
    seconds_at_record: float
    lease: int
    shard: int = -1
    record: int = -1
    offset: int = -1

    @property
    def stuck(self) -> bool:
        return self.seconds_at_record > STUCK_SECONDS


class Status(_Message, frozen=True):
    """Broker to client: which workers serve a job, and what the client must send again.

    `assignment_version` changes whenever the job's assigned workers do.
    """

    job: str
    lacks_job_spec: bool
    lacks_tasks: list[int]
    assignment_version: int
    workers: int  # how many are assigned to the job
    endpoints: list[str]  # the workers that the client should connect to for results
    time: float
    unserved: list[int] = []  # the tasks that avoid every host
    long_tasks: dict[int, LongTask] = {}  # by task


class WorkerExit(Struct, frozen=True, array_like=True):
    """How a worker process ended, and which record it was processing.

    `code` is the exit code, or minus the signal number. In the later fields, -1 means unknown.
    """

    worker: bytes
    code: int
    lease: int = -1
    shard: int = -1
    record: int = -1
    offset: int = -1
    stopped: bool = False  # by its supervisor, as an Echo asked


class Crashed(_Message, frozen=True):
    """Broker to client: this task keeps killing workers, and is not leased again."""

    job: str
    task: int
    worker_exit: WorkerExit


class Lease(_Message, frozen=True):
    """Broker to worker: run this task for this client."""

    lease: int
    client: bytes
    job: str
    task: int
    body: bytes
    job_spec: JobSpecPieces | None
    into: SharedBlock | None = None


class Ready(_Message, frozen=True):
    """Worker to broker: sent after each lease, and periodically while idle."""

    host: str
    endpoint: str  # where clients connect; empty if all results are relayed by the broker
    jobs: list[str]  # the jobs whose specs the worker has
    finished: int | None  # the lease that just ended
    spare: bool = False  # it was started for jobs whose own workers are in long tasks


class Forget(_Message, frozen=True):
    """Broker to worker: drop these jobs, which the worker is no longer assigned to."""

    jobs: list[str]


class Reply(_Message, frozen=True):
    """Worker to client: a task's result, which is in the frames after this header.

    If the lease came with a block of shared memory, `stored` has the (offset, size) of each of the
    result's arrays in that block, or None for an array that is sent as a frame.
    """

    job: str
    task: int
    stored: list[tuple[int, int] | None] | None = None
    host: str = ""  # empty in a local service, which has no other host to try


class Relay(_Message, frozen=True):
    """Worker to broker: pass this reply on, as its client is not connected to the worker."""

    client: bytes
    reply: Reply


class Heartbeat(_Message, frozen=True):
    """Supervisor to broker: the workers that are running, however busy, and those that exited."""

    host: str
    running: list[bytes]
    exits: list[WorkerExit]
    label: str = ""
    draining: bool = False  # the host is shutting down, so its workers get no more leases
    long_tasks: list[LongTask] = []


class Probe(_Message, frozen=True):
    """Checks that a peer is still connected. The broker answers with an Echo; others needn't."""


class Echo(_Message, frozen=True):
    """The broker's answer to a Probe or a Heartbeat.

    Attributes:
        drained: A draining supervisor's workers have finished, and may be stopped.
        spares: How many spare workers the supervisor should be running.
        stop: Workers to kill, each only if it is still at this lease (-1 for none).
    """

    drained: bool = False
    spares: int = 0
    stop: dict[bytes, int] = {}


class ReportRequest(_Message, frozen=True):
    """Anyone to broker: send a Report."""


class Report(_Message, frozen=True):
    """The broker's answer to a ReportRequest: statistics on itself, its hosts and its jobs."""

    broker: BrokerReport
    hosts: list[HostReport]
    jobs: list[JobReport]


class OtherProtocol(Struct, frozen=True):
    """The decoded form of a message of another protocol version. The broker sends an Echo."""

    protocol: int


_ToBroker: TypeAlias = TaskRequest | Leave | Ready | Relay | Heartbeat | Probe | ReportRequest
_FromBroker: TypeAlias = Status | Crashed | Lease | Forget | Reply | Echo | Report
Message: TypeAlias = _ToBroker | _FromBroker

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Message).decode


def encode(message: Message) -> bytes:
    return bytes((PROTOCOL,)) + _encode(message)


def decode(header: bytes) -> Message | OtherProtocol:
    """Decodes a header. Any malformed input raises DecodeError."""
    if header and header[0] != PROTOCOL:
        return OtherProtocol(header[0])
    try:
        message: Message = _decode(memoryview(header)[1:])
    except (UnicodeDecodeError, RecursionError) as error:
        raise DecodeError(type(error).__name__) from None
    return message
