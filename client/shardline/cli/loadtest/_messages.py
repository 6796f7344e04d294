"""What a load test and its client processes tell each other."""

from multiprocessing.connection import Connection
from typing import TypeAlias

from msgspec import Struct, field, msgpack

from ._delivery_check import Receipt
from ._settings import TENTHS, Plan, Seat, Span
from ._statistics import Waits


class Access(Struct, frozen=True):
    """With neither `key` nor `key_file`, a loader finds the key as it always does."""

    address: str
    key: str | None = None
    key_file: bytes | None = None


class Assignment(Struct, frozen=True, tag=True):
    plan: Plan
    seat: Seat
    access: Access
    prefix: bytes


class Orders(Struct, frozen=True, tag=True):
    """Each replaces the one before."""

    span: Span
    limit: int  # the first epoch that may not be begun
    final: bool  # if so, every epoch before `limit` is to be read


class Ready(Struct, frozen=True, tag=True):
    """The client has had a first batch, and waits for the clock to start."""


class Tally(Struct, tag=True):
    """A client's figures for the timed part so far."""

    rows: list[int] = field(default_factory=lambda: [0] * TENTHS)
    waits: Waits = field(default_factory=Waits)
    first_waits: Waits = field(default_factory=Waits)  # those for an epoch's first batch


class Stopped(Struct, frozen=True, tag=True):
    """The time is up, and the client has finished the epochs that it began."""

    epochs: int


class Failed(Struct, frozen=True, tag=True):
    message: str


Note: TypeAlias = Assignment | Orders | Ready | Tally | Receipt | Stopped | Failed

_decoder: "msgpack.Decoder[Note]" = msgpack.Decoder(Note)


def send(pipe: "Connection[bytes, bytes]", note: Note) -> None:
    pipe.send_bytes(msgpack.encode(note))


def receive(pipe: "Connection[bytes, bytes]") -> Note | None:
    """None once the other end is gone."""
    try:
        return _decoder.decode(pipe.recv_bytes())
    except (EOFError, OSError):
        return None
