"""Each kind of feature that TensorFlow Datasets writes reads as TFDS reads it, with no features=.

TFDS runs in the Python that TENSORFLOW_PYTHON names.
"""

import json

import numpy as np
import pytest
from launching import SCRIPTS, needs_tensorflow, run_tensorflow

import shardline as sl
from support import batches
from support.inference import features_of

pytestmark = [needs_tensorflow, pytest.mark.timeout(600)]


def assert_same(ours, theirs):
    """`theirs` is an array as the script describes it, or a list of those or of such lists."""
    if isinstance(theirs, list):
        assert len(ours) == len(theirs)
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    elif theirs["shape"] == [0]:  # TFDS drops the items' shape from some empty sequences
        assert len(ours) == 0
    elif theirs["dtype"] == "object":
        texts = np.array(ours, object)
        stored = [
            t.encode(errors="surrogateescape") if isinstance(t, str) else t for t in texts.flat
        ]
        assert ([text.hex() for text in stored], [*texts.shape]) == (
            theirs["data"],
            theirs["shape"],
        )
    else:
        expected = np.frombuffer(bytes.fromhex(theirs["data"]), theirs["dtype"])
        if isinstance(ours, list) or ours.dtype == object:  # images of no declared size
            ours = np.stack(list(ours))
        np.testing.assert_array_equal(ours, expected.reshape(theirs["shape"]), strict=True)


def assert_reads_as(folder, records):
    assert features_of(folder).keys() == records[0].keys()
    (batch,) = batches(folder, len(records))
    for number, (row, theirs) in enumerate(zip(sl.Dataset(folder).head(), records, strict=True)):
        for name, value in theirs.items():
            assert_same(row[name], value)
            assert_same(batch[name][number], value)


def test_each_kind_of_feature(tmp_path, caplog):
    run_tensorflow(SCRIPTS / "tfds_kinds.py", tmp_path)
    kinds, problems = json.loads((tmp_path / "read.json").read_text()), []
    assert len(kinds) > 90
    for name, records in kinds.items():
        try:
            assert_reads_as(tmp_path / name, records)
        except Exception as error:
            problems.append(f"{name}: {error!r}")
    assert not problems, "\n".join(problems)
    assert caplog.messages == []
