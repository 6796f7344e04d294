"""sl.Windows: its rows against a NumPy reference, its memory, and the loader's guarantees."""

import tempfile
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from shardline import ops
from shardline_workers.image_decoding import ImageDecoder
from support import batches, plain, write_file, write_numbered
from support.cluster import Cluster
from support.images import encoded, photograph
from support.jobs import (
    ROOT,
    assert_resumes_at_every_step,
    compressions,
    draw,
    loader,
    ranks,
    stages_of_4_3_2,
    take,
    through_resizes,
)

SIZES = (0, 9, 1, 4)
LENGTHS = [5, 0, 1, 9, 2, 3, 12, 1, 4, 0, 7, 2, 6, 3]
FEATURES = {
    "id": sl.Fixed("int64"),
    "words": sl.VarLen("int64"),
    "t": sl.Steps(sl.Fixed("int64")),
    "moving": sl.Steps(sl.Fixed("bool")),
    "action": sl.Steps(sl.Fixed("float32", 2)),
    "embedding": sl.Steps(sl.Fixed("float32", 300)),
    "note": sl.Steps(sl.Fixed("str")),
    "image": sl.Steps(sl.Image(shape=(2, 3))),
    "goal": sl.Image(shape=(2, 3)),
}
OFFSETS = {"image": [-1, 0], "action": range(4), "embedding": [2, -3], "note": [0, 10**10]}


def episode(number):
    t = np.arange(LENGTHS[number])
    shades = (number * 16 + t).astype(np.uint8)
    return {
        "id": number,
        "words": np.arange(number % 3),
        "t": t,
        "moving": (t + number) % 3 > 0,
        "action": np.stack([t, t + number], 1).astype(np.float32),
        "embedding": np.add.outer(shades, np.arange(300)).astype(np.float32),
        "note": np.array([f"{number}/{step}" for step in t], object),
        "image": np.broadcast_to(shades[:, None, None, None], (len(t), 2, 3, 3)),
        "goal": np.full((2, 3, 3), number, np.uint8),
    }


def stored(number):
    own = episode(number)
    frames = [encoded(np.array(frame), "PNG") for frame in own["image"]]
    return own | {"image": frames, "goal": encoded(own["goal"], "PNG")}


@cache
def folder_of(compression):
    return write_numbered(tempfile.mkdtemp(dir=ROOT.name), SIZES, compression, stored)


def episodes(transform, compression=None, features=FEATURES, **more):
    return sl.Dataset(folder_of(compression), features, transform=transform, **more)


def reference(offsets, where=None):
    rows = []
    for own in map(episode, range(len(LENGTHS))):
        for t in own["t"][own[where]] if where else own["t"]:
            row = {n: v[t] if isinstance(FEATURES[n], sl.Steps) else v for n, v in own.items()}
            for name, each in offsets.items():
                steps = t + np.array(each)
                row[name] = own[name][np.clip(steps, 0, len(own["t"]) - 1)]
                row[f"{name}/valid"] = (steps >= 0) & (steps < len(own["t"]))
            rows.append(row)
    return as_lists(rows)


def as_lists(rows):
    return [{n: np.asarray(v).tolist() for n, v in row.items() if n[0] != "_"} for row in rows]


def rows_of(found):
    return as_lists(
        {name: column[row] for name, column in batch.items()}
        for batch in found
        for row in np.flatnonzero(batch.get("_valid", batch["id"] >= 0))
    )


def in_order(rows):
    return sorted(rows, key=lambda row: (row["id"], row["t"]))


@compressions
@pytest.mark.parametrize("where", [None, "moving"])
@pytest.mark.parametrize("offsets", [OFFSETS, {"image": 1}, {}], ids=["lists", "one", "none"])
def test_rows_equal_the_reference(compression, where, offsets):
    dataset, expected = (
        episodes(sl.Windows(offsets, where=where), compression),
        reference(offsets, where),
    )
    assert as_lists(dataset) == rows_of(batches(dataset, 7)) == expected
    assert in_order(rows_of(batches(dataset, 7, shuffle=20))) == expected
    assert len(loader(dataset, 1)) == len(expected)


@compressions
@settings(max_examples=10)
@given(
    stages=stages_of_4_3_2(4, 3),
    order=st.sampled_from([{}, {"interleave": True}, {"shuffle": 6}, {"shuffle": True}]),
    where=st.sampled_from([None, "moving"]),
)
def test_each_step_comes_once_from_4_to_3_to_2_ranks(compression, stages, order, where):
    dataset = episodes(sl.Windows(OFFSETS, where=where), compression)
    found = through_resizes(dataset, stages, last="pad", **order)
    assert in_order(rows_of(found)) == reference(OFFSETS, where)


@compressions
@pytest.mark.parametrize(
    ("before", "after"),
    [([], [draw]), ([dict], []), ([], [sl.Filter(lambda row: row["t"] != 1), draw])],
    ids=["counted", "after a function", "before a filter"],
)
@pytest.mark.parametrize("shuffle", [False, 9])
def test_resuming_at_every_step(compression, before, after, shuffle):
    dataset = episodes([*before, sl.Windows(OFFSETS), *after], compression)[1:]
    arguments = {"shuffle": shuffle, "repeat": True, "rank": 1, "world_size": 2}
    assert_resumes_at_every_step(lambda state: loader(dataset, 6, state, **arguments), 6)


def test_a_function_may_change_the_episode_first():
    def doubled(own):
        return own | {"action": own["action"] * 2, "late": own["t"] > 0}

    windows = sl.Windows({"action": [0, 1]}, where="late")
    found = rows_of(batches(episodes([doubled, windows]), 9, shuffle=7))
    expected = [row for row in reference({"action": [0, 1]}) if row["t"] > 0]
    assert [(row["image"], row["action"]) for row in in_order(found)] == [
        (row["image"], (np.array(row["action"]) * 2).tolist()) for row in expected
    ]


@pytest.mark.parametrize("shape", [(2, 3), None])
def test_a_row_s_frames_share_their_draws(shape):
    transform = [sl.Windows({"image": [0, 0, 0]}), ops.RandomCrop("image", size=2, padding=2)]
    features = {"image": sl.Steps(sl.Image(shape=shape))}
    (batch,) = batches(episodes(transform, None, features)[3:4], 9, shuffle=9)
    assert batch["image"].shape == (9, 3, 2, 2, 3)
    assert (batch["image"] == batch["image"][:, :1]).all()
    assert len({(row > 0).tobytes() for row in batch["image"]}) > 2


@pytest.mark.parametrize("shuffle", [False, 20])
def test_only_a_row_s_own_frames_are_decoded(monkeypatch, shuffle):
    calls, decode = [], ImageDecoder.decode
    monkeypatch.setattr(ImageDecoder, "decode", lambda self: calls.append(1) or decode(self))
    features = {name: FEATURES[name] for name in ("id", "image", "moving")}
    dataset = episodes([sl.Windows({"image": [-1, 0]}, where="moving"), draw], None, features)
    source = loader(dataset, 4, shuffle=shuffle, rank=0, world_size=2)
    assert len(source) == 5 and not calls
    take(source)
    calls.clear()
    assert sum(len(batch["id"]) for batch in source) * 2 == len(calls)


@pytest.fixture(scope="module")
def photographic(tmp_path_factory):
    frames = [encoded(photograph(64, 64, seed), "JPEG") for seed in range(20)]
    folder = tmp_path_factory.mktemp("episodes")
    write_numbered(folder, [100] * 2, more=lambda _: {"image": frames, "unread": frames})
    features = {"id": sl.Fixed("int64"), "image": sl.Steps(sl.Image(shape=(64, 64)))}
    dataset = sl.Dataset(folder, features, transform=sl.Windows({"image": range(-7, 1)}))
    return dataset, np.mean(list(map(len, frames)))


def test_the_buffer_holds_each_frame_once_and_mixes_episodes(photographic):
    dataset, frame_bytes = photographic
    (batch,) = take(source := loader(dataset, 64, shuffle=2000), 1)
    assert len(set(batch["id"].tolist())) > 40  # 47 on average, of the window's 100
    assert 1 < source.stats()["buffer_bytes"] / (2000 * frame_bytes) < 1.2


def test_shuffle_true_takes_a_quarter_of_the_limit(photographic):
    options = sl.Options(max_buffer_bytes=2**23)
    take(source := loader(photographic[0], 4, shuffle=True, options=options), 1)
    assert source.stats()["buffer_bytes"] == pytest.approx(2**21, rel=0.05)
    take(source := loader(photographic[0], 4, shuffle=True), 1)
    assert source.stats()["buffer_size"] * photographic[1] > 0.8 * 2**30


def test_an_episode_that_decodes_to_gigabytes(tmp_path):
    frame = encoded(np.zeros((1000, 1000, 3), np.uint8), "JPEG")
    path = write_file(tmp_path / "a", [{"id": 0, "image": [frame] * 500}])
    features = {"id": sl.Fixed("int64"), "image": sl.Steps(sl.Image(shape=(1000, 1000)))}
    dataset = sl.Dataset(path, features, transform=sl.Windows({"image": [-1, 0]}))
    assert dataset.head(1)[0]["image"].shape == (2, 1000, 1000, 3)
    for source in (
        loader(dataset, 2),
        loader(sl.Mix([(dataset, 1)]), 2, shuffle=True, repeat=True),
    ):
        assert take(source, 1)[0]["image"].shape == (2, 2, 1000, 1000, 3)


@pytest.mark.parametrize("shuffle", [False, 8])
def test_bad_episodes_and_frames_leave_holes(tmp_path, shuffle):
    def damaged(number):
        own = stored(number)
        if number == 3:
            own["image"][4] = b"no image"
        return own | ({"t": [0]} if number == 6 else {})

    write_numbered(tmp_path, SIZES, more=damaged)
    dataset = sl.Dataset(tmp_path, FEATURES, transform=sl.Windows(OFFSETS))
    with pytest.raises(sl.Error, match=r"record 3 at byte .* the image in 'image'"):
        batches(dataset[:5], 4, shuffle=shuffle)
    with pytest.raises(sl.Error, match=r"record 6 at .* 'image' has 12 steps and 't' has 1"):
        batches(dataset[5:], 4, shuffle=shuffle)
    job = ranks(dataset, 4, 2, shuffle=shuffle, skip_errors=3, last="pad")
    found = in_order(rows_of(batch for rank in job for batch in rank))
    lost = [(3, 4), (3, 5), *((6, t) for t in range(12))]
    assert found == [row for row in reference(OFFSETS) if (row["id"], row["t"]) not in lost]
    assert sum(rank.stats()["skipped"] for rank in job) == 3


def test_a_mix_on_any_workers_and_a_saved_copy(tmp_path):
    transform = [sl.Windows(OFFSETS), ops.RandomFlip("image"), draw]
    mix = sl.Mix([(episodes(transform, "gzip"), 2), (episodes(transform)[5:], 1)])
    arguments = {"shuffle": 30, "repeat": True, "origin": True, "rank": 1, "world_size": 2}
    found = take(loader(mix, 10, **arguments), 9)
    assert all((b["_record"] == b["id"])[b["id"] < 9].all() for b in found)
    with loader(mix, 10, workers=3, **arguments) as source:
        assert plain(take(source, 9)) == plain(found)
    with Cluster(tmp_path, tmp_path) as cluster:
        cluster.start_host()
        with cluster.loader(mix, 10, **arguments) as source:
            assert plain(take(source, 9)) == plain(found)
    sl.save(episodes(sl.Windows(OFFSETS)), tmp_path / "saved/train", workers=0)
    assert rows_of(batches(sl.Dataset(tmp_path / "saved"), 9)) == reference(OFFSETS)


def test_a_state_holds_for_other_offsets_but_not_other_steps():
    state = loader(episodes(sl.Windows(OFFSETS)), 4).state_dict()
    loader(episodes(sl.Windows({"action": [0]})), 4, state)
    with pytest.raises(sl.Error, match=r"Windows\(where='moving'\) here"):
        loader(episodes(sl.Windows(OFFSETS, where="moving")), 4, state)


@pytest.mark.parametrize(
    ("windows", "message"),
    [
        (sl.Windows({"none": [0]}), "finds no column 'none'"),
        (sl.Windows({"id": [0]}), "needs a sequence in each row"),
        (sl.Windows({"goal": [0]}), "needs a sequence in each row"),
        (sl.Windows({}, where="action"), "needs one boolean for each step"),
        (sl.Windows({}, where="image"), "needs one boolean for each step"),
    ],
)
def test_errors_in_the_data(windows, message):
    with pytest.raises(sl.TransformError, match=message):
        batches(episodes(windows), 4)


@compressions
def test_a_key_that_no_episode_has_is_no_empty_epoch(compression):
    features = {"image": sl.Steps(sl.Image(), key="nowhere")}
    with pytest.raises(sl.TransformError, match="misspelt or empty"):
        batches(episodes(sl.Windows({"image": [0]}), compression, features), 4)


def test_steps_are_not_guessed_from_flat_lists():
    with pytest.raises(sl.SchemaError, match=r"with sl\.Steps for each"):
        batches(episodes(sl.Windows({"t": [0]}), None, None), 4)


def test_a_crop_of_encoded_frames_equals_one_of_decoded_frames(photographic):
    dataset, crop = photographic[0], ops.RandomResizedCrop("image", size=40)
    found = []
    for first in ("id", "image"):
        cast = ops.Cast(first, dtype="int64" if first == "id" else "uint8")
        transform = [sl.Windows({"image": [-1, 0]}), cast, crop, ops.RandomFlip("image")]
        files = dataset._pipeline.source.patterns
        found.append(batches(sl.Dataset(files, dataset.features, transform=transform)[:2], 9))
    assert plain(found[0]) == plain(found[1])


@pytest.mark.parametrize("shuffle", [False, 9])
def test_outputs_describes_a_later_function_s_rows(shuffle):
    outputs = {"t": sl.VarLen("int64", pad=-1, length=2, truncate=True)}
    transform = [sl.Windows({"t": range(4)}), lambda row: {"t": row["t"][row["t/valid"]]}]
    (batch,) = batches(episodes(transform, outputs=outputs), 99, shuffle=shuffle)
    assert batch["t"].shape == (sum(LENGTHS), 2)
    assert (batch["t"] == -1).sum() == np.count_nonzero(LENGTHS)
    with pytest.raises(sl.TransformError, match="takes no pad= or length="):
        batches(episodes([dict, *transform], outputs=outputs), 9)


@pytest.mark.parametrize("before", [[], [dict]])
@pytest.mark.parametrize("shuffle", [False, 9])
def test_padding_is_no_step_and_is_left_alone(before, shuffle):
    features = {"t": FEATURES["t"], "words": sl.VarLen("int64", pad=-1, length=3)}
    for after, values in [([], {-1, 0, 1}), ([ops.Scale("words", add=5)], {-1, 5, 6})]:
        dataset = episodes([*before, sl.Windows({}), *after], None, features)
        (batch,) = batches(dataset, 99, shuffle=shuffle)
        assert set(batch["words"].flat) == values
    padded = {"t": sl.VarLen("int64", pad=-1, length=12)}
    with (
        pytest.raises(sl.TransformError, match="would take the padding")
        if before
        else nullcontext()
    ):
        assert len(batches(episodes([*before, sl.Windows({"t": 0})], None, padded), 1)) == sum(
            LENGTHS
        )
    clip = ops.CenterClip("t", length=2, repeat_last=True)
    assert episodes([*before, clip], None, padded)[0]["t"].tolist() == [1, 2]


def test_ops_leave_padding_within_steps_alone(tmp_path):
    with sl.Writer(tmp_path / "a") as writer:
        writer.write({}, steps={"x": [[1], [2, 3]]})
    features = {"x": sl.Steps(sl.VarLen("int64", pad=-1, length=2))}
    for pick in (sl.Windows({"x": [0]}), ops.CenterClip("x", length=2)):
        with pytest.raises(sl.TransformError, match="may be padding"):
            sl.Dataset(tmp_path, features, transform=[pick, ops.Scale("x", add=5)]).head()


def test_the_buffer_holds_an_episode_s_own_list_once():
    sound = sl.Ragged(np.ones(100_000, np.float32), np.array([0, 100_000]))
    columns = {"t": [range(500)], "sound": sound}
    dataset = sl.Dataset.from_arrays(columns, transform=sl.Windows({"t": 0}))
    (batch,) = take(source := loader(dataset, 2, shuffle=500), 1)
    assert batch["sound"].lengths.tolist() == [100_000] * 2
    assert source.stats()["buffer_bytes"] < 500_000


def test_wrong_arguments():
    for offsets in (["image"], {"x": []}, {"x": [0.5]}, {"x": "0"}, {"x": range(10**12)}, {1: [0]}):
        with pytest.raises((TypeError, ValueError)):
            sl.Windows(offsets)
    windows = sl.Windows({"x": [0]}, where="keep")
    for transform in (
        [windows, ops.CenterClip("x", length=1)],
        [ops.RandomClip("keep", length=1), windows],
    ):
        with pytest.raises(ValueError, match="Clip"):
            sl.Dataset("unread", transform=transform)
    with pytest.raises(ValueError, match="one Pack or one Windows"):
        sl.Dataset("unread", transform=[sl.Windows({}), sl.Pack("x")])
