"""States of Parquet, tar, ArrayRecord and Snappy files go on with the batches that 0.2.0 gave.

If this fails, restore the order. Don't write the files or record the runs again.
"""

import json
from pathlib import Path

import pytest

import shardline as sl
from support import ids
from support.formats import FORMATS, open_format

FOLDER = Path(__file__).with_name("formats-v3")
RECORDED = json.loads((FOLDER / "runs.json").read_text())


@pytest.mark.parametrize("kind", FORMATS)
def test_a_released_state_goes_on_with_the_same_rows(kind):
    for rank, following in enumerate(RECORDED[kind]["following"]):
        arguments = {"shuffle": 8, "rank": rank, "world_size": 2, "last": "pad", "workers": 0}
        with sl.Loader(open_format(kind, FOLDER / kind), 3, **arguments) as loader:
            loader.load_state_dict(RECORDED[kind]["state"])
            assert ids(loader) == following
