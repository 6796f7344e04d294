"""Datasets of token lists, in which each token says which document and place it is from."""

import tempfile
from functools import cache

import numpy as np

import shardline as sl
from support import write_numbered
from support.jobs import ROOT

TOKENS = {"id": sl.Fixed("int64"), "tokens": sl.VarLen("int64")}
PLACES = 10_000


def tokens_of(number, length):
    return number * PLACES + np.arange(length) + 1


def lengths_of(count, longest):
    """Some are 0."""
    return np.random.default_rng(count).integers(0, longest + 1, count).tolist()


def log_normal(count):
    """With a median of 400, as web text has."""
    lengths = np.random.default_rng(0).lognormal(np.log(400), 1, count)
    return np.clip(np.rint(lengths), 1, 2048).astype(int)


@cache
def folder_of(sizes, longest, compression):
    lengths = lengths_of(sum(sizes), longest)
    folder = tempfile.mkdtemp(dir=ROOT.name)
    return write_numbered(
        folder, sizes, compression, lambda n: {"tokens": tokens_of(n, lengths[n])}
    )


def documents(sizes, longest, compression=None, transform=(), **more):
    folder = folder_of(sizes, longest, compression)
    return sl.Dataset(folder, TOKENS, transform=transform, **more)


def all_tokens(sizes, longest):
    lengths = lengths_of(sum(sizes), longest)
    return np.concatenate([tokens_of(*each) for each in enumerate(lengths)]).tolist()
