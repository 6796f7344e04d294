"""The messages between a load test's main process and its clients, sent as msgpack over pipes.

1. The main process sends an `Assignment`. The client answers `Ready` after its first batch.
2. When all are ready, the main process sends `Schedule`, which starts the timed part.
3. The client sends a `ClientCounters` about once a second, and an `EpochReport` after each epoch.
4. When the time is up, the client sends `Stopped`. The last `Schedule` then says how many epochs
all ranks of the job must finish.

A side job gets a `SideAssignment`, answers `Ready`, and starts with the `Schedule`. It then sends a
`Try` for each loader that it opens, until it is killed.

A client or side job that hits an unexpected error sends `Failed`.
"""

import os
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct, field, msgpack

from ._delivery_check import EpochReport
from ._settings import TENTHS, ClientRole, SideJob, TimedPeriod, Workload
from ._statistics import WaitHistogram


class ServiceAccess(Struct, frozen=True):
    """How a client connects to the broker. With no `key` or `key_file`, it uses the default key."""

    address: str
    key: str | None = None
    key_file: bytes | None = None

    @property
    def auth_key(self) -> Path | str | None:
        return Path(os.fsdecode(self.key_file)) if self.key_file else self.key


class Assignment(Struct, frozen=True, tag=True):
    """The first message to a client: the settings, its job and rank, and where the data is."""

    workload: Workload
    client_role: ClientRole
    access: ServiceAccess
    prefix: bytes  # of the shards' paths


class SideAssignment(Struct, frozen=True, tag=True):
    """The first message to a side job."""

    workload: Workload
    kind: SideJob
    access: ServiceAccess
    prefix: bytes


class Try(Struct, frozen=True, tag=True):
    """A side job's loader has given its first batch, or has failed as it was meant to."""

    seconds: float  # since the loader was made
    error: str | None = None
    expected: bool = True  # false if the error is of another kind, or names no record


class Schedule(Struct, frozen=True, tag=True):
    """Tells a client when the timed part is, and how far it may read. Replaces any earlier one."""

    span: TimedPeriod
    limit: int  # the first epoch that the client may not begin
    final: bool  # if true, the client must read every epoch before `limit`, and then exit


class Ready(Struct, frozen=True, tag=True):
    """The client has received its first batch, and waits for the timed part to start."""


class ClientCounters(Struct, tag=True):
    """A client's row counts and wait times, from the start of the timed part until now."""

    rows: list[int] = field(default_factory=lambda: [0] * TENTHS)  # by tenth of the run
    waits: WaitHistogram = field(default_factory=WaitHistogram)
    first_waits: WaitHistogram = field(default_factory=WaitHistogram)  # epochs' first batches


class Stopped(Struct, frozen=True, tag=True):
    """The time is up, and the client has finished the epochs that it began."""

    epochs: int


class Failed(Struct, frozen=True, tag=True):
    """The client has hit a Shardline error, and is exiting."""

    message: str


ToProgram: TypeAlias = Assignment | SideAssignment | Schedule
FromProgram: TypeAlias = Ready | ClientCounters | EpochReport | Stopped | Try | Failed
Message: TypeAlias = ToProgram | FromProgram

_decoder: "msgpack.Decoder[Message]" = msgpack.Decoder(Message)


def send(pipe: "Connection[bytes, bytes]", note: Message) -> None:
    pipe.send_bytes(msgpack.encode(note))


def receive(pipe: "Connection[bytes, bytes]") -> Message | None:
    """Returns the next message, or None once the other end has closed the pipe."""
    try:
        return _decoder.decode(pipe.recv_bytes())
    except (EOFError, OSError):
        return None
