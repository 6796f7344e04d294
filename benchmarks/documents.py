"""The tokenized documents of the packing benchmark, and the check that a packer kept them all."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

ROW_TOKENS = 2048
VOCABULARY = 50_000
MEDIAN_TOKENS = 400

Tokens: TypeAlias = NDArray[np.int32]


class Tally(NamedTuple):
    """The number of tokens and their sum, which no packing or shuffling changes."""

    tokens: int
    checksum: int


def documents(count: int, median_tokens: int = MEDIAN_TOKENS) -> list[Tokens]:
    """Documents of log-normal lengths (sigma 1), none longer than a row. No token is 0.

    They come from RandomState, whose draws are the same in every environment's NumPy.
    """
    random = np.random.RandomState(0)
    lengths = random.lognormal(np.log(median_tokens), 1, count).round().clip(1, ROW_TOKENS)
    ends = lengths.astype(np.int64).cumsum()
    return np.split(random.randint(1, VOCABULARY, ends[-1], np.int32), ends[:-1])


def tally(arrays: Iterable[Tokens]) -> Tally:
    tokens = checksum = 0
    for array in arrays:
        tokens += array.size
        checksum += int(array.sum(dtype=np.int64))
    return Tally(tokens, checksum)


def checked_fill(rows: Iterable[tuple[Tokens, Tokens]], expected: Tally) -> float:
    """The share of the rows that is not padding. Raises unless every token came out.

    `rows` gives the tokens and the segment ids of each row, or of each batch of rows.
    """
    slots = 0

    def unpadded(pair: tuple[Tokens, Tokens]) -> Tokens:
        nonlocal slots
        tokens, segment_ids = pair
        slots += tokens.size
        real: Tokens = tokens[segment_ids != 0]
        return real

    if (found := tally(map(unpadded, rows))) != expected:
        raise RuntimeError(f"The documents have {expected}, but the rows have {found}.")
    return expected.tokens / slots
