"""Writer.write(record, steps=...) stores a SequenceExample."""

import numpy as np
import pytest

import shardline as sl
from support import batches


def test_steps_read_it_back(tmp_path):
    with sl.Writer(tmp_path / "data") as writer:
        steps = {"action": np.arange(6).reshape(3, 2), "reward": [0, 0.5, 1], "absent": None}
        writer.write({"id": 7}, steps=steps | {"words": [["a", "é"], [], "c"]})
        writer.write({"id": 8}, steps={"action": np.zeros((0, 2), int), "reward": [2.0]})
    assert sl.inspect(writer.paths).holds == "SequenceExample"
    assert sl.Dataset(writer.paths).features == {
        "id": sl.Fixed("int64"),
        "action": sl.Steps(sl.Fixed("int64", 2)),
        "reward": sl.Steps(sl.Fixed("float32")),
        "words": sl.Steps(sl.VarLen("bytes")),
    }
    (batch,) = batches(writer.paths, 2)
    assert batch["id"].tolist() == [7, 8]
    assert [row.tolist() for row in batch["action"]] == [[[0, 1], [2, 3], [4, 5]], []]
    assert [row.tolist() for row in batch["reward"]] == [[0, 0.5, 1], [2]]
    assert [row.tolist() for row in batch["words"]] == [[[b"a", "é".encode()], [], [b"c"]], []]


@pytest.mark.parametrize(
    ("record", "steps", "error", "message"),
    [
        (b"", {"x": [1]}, TypeError, "a record is a dict"),
        ({}, [{"x": 1}], TypeError, "steps is a dict"),
        ({}, {"x": "text"}, sl.SchemaError, "an item for each step"),
        ({}, {"x": np.array(1)}, sl.SchemaError, "an item for each step"),
        ({}, {1: [1]}, sl.SchemaError, "key must be text"),
        ({}, {"x": [1, None]}, sl.SchemaError, "step 1 of feature 'x'"),
        ({}, {"x": [1, "a"]}, sl.SchemaError, "numbers in some steps"),
    ],
)
def test_a_refused_record_leaves_nothing(tmp_path, record, steps, error, message):
    with sl.Writer(tmp_path / "data") as writer:
        with pytest.raises(error, match=message):
            writer.write(record, steps=steps)
        writer.write(b"next")
    assert list(sl.read(writer.paths)) == [b"next"]
