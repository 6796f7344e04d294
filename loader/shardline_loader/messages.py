"""What broker, clients, workers and supervisors say to each other.

A message is a msgpack header, and then any frames that it carries. Any message may be lost.
"""

from typing import TypeAlias

from msgspec import Struct, msgpack


class _Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class Order(Struct, frozen=True, array_like=True):
    task: int
    body: bytes
    stream: int | None  # a job's tasks with the same stream go to the same worker


class Want(_Message, frozen=True):
    """Client to broker: every task that a job still wants. The lowest is needed first.

    Bodies and recipe are sent once, and again when a Status says that the broker lacks them.
    `waiting` says that the client has read all that reached it, and asks for a Status.
    """

    job: str
    tasks: list[int]
    orders: list[Order]
    recipe: bytes | None
    roster: int
    waiting: bool


class Leave(_Message, frozen=True):
    """Client to broker: the job is over."""

    job: str


class Status(_Message, frozen=True):
    """Broker to client. `roster` changes when the workers' `endpoints` do."""

    job: str
    lacks_recipe: bool
    lacks_tasks: list[int]
    roster: int
    endpoints: list[str]


class Death(Struct, frozen=True, array_like=True):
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
    death: Death


class Lease(_Message, frozen=True):
    """Broker to worker: run this task for this client."""

    lease: int
    client: bytes
    job: str
    task: int
    body: bytes
    recipe: bytes | None


class Ready(_Message, frozen=True):
    """Worker to broker, after each lease and, with `finished` None, now and then while idle."""

    host: str
    endpoint: str
    jobs: list[str]  # whose recipes it has
    finished: int | None


class Reply(_Message, frozen=True):
    """Worker to client. It carries a task's answer."""

    job: str
    task: int


class Relay(_Message, frozen=True):
    """Worker to broker: pass this reply on, as its client is not connected to the worker."""

    client: bytes
    reply: Reply


class Roll(_Message, frozen=True):
    """Supervisor to broker: its workers that are running, however busy, and those that died."""

    host: str
    running: list[bytes]
    deaths: list[Death]


Message: TypeAlias = Want | Leave | Status | Crashed | Lease | Ready | Reply | Relay | Roll

encode = msgpack.Encoder().encode
decode = msgpack.Decoder(Message).decode
