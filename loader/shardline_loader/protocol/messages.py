"""What broker, clients, workers and supervisors say to each other.

A message is a header, and then any frames that it carries. The header is the protocol's number, in
a byte that every release will have, and then msgpack. Any message may be lost.
"""

from typing import TypeAlias

from msgspec import DecodeError, Struct, msgpack

from .reports import BrokerReport, ClientStats, HostReport, JobReport

PROTOCOL = 2


class _Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class TaskSpec(Struct, frozen=True, array_like=True):
    task: int
    body: bytes
    stream: int | None  # a job's tasks with the same stream go to the same worker


class TaskRequest(_Message, frozen=True):
    """Client to broker: every task that a job still wants. The lowest is needed first.

    Bodies and recipe are sent once, and again when a Status says that the broker lacks them.
    `waiting` says that the client has read all that reached it, and asks for a Status. `as_of` is
    the time in the last one that it read, since a busy broker may handle this message late.
    """

    job: str
    tasks: list[int]
    orders: list[TaskSpec]
    job_spec: bytes | None
    roster: int
    waiting: bool
    workers: int  # the most that should serve it
    as_of: float
    pulse: ClientStats | None = None


class Leave(_Message, frozen=True):
    """Client to broker: the job is over."""

    job: str


class Status(_Message, frozen=True):
    """Broker to client. `roster` changes when the job's crew does."""

    job: str
    lacks_job_spec: bool
    lacks_tasks: list[int]
    roster: int
    workers: int  # in the crew
    endpoints: list[str]  # where answers may come from
    time: float


class WorkerExit(Struct, frozen=True, array_like=True):
    """How a worker ended (minus the signal, or its exit code), and where. -1 is unknown."""

    worker: bytes
    code: int
    lease: int = -1
    shard: int = -1
    record: int = -1
    offset: int = -1


class Crashed(_Message, frozen=True):
    """Broker to client: this task keeps killing workers, and is not leased again."""

    job: str
    task: int
    death: WorkerExit


class Lease(_Message, frozen=True):
    """Broker to worker: run this task for this client."""

    lease: int
    client: bytes
    job: str
    task: int
    body: bytes
    job_spec: bytes | None


class Ready(_Message, frozen=True):
    """Worker to broker, after each lease and, with `finished` None, now and then while idle."""

    host: str
    endpoint: str  # empty if it answers only by way of the broker
    jobs: list[str]  # whose recipes it has
    finished: int | None


class Forget(_Message, frozen=True):
    """Broker to worker: it no longer serves these jobs."""

    jobs: list[str]


class Reply(_Message, frozen=True):
    """Worker to client. It carries a task's answer."""

    job: str
    task: int


class Relay(_Message, frozen=True):
    """Worker to broker: pass this reply on, as its client is not connected to the worker."""

    client: bytes
    reply: Reply


class Heartbeat(_Message, frozen=True):
    """Supervisor to broker: its workers that are running, however busy, and those that died."""

    host: str
    running: list[bytes]
    deaths: list[WorkerExit]
    label: str = ""
    draining: bool = False  # they should get no more leases


class Probe(_Message, frozen=True):
    """Is the other end still there? The broker answers one, and needs no answer to its own."""


class Echo(_Message, frozen=True):
    """The broker's answer to a Probe or a Heartbeat. `drained`: that host's workers may now end."""

    drained: bool = False


class ReportRequest(_Message, frozen=True):
    """Anyone to broker: send a Report."""


class Report(_Message, frozen=True):
    broker: BrokerReport
    hosts: list[HostReport]
    jobs: list[JobReport]


class OtherProtocol(Struct, frozen=True):
    """What a message of another protocol decodes to. The broker answers it with an Echo."""

    protocol: int


_ToBroker: TypeAlias = TaskRequest | Leave | Ready | Relay | Heartbeat | Probe | ReportRequest
_FromBroker: TypeAlias = Status | Crashed | Lease | Forget | Reply | Echo | Report
Message: TypeAlias = _ToBroker | _FromBroker

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Message).decode


def encode(message: Message) -> bytes:
    return bytes((PROTOCOL,)) + _encode(message)


def decode(header: bytes) -> Message | OtherProtocol:
    """Raises DecodeError, whatever is wrong."""
    if header and header[0] != PROTOCOL:
        return OtherProtocol(header[0])
    try:
        message: Message = _decode(memoryview(header)[1:])
    except (UnicodeDecodeError, RecursionError) as error:
        raise DecodeError(type(error).__name__) from None
    return message
