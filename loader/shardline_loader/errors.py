"""The exceptions that users see, and `Fault`, which carries one from a worker to the trainer."""

from typing import Self

from msgspec import Struct

from .credentials import hide_credentials, without_credentials


class Error(Exception):
    """The base class of Shardline's errors. Catch it to handle any of them.

    Example:
        >>> try:
        ...     list(sl.Loader("missing-*", 2, workers=0))
        ... except sl.Error:
        ...     print("could not load")
        could not load
    """


class CorruptRecord(Error):
    """Raised when a shard is damaged: a checksum is wrong, or the file is cut short.

    Pass `skip_errors=` to the `Loader` to skip damaged records instead.

    Args:
        message: What is wrong, and where.
        path: The damaged shard. Also an attribute.
        offset: The position of the damage in bytes, counted after decompression if the shard is
            compressed. Also an attribute.

    Example:
        >>> with open("bad.tfrecord", "wb") as file:
        ...     _ = file.write(b"not a TFRecord file")
        >>> try:
        ...     list(sl.Loader("bad.tfrecord", 2, workers=0))
        ... except sl.CorruptRecord as error:
        ...     print(error.path.endswith("bad.tfrecord"), error.offset)
        True 0
    """

    def __init__(self, message: str, path: str = "", offset: int = 0) -> None:
        super().__init__(message)
        self.path = without_credentials(path)
        self.offset = offset


class SchemaError(Error):
    """Raised when a record does not match the feature specs, such as by lacking a feature.

    Example:
        >>> with sl.Writer("train") as writer:
        ...     writer.write({"label": 1})
        >>> dataset = sl.Dataset("train*", {"weight": sl.Fixed("float32")})
        >>> try:
        ...     list(sl.Loader(dataset, 1, workers=0))
        ... except sl.SchemaError as error:
        ...     print("SchemaError:", error)
        SchemaError: ...: record 0 at byte 0: feature 'weight' is missing; ...
    """


class TransformError(Error):
    """Raised when a transform raises, crashes its worker, or returns what can't be batched.

    Example:
        >>> dataset = sl.Dataset.from_arrays({"x": np.arange(4)}, transform=lambda row: row["y"])
        >>> try:
        ...     list(sl.Loader(dataset, 2, workers=0))
        ... except sl.TransformError as error:
        ...     print("KeyError" in str(error))
        True
    """


class ServiceError(Error):
    """Raised when the broker or the workers fail or can't be reached, or a timeout passes.

    Example:
        >>> import pathlib
        >>> dataset = sl.Dataset.from_arrays({"x": np.arange(4)})
        >>> key_file = pathlib.Path("missing.key")
        >>> try:
        ...     list(sl.Loader(dataset, 2, address="tcp://127.0.0.1:7450", auth_key=key_file))
        ... except sl.ServiceError as error:
        ...     print(error)
        there is no key: missing.key: ...
    """


class NoFiles(Error, FileNotFoundError):
    """Raised when a path or pattern matches no shard."""


class Refused(Error, ValueError):
    """Raised when a setting or a saved state is invalid, or does not fit this data."""


_KINDS = {
    kind.__name__: kind
    for kind in (CorruptRecord, SchemaError, TransformError, ServiceError, NoFiles, Refused)
}


class Fault(Struct, frozen=True, array_like=True):
    """An error as plain data. Workers send this because the trainer never unpickles replies."""

    kind: str
    message: str
    path: bytes = b""
    offset: int = 0

    @classmethod
    def of(cls, error: Error, note: str = "") -> Self:
        """Converts an error to plain data, with `note` appended to its message."""
        names = [base.__name__ for base in type(error).__mro__]
        kind = next((name for name in names if name in _KINDS), names[0])
        message = "\n".join(map(printable, f"{error}{note}".split("\n")))
        if isinstance(error, CorruptRecord):
            return cls(kind, message, error.path.encode(errors="surrogateescape"), error.offset)
        return cls(kind, message)

    def error(self, note: str = "") -> Error:
        """Rebuilds the exception, with `note` appended to its message."""
        kind = _KINDS.get(self.kind, Error)
        if kind is CorruptRecord:
            path = self.path.decode(errors="surrogateescape")
            return CorruptRecord(self.message + note, path, self.offset)
        return kind(self.message + note)


def printable(text: str) -> str:
    """Escapes what a terminal would interpret or could not display, and hides URLs' credentials."""
    text = hide_credentials(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def place(path: str, record: int, offset: int) -> str:
    """Formats a record's location, in the form that all messages use."""
    return f"{printable(path)}: record {record:,} at byte {offset:,}"
