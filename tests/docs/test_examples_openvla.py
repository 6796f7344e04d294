"""examples/openvla_input.py against a NumPy reference, on generated and real RLDS folders."""

import json

import numpy as np
import pytest

import shardline as sl
from openvla_input import HELD_OUT, TRAIN, action_statistics, parse_source, rows
from support import CORPUS, batches, needs_corpus, write_file
from support.examples import run
from support.inference import picture

LENGTHS = [6, 2, 1, 7, 4] * 4  # the last episode is held out
PARTS = "action=steps/action/move+steps/action/grip"
SMALL = "--workers=0", "--size=4", "--shuffle=50", "--batch-size=8", "--steps=5"


def node(kind, field, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", field: content}


def group(**features):
    return node("features_dict.FeaturesDict", "featuresDict", features=features)


def array(kind, dtype, *shape):
    shape = {"dimensions": list(map(str, shape))}
    return node(f"{kind}_feature.{kind.title()}", kind, dtype=dtype, shape=shape)


def write_rlds(folder, step, episodes):
    write_file(folder / "toy-train.tfrecord-00000-of-00001", episodes)
    steps = node("dataset_feature.Dataset", "sequence", feature=step, length="-1")
    (folder / "features.json").write_text(json.dumps(group(steps=steps)))
    splits = [{"name": "train", "shardLengths": [str(len(episodes))]}]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    return str(folder)


def actions_of(seed):
    """Each episode's actions. One dimension is constant, and the gripper is outside -1 to 1."""
    rng = np.random.default_rng(seed)
    scale = np.array([1, 2, 0, 4, 5, 6, 7])
    return [(rng.normal(size=(n, 7)) * scale + 3).astype(np.float32) for n in LENGTHS]


def frames(episode, count):
    return [picture(value=(step, episode, 0)) for step in range(count)]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The arguments for two folders that have no key in common."""
    text, camera = node("text_feature.Text", "text"), array("image", "uint8", 4, 6, 3)
    whole = group(
        action=array("tensor", "float32", 7),
        language_instruction=text,
        observation=group(image=camera),
    )
    first = [
        {
            "steps/action": action.ravel(),
            "steps/language_instruction": [b"task %d" % n] * len(action),
            "steps/observation/image": frames(n, len(action)),
        }
        for n, action in enumerate(actions_of(0))
    ]
    parted = group(
        action=group(move=array("tensor", "float32", 6), grip=array("tensor", "float32")),
        observation=group(rgb=camera, natural_language_instruction=text),
    )
    second = [
        {
            "steps/action/move": action[:, :6].ravel(),
            "steps/action/grip": action[:, 6],
            "steps/observation/natural_language_instruction": [b"task %d" % n] * len(action),
            "steps/observation/rgb": frames(n, len(action)),
        }
        for n, action in enumerate(actions_of(1))
    ]
    return [
        write_rlds(tmp_path_factory.mktemp("whole"), whole, first),
        write_rlds(tmp_path_factory.mktemp("parted"), parted, second)
        + f",weight=3,image=steps/observation/rgb,{PARTS}",
    ]


def reference(episodes, training, chunk):
    """Each step's actions and their validity, by normalizing whole episodes and padding them."""
    seen = np.concatenate(training).astype(np.float64)
    low, high = np.percentile(seen, [1, 99], axis=0)
    actions, valid = [], []
    for raw in episodes:
        padded = np.zeros((len(raw) + chunk, 7))
        for axis in np.flatnonzero(np.ptp(seen[:, :6], axis=0)):
            padded[: len(raw), axis] = np.interp(raw[:, axis], (low[axis], high[axis]), (-1, 1))
        padded[:, 6] = np.pad(raw[:, 6], (0, chunk), "edge")
        actions += [padded[step : step + chunk] for step in range(len(raw))]
        valid += [np.arange(step, step + chunk) < len(raw) for step in range(len(raw))]
    return np.array(actions), np.array(valid)


def assert_equals_the_reference(argument, split, episodes, training):
    source = parse_source(argument)
    (batch,) = batches(rows(source, action_statistics(source, 0), split, chunk=3, size=4), 1000)
    actions, valid = reference(episodes, training, chunk=3)
    np.testing.assert_allclose(batch["action"], actions, atol=1e-5)
    np.testing.assert_array_equal(batch["action/valid"], valid)
    return batch


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize(("split", "part"), [(TRAIN, range(19)), (HELD_OUT, [19])])
def test_rows_equal_the_reference(sources, number, split, part):
    actions = actions_of(number)
    own = [actions[episode] for episode in part]
    batch = assert_equals_the_reference(sources[number], split, own, actions[:19])
    places = [[step, episode] for episode in part for step in range(LENGTHS[episode])]
    assert batch["image"][:, 0, 0, :2].tolist() == places
    assert batch["instruction"].tolist() == [f"task {episode}" for _, episode in places]


def test_datasets_with_different_keys_are_mixed_by_weight(sources):
    output = run("openvla_input", *sources, *SMALL)
    assert "'image': uint8 (8, 4, 4, 3)" in output and "'action': float32 (8, 8, 7)" in output
    counts = [line.partition(": ")[2] for line in output.splitlines()[-2:]]
    assert counts == [f"{count} training rows read, 4 rows held out" for count in (10, 30)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "needs ,image=KEY with one of"),
        (",image=rgb", "'steps/observation/rgb'"),
        (",camera=rgb", "'camera' is not weight, image"),
        (",image=steps/observation/rgb,action=steps/action/move", "has 6 numbers, not 7"),
    ],
)
def test_wrong_settings_are_a_message(sources, settings, message):
    folder = sources[1].partition(",")[0]
    assert message in run("openvla_input", folder + settings, *SMALL, fails=True)


def test_records_without_steps_are_a_message(tmp_path):
    write_file(tmp_path / "train-0", [{"label": 1}])
    assert "has no steps" in run("openvla_input", tmp_path, fails=True)


@needs_corpus
def test_the_bridge_sample(sources):
    bridge = str(CORPUS / "octo-models__octo/bridge_dataset")
    stored = sl.Dataset(bridge, {"steps/action": sl.VarLen("float32", (7,))}, split="train")
    actions = [episode["steps/action"] for episode in stored]
    assert_equals_the_reference(bridge, TRAIN, actions[:24], actions[:24])
    assert_equals_the_reference(bridge, HELD_OUT, actions[24:], actions[:24])
    output = run("openvla_input", bridge, sources[1], *SMALL)
    assert f"{bridge}: 10 training rows read, 10 rows held out" in output
