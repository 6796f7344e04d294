"""The compiled parser reads Examples and SequenceExamples as protobuf does.

An input is two bytes of choices, and then a record or a part of one. Protobuf takes it apart one
level at a time, since the parser looks only into the lists that are asked for.
"""

import inspect
import random
import re

from google.protobuf.message import DecodeError

import shardline as sl
from shardline_loader.native import _core
from shardline_workers.features.parse import Parse
from shardline_workers.features.value_lists import ValueLists
from shardline_workers.parsing import native_parser, protos
from shardline_workers.parsing.native_parser import ABSENT, IN_STEPS, KIND_DTYPES, MALFORMED, UNSET
from support.example_wire import BYTES, FLOAT, INT64, Encoder, example, field, message_classes
from support.tensor_wire import sequence

from ..inputs import parsed, spans_of

MAX_INPUT_BYTES = 2000
COVERED = [native_parser, protos, *map(inspect.getmodule, (Parse, ValueLists, sl.Fixed, sl.Steps))]
WANTED = {"": INT64, "a": INT64, "b": BYTES, "price": FLOAT, "image/0/label": INT64}
WHOLE, FEATURE, STEP, RUN = range(4)
SINGLES = {key: field(kind, field(1, b"\x81\x82\x83\x04")) for key, kind in WANTED.items()}
USUAL = example(**SINGLES)  # it comes first, and so the parser expects these keys in this order
# Protobuf refuses tags and lengths of over five bytes, and groups nested about a hundred deep. The
# parser takes a little more, and does not check the lengths of varints that it only counts.
LENIENT = re.compile(rb"[\x80-\xff]{4}[\x80-\x8f](\x80*\x00|\x80{4})|[\x80-\xff]{10}")
GROUP_STARTS = bytes(range(3, 256, 8))


def _feature_class(wanted):
    """A Feature class that leaves the lists of the other kinds unparsed."""
    value_type = {BYTES: "BYTES", FLOAT: "FLOAT", INT64: "INT64"}[wanted]
    lists = (
        f'field {{ name: "list{kind}" number: {kind} oneof_index: 0 '
        + ('type_name: ".List" }' if kind == wanted else "type: TYPE_BYTES }")
        for kind in KIND_DTYPES
    )
    return message_classes(f"""
        message_type {{ name: "Feature" oneof_decl {{ name: "kind" }} {" ".join(lists)} }}
        message_type {{
          name: "List" field {{ name: "value" number: 1 type: TYPE_{value_type} label: 3 }}
        }}""")["Feature"]


FEATURES = {kind: _feature_class(kind) for kind in KIND_DTYPES}
FIELDS = message_classes("""message_type {
  name: "Fields"
  field { name: "first" number: 1 type: TYPE_BYTES label: 3 }
  field { name: "second" number: 2 type: TYPE_BYTES label: 3 }
}""")["Fields"]


def seeds():
    rng = random.Random(1)
    for choices in range(60):
        encoder = Encoder(rng, rng.choice([0, 0.05, 0.2]), rng.choice([[1], [0, 1, 2], [1, 40]]))
        key, kind = list(WANTED.items())[choices % len(WANTED)]
        feature = b"".join(encoder.lists(kind))
        whole = encoder.example(WANTED) + sequence(**{key: [feature] * 2}) * (choices % 2)
        run = b"".join(encoder.value(kind) for _ in range(rng.choice([1, 2, 40])))
        for part, body in enumerate([whole, feature, feature, run]):
            yield bytes([choices, part]) + body


def record_around(body, part, key):
    """Wrap it with correct lengths, which a mutation that changes its size would break."""
    if part == WHOLE:
        return body
    if part == STEP:
        return sequence(**{key: [SINGLES[key], body]})
    return example(**SINGLES | {key: field(WANTED[key], field(1, body)) if part == RUN else body})


def entries(maps):
    """Each entry's key, and the parts of its value."""
    found = [FIELDS.FromString(entry) for part in maps for entry in FIELDS.FromString(part).first]
    return [(entry.first[-1] if entry.first else b"", entry.second) for entry in found]


def list_in(parts, kind):
    """The count that the parser should give for a Feature, and its values."""
    feature = FEATURES[kind]()
    for part in parts:
        feature.MergeFromString(part)
    found = int((feature.WhichOneof("kind") or "0")[-1])
    values = list(getattr(feature, f"list{kind}").value)
    return (len(values) if found == kind else UNSET - found), values


def lists_in(record, wanted):
    """For each wanted key, the count and values of its last entry."""
    found = dict.fromkeys(wanted, (ABSENT, []))
    try:
        for key, parts in entries(FIELDS.FromString(record).first):
            if (name := key.decode(errors="replace")) in wanted:
                found[name] = list_in(parts, wanted[name])
    except DecodeError:
        return dict.fromkeys(wanted, (MALFORMED, []))
    return found


def steps_in(record, key):
    try:
        lists = dict(entries(FIELDS.FromString(record).second))
        steps = [step for part in lists.get(key, ()) for step in FIELDS.FromString(part).first]
    except DecodeError:
        return MALFORMED, []
    return (len(steps) if key in lists else UNSET if lists else ABSENT), steps


def step_in(step, kind):
    try:
        return list_in([step], kind)
    except DecodeError:
        return MALFORMED, []


def agree(record, count, values, expected):
    """`values` has as many as the output array held. Floats compare as text, because of NaN."""
    if expected[0] == MALFORMED and count != MALFORMED:
        deep = len(record) - len(record.translate(None, GROUP_STARTS)) > 90
        assert deep or LENIENT.search(record)
    else:
        assert count == expected[0]
        assert repr(values[: max(count, 0)]) == repr(expected[1][: len(values)])


def listed(spans, kind, values):
    if kind != BYTES:
        return values.tolist()
    return [spans.data[start:stop].tobytes() for start, stop in values.tolist()]


def check_others(record, spans, others):
    """The first keys that are not wanted are noted for each of the two copies of the record."""
    assert others.rows[0] == 0 and others.rows[1] == others.rows[2]
    noted = listed(spans, BYTES, others.spans[: int(others.rows[1]).bit_count()])
    try:
        parts = FIELDS.FromString(record)
        keys = {key for key, _ in entries([*parts.first, *parts.second])}
    except DecodeError:
        return
    keys -= {key.encode() for key in WANTED}
    assert set(noted) <= keys and len(set(noted)) == len(noted) == min(len(keys), len(others.spans))


def check_lists(record, width):
    # Only a record with bytes after it takes the fast path for single numbers.
    spans, expected = spans_of([USUAL, record, record]), lists_in(record, WANTED)
    rooms = [native_parser.allocate(kind, 3, width) for kind in WANTED.values()]
    requests = [(key.encode(), WANTED[key], width, rooms[n]) for n, key in enumerate(WANTED)]
    counts = native_parser.parse(spans, requests, others := native_parser.OtherKeys.allocate(3))
    if counts[1, 0] != MALFORMED:
        check_others(record, spans, others)
    for row in (1, 2):
        for (key, kind), room, count in zip(WANTED.items(), rooms, counts[row], strict=True):
            if count == IN_STEPS:
                assert steps_in(record, key.encode())[0] not in (ABSENT, UNSET)
                count = ABSENT
            agree(record, count, listed(spans, kind, room[row]), expected[key])


def check_steps(record, key, kind):
    spans = spans_of([record])
    (count,), steps = native_parser.find_steps(spans, key)
    payloads = _core.slice_bytes(steps.data, steps.starts, steps.stops)
    agree(record, count, payloads, steps_in(record, key.encode()))
    for step, count, values in zip(payloads, *native_parser.parse_steps(steps, kind), strict=True):
        agree(step, count, listed(spans, kind, values), step_in(step, kind))


def check_specs(record, key, kind):
    """Check the specs' columns. A rejected record must not affect the others."""
    dtype, (count, values) = KIND_DTYPES[kind], lists_in(record, {key: kind})[key]
    row, usual = parsed([record, USUAL], sl.VarLen(dtype, key=key))
    assert repr(usual.tolist()) == repr(lists_in(USUAL, {key: kind})[key][1])
    if count >= 0:
        assert repr(row.tolist()) == repr(values)
    elif count < UNSET:
        assert row is None or count == MALFORMED
    fixed, _ = parsed([record, USUAL], sl.Fixed(dtype, 1, key=key))
    assert count == MALFORMED or (fixed is not None) == (count == 1)
    stepwise, _ = parsed([record, USUAL], sl.Steps(sl.Fixed(dtype), key=key))
    count, steps = steps_in(record, key.encode())
    if stepwise is not None and count >= 0:
        for step, value in zip(steps, stepwise.tolist(), strict=True):
            agree(step, 1, [value], step_in(step, kind))


def check(data):
    choices, part = data[:2].ljust(2, b"\0")
    key, kind = list(WANTED.items())[choices % len(WANTED)]
    record = record_around(data[2:], part % 4, key)
    _core.use_portable_code(bool(choices & 1))
    check_lists(record, width=[1, 2, 70][choices % 3])
    check_steps(record, key, kind)
    if choices & 32:  # it takes ten times as long
        check_specs(record, key, kind)
    if (lists := protos.lists_of(record)) is not None:
        assert len(lists) <= _core.weigh_record(spans_of([record]).data)[0]
