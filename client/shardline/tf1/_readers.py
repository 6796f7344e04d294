"""Readers, which take file names from a queue and return the records of one file after another."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import TypeAlias

from shardline_loader.checks import whole_number
from shardline_loader.data import Array, objects
from shardline_loader.errors import Error, printable
from shardline_workers.chunk import RECORD
from shardline_workers.functions import as_plain
from shardline_workers.sources import FixedRecords, Source, TFRecords, chunks
from shardline_workers.storage import as_patterns, read_bytes

from ._parsing import Record
from ._producers import FilenameQueue
from ._queues import Queue
from ._waiting import Monitor

KeyValue: TypeAlias = tuple[bytes, bytes]  # a record's key and value


class Reader(ABC):
    """The base class of readers. A subclass says how to split one file into records.

    Threads may share a reader. After an error, it continues with the next file.
    """

    def __init__(self, name: str | None = None) -> None:
        self._monitor = Monitor(type(self).__name__)
        self._waiters: deque[object] = deque()
        self._file, self._given = "", 0  # the current file, and how many records it has given
        self._rest: Iterator[KeyValue] = iter(())
        self._produced = 0

    def read(self, queue: Queue, name: str | None = None) -> KeyValue:
        """Returns the next record as `(key, value)`, both bytes.

        Raises OutOfRangeError when the queue is closed and all its files have been read.

        Args:
            queue: A queue of file names, such as `string_input_producer` returns.
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        return self._read(queue, 1)[0]

    def read_up_to(
        self, queue: Queue, num_records: int, name: str | None = None
    ) -> tuple[Array, Array]:
        """Returns `(keys, values)` as two arrays of bytes, with records from a single file.

        Args:
            queue: A queue of file names, such as `string_input_producer` returns.
            num_records: The most records to return. There are fewer at the end of a file.
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        records = self._read(queue, whole_number("num_records", num_records, 1))
        keys, values = zip(*records, strict=True)
        return objects(keys), objects(values)

    def num_records_produced(self, name: str | None = None) -> int:
        """Returns how many records this reader has returned so far.

        Args:
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        return self._produced

    @abstractmethod
    def _records(self, file: str) -> Iterator[KeyValue]: ...

    def _read(self, queue: Queue, count: int) -> list[KeyValue]:
        if not isinstance(queue, Queue):
            raise TypeError(
                f"a reader takes a queue of file names, not {queue!r:.80}. "
                "Make one with tf1.string_input_producer."
            )
        empty: set[bytes] = set()
        with self._monitor.turn(
            self._waiters, "Another thread is reading: see that its queue has names."
        ):
            while not (records := self._from_file(count)):
                if isinstance(queue, FilenameQueue) and queue.endless and empty >= queue.endless:
                    raise Error(
                        f"no file in the queue has a record, '{printable(self._file)}' included, "
                        "so reading would go on for ever. Check the files."
                    )
                self._file, self._given = os.fsdecode(queue.dequeue()), 0
                self._rest = self._records(self._file)
                empty.add(os.fsencode(self._file))
            self._given += len(records)
            self._produced += len(records)
        return records

    def _from_file(self, count: int) -> list[KeyValue]:
        """Returns up to `count` records of the current file, and none at its end."""
        try:
            return list(islice(self._rest, count))
        except KeyboardInterrupt:
            # Ctrl-C ends the generator, which would look like the end of the file. Reopen it.
            self._rest = islice(self._records(self._file), self._given, None)
            raise


class TFRecordReader(Reader):
    """Reads the records of TFRecord files. Each record's key is `file:offset`.

    Both CRCs of each record are checked, and compression is detected from the content. Threads may
    share a reader. After an error, it continues with the next file.

    Args:
        name, options: Ignored. Accepted for compatibility with TensorFlow.

    Example:
        >>> with sl.Writer("train") as writer:
        ...     writer.write(b"first")
        >>> files = tf1.FIFOQueue(1, "string")
        >>> files.enqueue("train-00000-of-00001")
        >>> tf1.TFRecordReader().read(files)
        (b'train-00000-of-00001:0', b'first')
    """

    def __init__(self, name: str | None = None, options: object = None) -> None:
        super().__init__(name)

    def _records(self, file: str) -> Iterator[KeyValue]:
        for path, _, offset, record in _records_with_locations(TFRecords(as_patterns(file)), file):
            yield b"%b:%d" % (path, offset), record


class FixedLengthRecordReader(Reader):
    """Reads files of fixed-size records. Each record's key is `file:number`.

    A partial last record raises CorruptRecord, and compression is detected from the content.
    Threads may share a reader. After an error, it continues with the next file.

    Args:
        record_bytes: The size of each record.
        header_bytes, footer_bytes: How many bytes to skip at the start and end of each file.
        hop_bytes: Must be None, 0 or `record_bytes`: records can't overlap or have gaps.
        name, encoding: Ignored. Accepted for compatibility with TensorFlow.

    Example:
        >>> np.frombuffer(b"#aabb", np.uint8).tofile("data.bin")
        >>> files = tf1.FIFOQueue(1, "string")
        >>> files.enqueue("data.bin")
        >>> tf1.FixedLengthRecordReader(2, header_bytes=1).read(files)
        (b'data.bin:0', b'aa')
    """

    def __init__(
        self,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        hop_bytes: int | None = None,
        name: str | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(name)
        self._sizes = (
            whole_number("record_bytes", record_bytes, 1),
            whole_number("header_bytes", header_bytes or 0),
            whole_number("footer_bytes", footer_bytes or 0),
        )
        if hop_bytes and hop_bytes != record_bytes:
            raise ValueError(
                f"hop_bytes={hop_bytes} differs from record_bytes={record_bytes}, but records must "
                "lie end to end. Read longer records, or use WholeFileReader, and slice the value."
            )

    def _records(self, file: str) -> Iterator[KeyValue]:
        source = FixedRecords(as_patterns(file), *self._sizes)
        for path, number, _, record in _records_with_locations(source, file):
            yield b"%b:%d" % (path, number), record


class WholeFileReader(Reader):
    """Reads each file as one record. The key is the file's name, and the value is its contents.

    Args:
        name: Ignored. Accepted for compatibility with TensorFlow.

    Example:
        >>> np.frombuffer(b"hello", np.uint8).tofile("note.txt")
        >>> files = tf1.FIFOQueue(1, "string")
        >>> files.enqueue("note.txt")
        >>> tf1.WholeFileReader().read(files)
        (b'note.txt', b'hello')
    """

    def _records(self, file: str) -> Iterator[KeyValue]:
        (path,) = as_patterns(file)
        yield os.fsencode(file), read_bytes(os.path.expanduser(path))


def _records_with_locations(source: Source, file: str) -> Iterator[tuple[bytes, int, int, Record]]:
    """Yields (file name, record number, byte offset, record) for each record in `source`.

    The queued name `file` may be a pattern or a folder, so there may be several shards.
    """
    for shard in source.manifest().shards:
        key_path = os.fsencode(file) if shard.path == os.path.abspath(file) else shard.location
        for chunk in chunks(source, shard):
            good, fault = chunk.until_fault()
            _, numbers, offsets = chunk.records.locations
            for origin, payload in zip(good.origins, as_plain(good.columns[RECORD]), strict=True):
                record = Record(payload)
                record.place = shard.path, numbers[origin], offsets[origin]
                yield key_path, numbers[origin], offsets[origin], record
            if fault:
                raise fault
