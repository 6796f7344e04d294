"""Real files, through two workers, hold the values that TensorFlow read from them."""

import hashlib
import json

import numpy as np
import pytest

import shardline as sl
from support import CORPUS, batches, needs_corpus


def digest(rows, kind):
    """As in the corpus's expected.json: each list, and each bytes value, follows its length."""

    def counted(items, content):
        return len(items).to_bytes(8, "little") + content

    def content(row):
        if kind == "bytes":
            return b"".join(counted(value, value) for value in row)
        assert row.dtype == kind
        return row.tobytes()

    return hashlib.sha256(b"".join(counted(row, content(row)) for row in rows)).hexdigest()[:16]


@needs_corpus
@pytest.mark.parametrize("name", ["mnist.tfrecord", "transformed_examples-00000-of-00001.gz"])
def test_a_real_file(name):
    name = f"tensorflow__tfx/{name}"
    facts = json.loads((CORPUS / "expected.json").read_text())[name]
    assert digest([list(sl.read(CORPUS / name))], "bytes") == facts["payloads"]
    found = batches(CORPUS / name, 64, workers=2)
    assert set(found[0]) == set(facts["features"])
    for key, (kind, count, expected) in facts["features"].items():
        rows = np.concatenate([batch[key] for batch in found]).reshape(facts["records"], -1)
        assert (rows.size, digest(rows, kind)) == (count, expected), key
