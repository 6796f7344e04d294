"""What a sample's records have under each key. Protobuf finds the keys, and the C parser counts."""

from typing import NamedTuple

import numpy as np

from shardline_loader.data import Array, Spans, offsets_of, take
from shardline_loader.native import _core

from ..parsing import ABSENT, BYTES, KIND_DTYPES, MALFORMED, UNSET, native_parser, protos
from .sampling import Sample

_VOTERS = 32  # the first records, whose majority decides whether these are Examples
# The census stops at this many records times keys, or once protobuf has parsed this many features.
_CELLS, _LOOKED_INTO = 2**22, 2**17
_BLOCK = 4096  # records that the C parser gets at once


class Tally(NamedTuple):
    key: str
    stepwise: bool  # whether the key is a SequenceExample's feature list
    kinds: list[int]  # of the lists under it
    counts: Array  # of values, for each record or step
    values: Spans  # of bytes: each record's first, or all of the steps'


class Census(NamedTuple):
    tallies: list[Tally]
    records: int
    whole: bool  # whether those are all of the dataset's records


def census(sample: Sample) -> Census:
    """Records that are no Examples give no tallies."""
    if sum(map(_vote, sample.payloads[:_VOTERS])) < 0:
        return Census([], len(sample.payloads), sample.whole)
    offsets = offsets_of(list(map(len, sample.payloads)))
    data = np.frombuffer(b"".join(sample.payloads), np.uint8)
    records = Spans(data, offsets[:-1], offsets[1:])
    keys, listed, seen = _find_keys(sample.payloads, records)
    records = take(records, np.arange(seen))
    tallies = _flat(records, keys) + [_stepwise(records, key) for key in listed]
    return Census(tallies, seen, sample.whole and seen == len(sample.payloads))


def _vote(payload: bytes) -> int:
    """1 for an Example, -1 for something else, and 0 for a record without lists."""
    lists, steps = protos.lists_of(payload), protos.steps_of(payload)
    if lists is None or not protos.is_all_features(payload):
        return -1
    return int(any(kind for found in (lists.values(), *steps.values()) for kind, _ in found))


def _find_keys(payloads: list[bytes], records: Spans) -> tuple[list[str], list[str], int]:
    """The keys of flat lists and of feature lists, and how many records the limits let it cover.

    Protobuf is slow, so it sees only the records with more entries than the known keys account for.
    """
    keys: set[str] = set()
    listed: set[str] = set()
    done = looked = 0
    while done < len(payloads):
        # Each feature list takes a pass of its own over all of them, hence the square.
        room = _CELLS // max(1, len(keys) + len(listed) ** 2) - done
        if room <= 0:
            break
        rows = np.arange(done, min(len(payloads), done + min(done + 1, _BLOCK, room)))
        block = take(records, rows)
        counts = native_parser.count(block, keys)
        known = ((counts != ABSENT) & (counts > MALFORMED)).sum(axis=1)
        for key in listed:
            known += native_parser.find_steps(block, key)[0] >= 0
        entries = np.array([_core.weigh_record(payloads[row])[0] for row in rows.tolist()])
        for row in rows[entries > known].tolist():
            if looked > _LOOKED_INTO:
                return sorted(keys), sorted(listed), row
            lists, steps = protos.lists_of(payloads[row]) or {}, protos.steps_of(payloads[row])
            keys.update(lists)
            listed.update(steps)
            looked += 4 + len(lists) + sum(map(len, steps.values()))
            if len(keys) + len(listed) > protos.MAX_FEATURES:
                return sorted(keys), sorted(listed), row + 1
        done += len(rows)
    return sorted(keys), sorted(listed), done


def _kinds(counts: Array) -> list[int]:
    """Those that show in the answers to a request for bytes."""
    return [
        kind
        for kind in KIND_DTYPES
        if (counts >= 0 if kind == BYTES else counts == UNSET - kind).any()
    ]


def _flat(records: Spans, keys: list[str]) -> list[Tally]:
    as_bytes = native_parser.count(records, keys)
    kinds = list(map(_kinds, as_bytes.T))
    requests = []
    for key, found in zip(keys, kinds, strict=True):
        kind, width = found[0] if found else BYTES, int(found == [BYTES])
        requests.append((key.encode(), kind, width, native_parser.room(kind, len(records), width)))
    counts = native_parser.parse(records, requests)
    sound = (counts != MALFORMED).all(axis=1)
    tallies = []
    for key, found, own, (*_, width, room) in zip(keys, kinds, counts.T, requests, strict=True):
        firsts = room[own > 0, 0] if width else np.empty((0, 2), np.int64)
        values = native_parser.spans_in(records.data, firsts)
        tallies.append(Tally(key, False, found, np.maximum(own[sound], 0), values))
    return tallies


def _stepwise(records: Spans, key: str) -> Tally:
    _, steps = native_parser.find_steps(records, key)
    counts, found = native_parser.parse_steps(steps, BYTES)
    kinds, values = _kinds(counts), native_parser.spans_in(records.data, found.values)
    if kinds and kinds[0] != BYTES:
        counts, _ = native_parser.parse_steps(steps, kinds[0])
    return Tally(key, True, kinds, np.maximum(counts[counts != MALFORMED], 0), values)
