"""The size of the buffer that shuffle=True picks."""

import random

import numpy as np
import pytest

import shardline as sl
from support import ID, ids, write_numbered
from support.jobs import compressions, contents, loader, take

LIMIT = 2**20
OPTIONS = sl.Options(max_buffer_bytes=LIMIT)
BLOB = ID | {"blob": sl.Fixed("bytes")}


def window(source):
    return contents(source.state_dict())["parts"][0]["window"]


@compressions
@pytest.mark.parametrize("sizes", [[1500], [150] * 10], ids=["one shard", "ten"])
def test_rows_sorted_by_size_stay_within_a_quarter_of_the_limit(tmp_path, compression, sizes):
    write_numbered(tmp_path, sizes, compression, lambda n: {"blob": bytes(2000 if n > 600 else 1)})
    source = loader(sl.Dataset(tmp_path, BLOB), 50, shuffle=True, options=OPTIONS)
    assert LIMIT / 8 < window(source) * 2000 <= LIMIT / 4
    assert sorted(ids(take(source))) == list(range(1500))


def test_rows_that_a_transform_makes_larger_and_larger():
    dataset = sl.Dataset.from_arrays(
        {"id": np.arange(3000)},
        transform=lambda row: row | {"audio": np.zeros(row["id"] // 4, "float32")},
        outputs={"audio": sl.VarLen("float32")},
    )
    source = loader(dataset, 50, shuffle=True, options=OPTIONS)
    assert sorted(ids(take(source))) == list(range(3000))


@compressions
def test_the_size_is_the_same_for_any_rank_and_workers(tmp_path, compression):
    write_numbered(tmp_path, [300] * 3, compression, lambda n: {"blob": bytes(n)})
    sizes = set()
    for arguments in ({}, {"workers": 2}, {"rank": 2, "world_size": 3, "seed": 9}):
        with loader(
            sl.Dataset(tmp_path, BLOB), 5, shuffle=True, options=OPTIONS, **arguments
        ) as one:
            sizes.add(window(one))
    assert len(sizes) == 1


@compressions
def test_long_rows_at_the_end_of_one_shard_among_many(tmp_path, compression):
    def blob(number):
        return {"blob": random.Random(number).randbytes(2000 if 600 < number < 1500 else 1)}

    write_numbered(tmp_path, [20, 20, 1460, *[20] * 8], compression, blob)
    source = loader(sl.Dataset(tmp_path, BLOB), 50, shuffle=True, options=OPTIONS)
    assert sorted(ids(take(source))) == list(range(1660))
