"""Readers: each takes file names from a queue, and gives the records of one file after another."""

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
from shardline_workers.functions import shown
from shardline_workers.sources import FixedRecords, Source, TFRecords, chunks
from shardline_workers.storage import as_patterns, read_bytes

from ._parsing import Record
from ._producers import Filenames
from ._queues import Queue
from ._waiting import Monitor

Keyed: TypeAlias = tuple[bytes, bytes]


class Reader(ABC):
    """Threads may share one. After an error it goes on with the next file."""

    def __init__(self, name: str | None = None) -> None:
        self._monitor = Monitor(type(self).__name__)
        self._line: deque[object] = deque()
        self._file, self._given = "", 0  # the file in hand, and the records that it has given
        self._rest: Iterator[Keyed] = iter(())
        self._produced = 0

    def read(self, queue: Queue, name: str | None = None) -> Keyed:
        """The next record's key and value. Raises OutOfRangeError when the files have ended."""
        return self._read(queue, 1)[0]

    def read_up_to(
        self, queue: Queue, num_records: int, name: str | None = None
    ) -> tuple[Array, Array]:
        """Keys and values, all from one file."""
        records = self._read(queue, whole_number("num_records", num_records, 1))
        keys, values = zip(*records, strict=True)
        return objects(keys), objects(values)

    def num_records_produced(self, name: str | None = None) -> int:
        return self._produced

    @abstractmethod
    def _records(self, file: str) -> Iterator[Keyed]: ...

    def _read(self, queue: Queue, count: int) -> list[Keyed]:
        if not isinstance(queue, Queue):
            raise TypeError(
                f"a reader takes a queue of file names, not {queue!r:.80}. "
                "Make one with tf1.string_input_producer."
            )
        empty: set[bytes] = set()
        with self._monitor.turn(
            self._line, "Another thread is reading: see that its queue has names."
        ):
            while not (records := self._from_file(count)):
                if isinstance(queue, Filenames) and queue.endless and empty >= queue.endless:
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

    def _from_file(self, count: int) -> list[Keyed]:
        try:
            return list(islice(self._rest, count))
        except KeyboardInterrupt:  # it ends the generator, which would pass for the file's end
            self._rest = islice(self._records(self._file), self._given, None)
            raise


class TFRecordReader(Reader):
    """Keys are `file:offset`. Both CRCs are checked, and compression is told by content."""

    def __init__(self, name: str | None = None, options: object = None) -> None:
        super().__init__(name)

    def _records(self, file: str) -> Iterator[Keyed]:
        for path, _, offset, record in _located(TFRecords(as_patterns(file)), file):
            yield b"%b:%d" % (path, offset), record


class FixedLengthRecordReader(Reader):
    """Keys are `file:number`. A partial last record is an error."""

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

    def _records(self, file: str) -> Iterator[Keyed]:
        source = FixedRecords(as_patterns(file), *self._sizes)
        for path, number, _, record in _located(source, file):
            yield b"%b:%d" % (path, number), record


class WholeFileReader(Reader):
    """The key is the file's name, and the value its contents."""

    def _records(self, file: str) -> Iterator[Keyed]:
        (path,) = as_patterns(file)
        yield os.fsencode(file), read_bytes(os.path.expanduser(path))


def _located(source: Source, file: str) -> Iterator[tuple[bytes, int, int, Record]]:
    """Each record's file, number and offset. A name may also stand for several shards."""
    for shard in source.manifest().shards:
        spelled = os.fsencode(file) if shard.path == os.path.abspath(file) else shard.location
        for chunk in chunks(source, shard):
            good, fault = chunk.until_fault()
            _, numbers, offsets = chunk.records.whereabouts
            for origin, payload in zip(good.origins, shown(good.columns[RECORD]), strict=True):
                record = Record(payload)
                record.place = shard.path, numbers[origin], offsets[origin]
                yield spelled, numbers[origin], offsets[origin], record
            if fault:
                raise fault
