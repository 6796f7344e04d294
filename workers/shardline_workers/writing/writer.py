"""`sl.Writer`, which writes TFRecord shards, and the encoding of dicts as Examples."""

import os
import resource
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NoReturn, Self

import numpy as np

from shardline_loader.checks import whole_number
from shardline_loader.errors import Error, Refused, SchemaError, printable
from shardline_loader.shards import is_url
from shardline_loader.tasks import MAX_RECORD_BYTES

from ..inference import saved_features
from ..parsing import protos
from ..sources import frame
from ..storage import LOCAL, PathName, writing
from .path_lock import PathLock
from .shard_files import PendingShard, checked_compression, checked_prefix

_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float}
_UNWRITABLE = (TypeError, ValueError, OverflowError)


class Writer:
    """Writes records to TFRecord shards named `path-00000-of-0000N`, round-robin.

    The shards appear on `close()`, and replace an existing set with the same name and shard count.
    If an exception leaves the `with` block, they are discarded. The attribute `paths` lists the
    shards that this Writer writes.

    Only one Writer may be open on a path, unless each has its own `rank` and the same `shards` and
    `world_size`. The ranks then write one set together, each its own part of the shards.

    Args:
        path: A local path that ends in a name for the shards, such as "data/train".
        shards: The number of shards, over all ranks.
        compression: None, "gzip" or "zlib".
        rank, world_size: This Writer's number from 0, and the number of Writers that share the
            path. Give both or neither.

    Example:
        >>> with sl.Writer("data/train", shards=2) as writer:
        ...     for number in range(4):
        ...         writer.write({"id": number, "text": "hello"})
        >>> writer.paths
        ['data/train-00000-of-00002', 'data/train-00001-of-00002']
    """

    def __init__(
        self,
        path: PathName,
        shards: int = 1,
        compression: str | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        shards = whole_number("shards", shards, 1)
        rank, world_size = _ranks(rank, world_size, shards)
        compression, prefix = checked_compression(compression), checked_prefix(path)
        if is_url(prefix):
            raise Refused(
                f"a Writer writes local files, and got '{printable(prefix)}'. "
                "Write the shards to a folder, and upload them."
            )
        self._lock = PathLock(prefix, shards, rank, world_size)
        self.paths = list(self._lock.paths)
        _allow_open_files(len(self.paths))
        with writing(self.paths[0]), ExitStack() as stack:
            stack.callback(self._lock.release)
            self._lock.acquire()
            self._files = []
            for name in self.paths:
                self._files.append(PendingShard(name, compression))
                stack.callback(self._files[-1].discard)
            self._discard = stack.pop_all()
        self._saved_features = saved_features.path_of(os.path.abspath(prefix), shards)
        self._written = 0
        self._failure: BaseException | None = None

    def write(
        self, record: Mapping[str, Any] | bytes, *, steps: Mapping[str, Any] | None = None
    ) -> None:
        """Append one record to the next shard.

        Args:
            record: Bytes, which are written as they are, or a dict, which becomes an Example.
                Integers and booleans are stored as int64, floats as float32, and bytes and text as
                bytes. Arrays and lists are flattened, and a value of None leaves its key out.
            steps: A dict of lists or arrays with one item for each step. It makes the record a
                SequenceExample, with `record` as its context and these as its feature lists. Each
                step is stored like a value of `record`, and steps may differ in length.
        """
        if not self._files:
            raise ValueError("this Writer is closed")
        if not self._lock.held:
            raise Refused(
                f"the Writer of {printable(self.paths[0])} was opened by another process. "
                "Open one in each process, with rank= and world_size=."
            )
        if isinstance(record, Mapping):
            record = to_record(record, steps)
        elif steps is not None:
            raise TypeError(f"with steps=, a record is a dict, not {type(record).__name__}")
        elif not isinstance(record, bytes | bytearray | memoryview):
            raise TypeError(f"a record is a dict or bytes, not {type(record).__name__}")
        payload = bytes(record)
        if len(payload) > MAX_RECORD_BYTES:
            raise Refused(
                f"a record of {len(payload):,} bytes is over the limit of 1 GiB. Split it."
            )
        shard, data = self._written % len(self._files), frame(payload)
        try:
            self._files[shard].write(data)
        except BaseException as error:  # a partly written record would corrupt the shard
            self._fail(self.paths[shard], error)
        self._written += 1

    def close(self) -> None:
        """Flush the shards and give them their final names. Raises if an earlier write failed."""
        if self._failure:
            raise Error(
                f"{printable(self.paths[0])}: a write failed, so the set of shards was given up. "
                "Remove the cause, and write it again."
            ) from self._failure
        if not self._files:
            return
        try:
            self._publish()
        except BaseException as error:
            self._fail(self.paths[0], error)
        self._abandon()

    def _publish(self) -> None:
        for pending in self._files:
            pending.finish()
        with self._lock.replacing():
            for pending in self._files:
                pending.publish()
            LOCAL.remove(self._saved_features)

    def _fail(self, path: str, error: BaseException) -> NoReturn:
        self._failure = error
        self._abandon()
        with writing(path):
            raise error

    def _abandon(self) -> None:
        self._files = []
        self._discard.close()

    def __enter__(self) -> Self:
        """The `with` block calls `close()` at its end, or discards the shards if it raises."""
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.close()
        else:
            self._abandon()


def _ranks(rank: int | None, world_size: int | None, shards: int) -> tuple[int, int]:
    if rank is None and world_size is None:
        return 0, 1
    if rank is None or world_size is None:
        raise Refused("give both rank= and world_size=, or neither")
    rank, world_size = whole_number("rank", rank), whole_number("world_size", world_size, 1)
    if rank >= world_size:
        raise Refused(f"rank={rank} must be less than world_size={world_size}")
    if shards < world_size:
        raise Refused(
            f"each rank needs a shard of its own, and shards={shards} counts those of all ranks. "
            f"Give shards={world_size}, or a multiple."
        )
    return rank, world_size


def _allow_open_files(count: int) -> None:
    """Raise the soft limit on open files if needed: its usual 1,024 is a common shard count."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + 256
    if 0 <= soft < wanted and not 0 <= hard < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def to_example(row: Mapping[str, Any]) -> bytes:
    """Serialize a dict as a `tf.train.Example`.

    Integers and booleans become an int64 list, floats a float32 list, and bytes and text a bytes
    list. Arrays are flattened, and a value of None leaves its key out.
    """
    example = protos.message_class("Example")()
    for key, value in _given(row):
        try:
            _fill(example.features.feature[key], value)
        except _UNWRITABLE as error:
            raise _unwritable(f"feature {key!r}", error) from None
    serialized: bytes = example.SerializeToString(deterministic=True)
    return serialized


def to_record(row: Mapping[str, Any], steps: Mapping[str, Any] | None) -> bytes:
    """Serialize a dict as an Example or, with `steps`, as the context of a SequenceExample."""
    # Protobuf messages merge when joined, and a context has the form of an Example.
    return to_example(row) + (b"" if steps is None else _feature_lists(steps))


def _feature_lists(steps: Mapping[str, Any]) -> bytes:
    """Serialize a dict of sequences as a SequenceExample without a context."""
    if not isinstance(steps, Mapping):
        raise TypeError(f"steps is a dict of lists or arrays, not {type(steps).__name__}")
    example = protos.message_class("SequenceExample")()
    for key, values in _given(steps):
        if not isinstance(values, list | tuple) and not getattr(values, "ndim", 0):
            raise SchemaError(
                f"steps[{key!r}] must be a list or array with an item for each step, not "
                f"{type(values).__name__}. Put a single value in the record itself."
            )
        features = example.feature_lists.steps[key].feature
        for number, value in enumerate(values):
            try:
                _fill(features.add(), value)
            except _UNWRITABLE as error:
                raise _unwritable(f"step {number:,} of feature {key!r}", error) from None
        _give_one_kind(key, features)
    serialized: bytes = example.SerializeToString(deterministic=True)
    return serialized


def _give_one_kind(key: str, features: Any) -> None:
    """Give all steps one kind of list, as readers require. Integers beside floats become floats."""
    kinds = {feature.WhichOneof("kind") for feature in features} - {None}
    if "bytes_list" in kinds and len(kinds) > 1:
        raise SchemaError(f"feature {key!r} has numbers in some steps, and bytes or text in others")
    for kind in sorted(kinds)[:1]:
        for feature in features:
            if not feature.HasField(kind):
                integers = list(feature.int64_list.value)
                getattr(feature, kind).SetInParent()
                getattr(feature, kind).value.extend(integers)


def _given(row: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if not isinstance(key, str):
            raise SchemaError(f"a feature's key must be text, not {key!r}")
        if value is not None:
            yield key, value


def _unwritable(what: str, error: Exception) -> SchemaError:
    return SchemaError(
        f"{what} can't be written ({error}). Give int64 values, floats, bytes or text, or a list "
        "or array of one of these."
    )


def _fill(feature: Any, value: Any) -> None:
    items = _flattened(value)
    types = set(map(type, items))
    if not items and isinstance(value, np.ndarray):
        types = {_PYTHON_TYPES.get(value.dtype.kind, bytes)}
    if not types:
        feature.SetInParent()  # an empty list has no kind, and so suits every spec
    elif types <= {int, bool}:
        feature.int64_list.value.extend(map(int, items) if bool in types else items)
    elif types <= {int, bool, float}:
        if getattr(value, "itemsize", 8) > 4:
            _require_float32(items)
        feature.float_list.value.extend(items)
    elif types <= {bytes, str}:
        feature.bytes_list.value.extend(i.encode() if isinstance(i, str) else i for i in items)
    else:
        raise TypeError("it holds " + " and ".join(sorted(kind.__name__ for kind in types)))


def _require_float32(items: list[float]) -> None:
    """Raise if a value overflows float32, which protobuf would silently store as infinity."""
    try:
        struct.pack(f"<{len(items)}f", *items)
    except (OverflowError, struct.error):
        raise ValueError("float32 can't hold one of its values; scale them down") from None


def _flattened(value: Any) -> list[Any]:
    """Flatten a value to a list of plain Python values.

    Lists are not passed to NumPy, which would turn huge integers into floats, and bytearrays into
    numbers.
    """
    if isinstance(value, bytes | bytearray | memoryview):
        return [bytes(value)]
    if isinstance(value, str):
        return [value.encode()]
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= {int, float, bytes, str}:
            return list(value)
        parts = [_flattened(item) for item in value]
        if len(set(map(len, parts))) > 1:
            raise ValueError("its rows differ in length")
        return [item for part in parts for item in part]
    array = np.asarray(value)
    if array.dtype.kind not in "biufSUTO":
        raise TypeError(f"it holds {array.dtype}")
    items: list[Any] = array.reshape(-1).tolist()
    return _flattened(items) if array.dtype == object and array.ndim else items
