"""The check of UTF-8 agrees with Python, and a string's hash depends on no byte outside it.

An input is eight bytes for the number of buckets, and then the string.
"""

import numpy as np

from shardline_loader.data import Spans
from shardline_loader.native import _core
from shardline_workers.features import hash_spans, hashed

from ..inputs import exact

MAX_INPUT_BYTES = 400
COVERED = [hashed]


def seeds():
    for text in ("", "a", "naïve", "plain ASCII, and then € and 😀", "\U0010ffff" * 40):
        yield (1000).to_bytes(8, "little") + text.encode()


def is_utf8(string):
    try:
        string.decode()
    except UnicodeDecodeError:
        return False
    return True


def check(data):
    buckets, string = max(1, int.from_bytes(data[:8], "little") % 2**63), data[8:]
    alone = Spans(exact(string), np.array([0]), np.array([len(string)]))
    between = Spans(exact(b"\xe2" + string + b"\x82" * 3), alone.starts + 1, alone.stops + 1)
    for spans in (alone, between):
        bad = _core.find_bad_utf8(spans.data, np.append(spans.starts, spans.stops), np.array([0]))
        assert bad == (not is_utf8(string))
    (bucket,) = hash_spans(alone, buckets)
    assert 0 <= bucket < buckets
    assert hash_spans(between, buckets) == bucket
    assert buckets >= 2**62 or hash_spans(alone, 2 * buckets) % buckets == bucket
