"""A chunk's column of unparsed WebDataset samples, whose members are found by extension."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np

from shardline_loader.data import Array, Ints, Spans, offsets_of
from shardline_loader.errors import printable
from shardline_loader.native import _core
from shardline_workers.features import KeyedRecords, Stored
from shardline_workers.listing import join_first

from .framing import Member

KEY = "__key__"

_SHOWN_BYTES = 24
_ORDER_HINT = " (a sample's files must be consecutive, as `tar --sort=name` writes them)"


@dataclass(frozen=True)
class Samples(KeyedRecords):
    """The samples with the numbers `rows`, among all that were read together. Keeps `data`."""

    data: Array
    sample_keys: list[bytes]  # by sample number
    extensions: dict[str, int]  # the code of each, in the order of first appearance
    members: Array  # for each member: its sample's number, its extension's code, its start and stop
    rows: Ints

    @classmethod
    def of(cls, data: Array, keys: list[bytes], members: list[Member]) -> Self:
        extensions: dict[str, int] = {}
        numbers, stored, starts, stops = zip(*members, strict=True) if members else ((),) * 4
        codes = {
            own: extensions.setdefault(_text(own).lower(), len(extensions))
            for own in dict.fromkeys(stored)
        }
        fields = chain(numbers, map(codes.__getitem__, stored), starts, stops)
        table = np.fromiter(fields, np.int64, 4 * len(members)).reshape(4, -1)
        return cls(data, keys, extensions, table, np.arange(len(keys)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Ints) -> Self:
        return replace(self, rows=self.rows[rows])

    def keys(self) -> Mapping[str, Array | None]:
        masks = {extension: self._places(extension)[0] > 0 for extension in self.extensions}
        held = {key: None if mask.all() else mask for key, mask in masks.items() if mask.any()}
        return {KEY: None} | held

    def stored(self, key: str, numbers: bool) -> Stored:
        if key == KEY:
            keys = [self.sample_keys[row] for row in self.rows.tolist()]
            if not (joined := b"".join(keys)).isascii():
                joined = b"".join(keys := [_text(own).encode() for own in keys])
            offsets = offsets_of(list(map(len, keys)))
            spans, nulls = Spans(np.frombuffer(joined, np.uint8), offsets[:-1], offsets[1:]), None
        else:
            starts, stops = self._places(key)
            spans, nulls = Spans(self.data, starts, stops), None if starts.all() else starts == 0
        return _numbers(spans, nulls) if numbers else Stored(spans, nulls)

    def describe_null(self, key: str) -> Callable[[int], str]:
        def describe(row: int) -> str:
            number, names = self.rows[row], list(self.extensions)
            codes = self.members[1, self.members[0] == number].tolist()
            held = join_first([repr(names[code]) for code in codes])
            hint = _ORDER_HINT if len(codes) == 1 else ""
            return printable(f"is missing: {self._name(number)} has only the members {held}{hint}")

        return describe

    def duplicates(self) -> dict[int, str]:
        """What is wrong with each sample that has an extension twice, by sample number."""
        names, (numbers, codes) = list(self.extensions), self.members[:2]
        pairs = np.sort(numbers * len(names) + codes)
        twice = [divmod(pair, len(names)) for pair in pairs[1:][pairs[1:] == pairs[:-1]].tolist()]
        if (code := self.extensions.get(KEY)) is not None:
            twice += [(number, code) for number in numbers[codes == code].tolist()]
        return {
            number: printable(f"{self._name(number)} has the member {names[code]!r} twice")
            for number, code in twice
        }

    def _name(self, number: int) -> str:
        return f"the sample {_text(self.sample_keys[number])!r:.200}"

    def _places(self, extension: str) -> tuple[Ints, Ints]:
        """Where each row's member starts and stops, or 0 if it has none."""
        places = np.zeros((2, len(self.sample_keys)), np.int64)
        own = self.members[:, self.members[1] == self.extensions.get(extension, -1)]
        places[:, own[0]] = own[2:]
        return places[0, self.rows], places[1, self.rows]


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _numbers(spans: Spans, nulls: Array | None) -> Stored:
    """Parse each member's text as an integer, or else as a float."""
    texts = _core.slice_bytes(spans.data, spans.starts, spans.stops)
    for row in () if nulls is None else np.flatnonzero(nulls).tolist():
        texts[row] = b"0"
    try:
        return Stored(np.fromiter(map(int, texts), np.int64, len(texts)), nulls)
    except (ValueError, OverflowError):
        pass
    values: list[float] = []
    problems = {}
    for row, text in enumerate(texts):
        if (value := _number(text)) is None:
            problems[row] = (
                f"is not the text of a number: it starts with {text[:_SHOWN_BYTES]!r}. "
                'Read it with sl.Fixed("bytes") or sl.Fixed("str").'
            )
        values.append(value or 0)
    if not all(isinstance(value, int) for value in values):
        for row, value in enumerate(values):
            if isinstance(value, int) and float(value) != value:
                problems[row] = (
                    f"is {value}, which loses digits among other samples' floats. "
                    'Read it with sl.Fixed("str").'
                )
    return Stored(np.array(values), nulls, problems=problems)


def _number(text: bytes) -> float | None:
    try:
        if -(2**63) <= (value := int(text)) < 2**63:
            return value
    except ValueError:
        pass
    try:
        return float(text)
    except ValueError:
        return None
