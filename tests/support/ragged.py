"""A Ragged, and what indexing and padding it must give, whichever framework holds its arrays."""

import numpy as np

import shardline as sl

ROWS = [[1, 2], [], [3], [4, 5, 6], [7]]

SLICES = [np.s_[:], np.s_[2:4], np.s_[-2:], np.s_[3:1], np.s_[9:], np.s_[::2], np.s_[3::-1]]
# Each with the numbers of the rows that it selects.
SELECTIONS = [
    ([3, 0, 0, -1, -5], [3, 0, 0, 4, 0]),
    ([2], [2]),
    ([1], [1]),
    ([], []),
    ([True, False, False, True, True], [0, 3, 4]),
    ([False] * 5, []),
]
PADDED = {
    "right": [[1, 2, -1], [-1, -1, -1], [3, -1, -1], [4, 5, 6], [7, -1, -1]],
    "left": [[-1, 1, 2], [-1, -1, -1], [-1, -1, 3], [4, 5, 6], [-1, -1, 7]],
}


def example(convert=np.asarray):
    """ROWS, with a value before them and one after that belong to no row."""
    return sl.Ragged(convert(np.arange(9)), convert(np.array([1, 3, 3, 4, 7, 8])))


def assert_holds(ragged, rows):
    """The Ragged has these rows, and no other values."""
    assert ragged.values.tolist() == [item for row in rows for item in row]
    assert ragged.offsets.tolist() == np.cumsum([0, *map(len, rows)]).tolist()
