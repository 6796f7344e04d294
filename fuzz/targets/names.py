"""Fuzzes the notations in names: `split=`, braces, the numbers of shards, and partition folders.

An input is a text, which each of these parsers gets.
"""

import math
from unittest.mock import patch

import shardline as sl
from shardline_workers.listing import matching, shard_names
from shardline_workers.sources.parquet import partitions
from shardline_workers.sources.tfds import splits

MAX_INPUT_BYTES = 48
COVERED = [matching, shard_names, partitions, splits]


def seeds():
    yield from (b"train[:95%]+test", b"a[-2.5%:5%] + b[1_0:-3]", b"a[2shard]", b"a[:-1shard]")
    yield from (b"a-{08..11}.tar", b"{a,{b,c}}-{3..1}", b"{,a}{}")
    yield from (b"a.tfrecord-00001-of-00004.gz", b"year=2024/a%20b=-7/c", b".a.1f2e3d.tmp")


def check_split(text):
    """Each term reads the same by itself, and its bounds can be used."""
    try:
        terms = splits.terms(text)
    except sl.Error:
        return
    for name, term in terms:
        assert splits.terms(term.text) == [(name, term)]
        limit = 100 if term.unit == "%" else math.inf
        assert all(abs(bound or 0) <= limit for bound in (term.start, term.stop))


def check_braces(text):
    """No name comes twice or still has a choice, and each keeps the text outside the braces."""
    with patch.object(matching, "MAX_SHARDS", 100):  # the real limit takes seconds to reach
        try:
            names = matching.expand_braces(text)
        except sl.Error:
            return
    assert names and len(set(names)) == len(names)
    for name in names:
        assert matching.expand_braces(name) == [name]
        assert name.startswith(text.partition("{")[0]) and name.endswith(text.rpartition("}")[2])


def check_partitions(text):
    values = partitions.values_of(text).values()
    if partitions.dtype_of(values) == "int64":
        assert all(value is None or abs(int(value)) < 2**63 for value in values)


def check(data):
    text = data.decode(errors="surrogateescape")
    check_split(text)
    check_braces(text)
    check_partitions(text)
    shard_names.mark_of(text)
    if member := shard_names.parse_shard_name(text):
        assert text.startswith(member.stem) and text.endswith(member.suffix)
