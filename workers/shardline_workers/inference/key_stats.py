"""Statistics for each key in a sample of Examples: the kinds of its lists, and their lengths.

Protobuf discovers the keys, and the much faster C parser counts their values.
"""

from typing import NamedTuple

import numpy as np

from shardline_loader.data import Array, Spans, offsets_of, take
from shardline_loader.native import _core

from ..parsing import ABSENT, BYTES, KIND_DTYPES, MALFORMED, UNSET, native_parser, protos
from .sampling import Sample

_VOTERS = 32  # the first records, whose majority decides whether these are Examples
# Limits on the work: cells (records times keys) counted in C, and features parsed by protobuf.
_MAX_CELLS, _MAX_PARSED_FEATURES = 2**22, 2**17
_BLOCK = 4096  # records that the C parser gets at once


class KeyStats(NamedTuple):
    """What the sampled records hold under one key."""

    key: str
    is_feature_list: bool  # whether the key is a SequenceExample's feature list
    kinds: list[int]  # the kinds of list seen: BYTES, FLOAT or INT64
    counts: Array  # the number of values in each record or step
    values: Spans  # for bytes: each record's first value, or all the values of its steps


class SampleStats(NamedTuple):
    """The statistics of all keys, and how many records they cover."""

    per_key: list[KeyStats]
    records: int
    whole: bool  # whether those are all of the dataset's records


def collect_stats(sample: Sample) -> SampleStats:
    """Collect the statistics of each key. There are no keys if the records are not Examples."""
    if sum(map(_vote, sample.payloads[:_VOTERS])) < 0:
        return SampleStats([], len(sample.payloads), sample.whole)
    offsets = offsets_of(list(map(len, sample.payloads)))
    data = np.frombuffer(b"".join(sample.payloads), np.uint8)
    records = Spans(data, offsets[:-1], offsets[1:])
    keys, list_keys, seen = _find_keys(sample.payloads, records)
    records = take(records, np.arange(seen))
    per_key = _feature_stats(records, keys) + [
        _feature_list_stats(records, key) for key in list_keys
    ]
    return SampleStats(per_key, seen, sample.whole and seen == len(sample.payloads))


def _vote(payload: bytes) -> int:
    """1 for an Example, -1 for something else, and 0 for a record without lists."""
    lists, steps = protos.lists_of(payload), protos.steps_of(payload)
    if lists is None or not protos.is_all_features(payload):
        return -1
    return int(any(kind for found in (lists.values(), *steps.values()) for kind, _ in found))


def _find_keys(payloads: list[bytes], records: Spans) -> tuple[list[str], list[str], int]:
    """Return the keys of features, those of feature lists, and how many records were covered.

    Protobuf is slow, so it parses only records with more entries than the known keys account for.
    """
    keys: set[str] = set()
    list_keys: set[str] = set()
    done = parsed = 0
    while done < len(payloads):
        # Each feature list needs its own pass over all feature lists, hence the square.
        room = _MAX_CELLS // max(1, len(keys) + len(list_keys) ** 2) - done
        if room <= 0:
            break
        rows = np.arange(done, min(len(payloads), done + min(done + 1, _BLOCK, room)))
        block = take(records, rows)
        counts = native_parser.count(block, keys)
        known = ((counts != ABSENT) & (counts > MALFORMED)).sum(axis=1)
        for key in list_keys:
            known += native_parser.find_steps(block, key)[0] >= 0
        entries = np.array([_core.weigh_record(payloads[row])[0] for row in rows.tolist()])
        for row in rows[entries > known].tolist():
            if parsed > _MAX_PARSED_FEATURES:
                return sorted(keys), sorted(list_keys), row
            lists, steps = protos.lists_of(payloads[row]) or {}, protos.steps_of(payloads[row])
            keys.update(lists)
            list_keys.update(steps)
            parsed += 4 + len(lists) + sum(map(len, steps.values()))
            if len(keys) + len(list_keys) > protos.MAX_FEATURES:
                return sorted(keys), sorted(list_keys), row + 1
        done += len(rows)
    return sorted(keys), sorted(list_keys), done


def _kinds(counts: Array) -> list[int]:
    """The kinds of list that occur, from the C parser's counts for a request for bytes.

    Where a record has another kind of list, its count is the code `UNSET - kind`.
    """
    return [
        kind
        for kind in KIND_DTYPES
        if (counts >= 0 if kind == BYTES else counts == UNSET - kind).any()
    ]


def _feature_stats(records: Spans, keys: list[str]) -> list[KeyStats]:
    as_bytes = native_parser.count(records, keys)
    kinds = list(map(_kinds, as_bytes.T))
    requests = []
    for key, found in zip(keys, kinds, strict=True):
        kind, width = found[0] if found else BYTES, int(found == [BYTES])
        requests.append(
            (key.encode(), kind, width, native_parser.allocate(kind, len(records), width))
        )
    counts = native_parser.parse(records, requests)
    valid = (counts != MALFORMED).all(axis=1)
    per_key = []
    for key, found, own, (*_, width, room) in zip(keys, kinds, counts.T, requests, strict=True):
        firsts = room[own > 0, 0] if width else np.empty((0, 2), np.int64)
        values = native_parser.spans_in(records.data, firsts)
        per_key.append(KeyStats(key, False, found, np.maximum(own[valid], 0), values))
    return per_key


def _feature_list_stats(records: Spans, key: str) -> KeyStats:
    _, steps = native_parser.find_steps(records, key)
    counts, found = native_parser.parse_steps(steps, BYTES)
    kinds, values = _kinds(counts), native_parser.spans_in(records.data, found.values)
    if kinds and kinds[0] != BYTES:
        counts, _ = native_parser.parse_steps(steps, kinds[0])
    return KeyStats(key, True, kinds, np.maximum(counts[counts != MALFORMED], 0), values)
