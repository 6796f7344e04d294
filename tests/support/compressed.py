"""Compressed shards of every build, and a count of the bytes that are read from files."""

import gzip
import io
import os
import random
import zlib
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from isal import isal_zlib

from shardline_workers.sources import checkpoints, checkpoints_path, frame, framing
from shardline_workers.sources.checkpoints.pages import KEPT
from shardline_workers.sources.checkpoints.scratch import SCRATCH

WORDS = [random.Random(n).randbytes(2 + n % 9) for n in range(500)]


def prose(seed, size):
    """Bytes that deflate makes about a third as large, mostly by copying."""
    return b"".join(random.Random(seed).choices(WORDS, k=size // 5 + 1))[:size]


def deflated(data, *arguments, library=zlib, flush_every=None):
    deflater, step = library.compressobj(*arguments), flush_every or len(data) or 1
    pieces = []
    for at in range(0, len(data), step):
        pieces.append(deflater.compress(data[at : at + step]))
        if flush_every:
            pieces.append(deflater.flush(zlib.Z_SYNC_FLUSH))
    return b"".join([*pieces, deflater.flush()])


def named_member(data):
    with gzip.GzipFile("a long name " * 20, "wb", 1, file := io.BytesIO(), mtime=0) as member:
        member.write(data)
    return file.getvalue()


def in_members(compress, size):
    """With an empty member after each of the others."""
    return lambda data: b"".join(
        compress(data[at : at + size]) + compress(b"") for at in range(0, len(data), size)
    )


BUILDS = {
    "gzip": lambda data: deflated(data, 6, zlib.DEFLATED, 31),
    "zlib": lambda data: deflated(data, 1),
    "small window": lambda data: deflated(data, 6, zlib.DEFLATED, 9, 1),
    "stored blocks": lambda data: deflated(data, 0, zlib.DEFLATED, 31),
    "fixed codes": lambda data: deflated(data, 1, zlib.DEFLATED, 31, 8, zlib.Z_FIXED),
    "no copies": lambda data: deflated(data, 1, zlib.DEFLATED, 31, 8, zlib.Z_HUFFMAN_ONLY),
    "flushed": lambda data: deflated(data, 1, zlib.DEFLATED, 31, flush_every=1024),
    "one block": lambda data: deflated(data, 0, zlib.DEFLATED, 31, library=isal_zlib),
    "isal": lambda data: deflated(data, 2, zlib.DEFLATED, 31, library=isal_zlib),
    "members": in_members(named_member, 16_384),
    "zlib streams": in_members(zlib.compress, 100_001),
}


def framed(payloads):
    return b"".join(map(frame, payloads))


def mixing(labels):
    """The entropy of ten labels in batches of 100, as a fraction of that after a full shuffle."""

    def entropy(order):
        shares = np.stack([np.bincount(own, minlength=10) for own in order.reshape(-1, 100)]) / 100
        return -(shares * np.log(np.where(shares, shares, 1))).sum(axis=1).mean()

    return entropy(labels) / entropy(np.random.default_rng(0).permutation(labels))


def checkpoints_of(path):
    return checkpoints_path(framing.identify(str(path)))


def as_new_process():
    """Forget the checkpoints that this process has read."""
    KEPT.clear()
    SCRATCH.clear()


@contextmanager
def counting_reads():
    """Yields the bytes that positioned reads have got so far, of "checkpoints" and of "shard"s."""
    counts, pread, preadv = Counter(), os.pread, os.preadv

    def note(descriptor, size):
        name = os.readlink(f"/proc/self/fd/{descriptor}")
        # Checkpoints that no cache would take are in a file without a name.
        counts["checkpoints" if ".checkpoints" in name or "(deleted)" in name else "shard"] += size

    def counted_pread(descriptor, *arguments):
        note(descriptor, len(data := pread(descriptor, *arguments)))
        return data

    def counted_preadv(descriptor, *arguments):
        note(descriptor, size := preadv(descriptor, *arguments))
        return size

    as_new_process()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "pread", counted_pread)
        patch.setattr(os, "preadv", counted_preadv)
        yield counts


@contextmanager
def without_building():
    """Any use of checkpoints within must be of stored or cached ones."""
    as_new_process()
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(checkpoints.finding, "building")
        yield
