"""Real files hold the values that TensorFlow read from them."""

import hashlib
import json
import runpy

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
@pytest.mark.parametrize(
    ("name", "workers"), [("mnist.tfrecord", 0), ("transformed_examples-00000-of-00001.gz", 2)]
)
def test_a_real_file(name, workers):
    name = f"tensorflow__tfx/{name}"
    facts = json.loads((CORPUS / "expected.json").read_text())[name]
    assert digest([list(sl.read(CORPUS / name))], "bytes") == facts["payloads"]
    found = batches(CORPUS / name, 64, workers=workers)
    assert set(found[0]) == set(facts["features"])
    for key, (kind, count, expected) in facts["features"].items():
        rows = np.concatenate([batch[key] for batch in found]).reshape(facts["records"], -1)
        assert (rows.size, digest(rows, kind)) == (count, expected), key


@needs_corpus
def test_every_file_reads_as_tensorflow_reads_it():
    check = runpy.run_path(str(CORPUS / "check.py"))["check"]
    expected = json.loads((CORPUS / "expected.json").read_text())
    assert check({CORPUS / name: facts for name, facts in expected.items()}) == 0


@needs_corpus
def test_what_every_file_holds():
    for name, facts in json.loads((CORPUS / "expected.json").read_text()).items():
        summary = sl.inspect(CORPUS / name)
        found = summary.holds, summary.records, summary.shards[0].compression
        assert found == (facts["holds"], facts["records"], facts["compression"]), name


@needs_corpus
def test_rlds_episodes_become_windows_of_steps():
    def windows(episode):
        actions, frames = episode["steps/action"], episode["steps/observation/image_0"]
        for start in range(len(actions) - 3):
            yield {"actions": actions[start : start + 4], "frames": frames[start : start + 4]}

    folder = CORPUS / "octo-models__octo/bridge_dataset"
    (episodes,) = batches(sl.Dataset(folder, split="train"), 32)
    actions, frames = episodes["steps/action"], episodes["steps/observation/image_0"]
    assert len(actions) == 25
    for number, steps in enumerate(episodes["steps/reward"].lengths):
        assert (actions[number].shape, frames[number].shape) == ((steps, 7), (steps, 64, 64, 3))
    found = batches(sl.Dataset(folder, split="train", transform=sl.FlatMap(windows)), 16, workers=2)
    assert found[0]["frames"].shape == (16, 4, 64, 64, 3)
    assert (found[0]["frames"][1] == frames[0][1:5]).all()
    expected = [steps[n : n + 4] for steps in actions for n in range(len(steps) - 3)]
    assert np.array_equal(np.concatenate([batch["actions"] for batch in found]), expected)


@needs_corpus
def test_detection_images_with_ragged_boxes():
    (batch,) = batches(CORPUS / "tniyer2__chess_image_detection/pieces.tfrecord", 32)
    assert batch["image/encoded"].shape == (29, 416, 416, 3)
    lengths = batch["image/object/bbox/xmin"].lengths.tolist()
    assert len(set(lengths)) > 1
    assert batch["image/object/class/label"].lengths.tolist() == lengths
