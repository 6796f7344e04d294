"""The errors that users see, and the form in which they cross from a worker to the trainer."""

from typing import Self

from msgspec import Struct


class Error(Exception):
    """The base of Shardline's errors."""


class CorruptRecord(Error):
    """A shard is damaged. `offset` counts bytes, after inflating if the shard is compressed."""

    def __init__(self, message: str, path: str = "", offset: int = 0) -> None:
        super().__init__(message)
        self.path = path
        self.offset = offset


class SchemaError(Error):
    """A record does not hold what the feature specs say."""


class TransformError(Error):
    """A transform raised, crashed its worker, or returned what cannot be batched."""


class ServiceError(Error):
    """The broker or the workers failed, or a deadline passed."""


class NoFiles(Error, FileNotFoundError):
    """A path or pattern names no shard."""


class Refused(Error, ValueError):
    """The settings, or a saved state, don't fit this data."""


_KINDS = {
    kind.__name__: kind
    for kind in (CorruptRecord, SchemaError, TransformError, ServiceError, NoFiles, Refused)
}


class Fault(Struct, frozen=True, array_like=True):
    """An error as plain data, since the trainer never unpickles."""

    kind: str
    message: str
    path: bytes = b""
    offset: int = 0

    @classmethod
    def of(cls, error: Error, note: str = "") -> Self:
        """Here and in `error`, the note is added to the message."""
        kind = type(error).__name__
        message = "\n".join(map(printable, f"{error}{note}".split("\n")))
        if isinstance(error, CorruptRecord):
            return cls(kind, message, error.path.encode(errors="surrogateescape"), error.offset)
        return cls(kind, message)

    def error(self, note: str = "") -> Error:
        kind = _KINDS.get(self.kind, Error)
        if kind is CorruptRecord:
            path = self.path.decode(errors="surrogateescape")
            return CorruptRecord(self.message + note, path, self.offset)
        return kind(self.message + note)


def printable(text: str) -> str:
    """Escape what a terminal would act on, or could not show."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def place(path: str, record: int, offset: int) -> str:
    """How every message names a record."""
    return f"{printable(path)}: record {record:,} at byte {offset:,}"
