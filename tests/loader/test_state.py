"""The saved state: its size, whom it fits, and that old ones continue as they always did."""

import json
import shutil
from pathlib import Path

import pytest

import shardline as sl
from support import ID, ids, plain, write_file, write_numbered
from support.jobs import (
    FEW,
    MANY,
    compressions,
    contents,
    draw,
    folder_of,
    loader,
    numbered,
    take,
    with_contents,
)

VERSION_1 = Path(__file__).parents[1] / "compat" / "states" / "version-1"


def midway(dataset, **arguments):
    """A state, and the rest of its epoch."""
    source = loader(dataset, 10, **arguments)
    take(loop := iter(source), 2)
    return source.state_dict(), take(loop)


@pytest.mark.parametrize("path", sorted(VERSION_1.glob("*.json")), ids=lambda path: path.stem)
def test_saved_states_continue_with_the_same_batches(path):
    """Users hold such states. If this fails, restore the order: don't save new examples."""
    example = json.loads(path.read_text())
    dataset = sl.Dataset(VERSION_1 / example["shards"], ID, transform=draw)
    source = loader(dataset, state=example["state"], **example["arguments"])
    batches = take(source, 5)
    assert [batch["id"].tolist() for batch in batches] == example["ids"]
    assert [batch["draw"][0] for batch in batches] == example["first_draws"]


def test_the_saved_states_are_there():
    assert {"plain", "compressed", "resized"} <= {path.stem for path in VERSION_1.glob("*.json")}


@compressions
def test_a_state_is_small_plain_json_however_often_it_was_resized(compression):
    dataset, state = numbered((70,), compression), None
    for segment in range(12):
        source = loader(dataset, 2, state, shuffle=10_000, rank=0, world_size=2 + segment % 2)
        take(source, 1)
        state = source.state_dict()
    assert len(contents(state)["parts"][0]["position"]["history"]) == 12
    assert json.loads(json.dumps(state)) == state
    assert len(json.dumps(state)) < 600


def test_a_state_does_not_grow_with_the_files_or_the_buffer():
    few, _ = midway(numbered((60,), "gzip"), shuffle=2)
    many, _ = midway(numbered((1,) * 60, "gzip"), shuffle=10_000)
    assert len(json.dumps(many)) < len(json.dumps(few)) + 20


def test_a_state_is_the_callers_to_change():
    source = loader(numbered(FEW), 10)
    source.state_dict().clear()
    assert len(source.state_dict()) == 2


@compressions
@pytest.mark.parametrize("transform", [(), sl.Filter(lambda row: True)], ids=["all", "filtered"])
def test_a_state_has_the_same_keys_at_any_position_and_for_any_mix(compression, transform):
    """Checkpoint libraries restore only the keys of a fresh loader's state."""
    dataset, forms = numbered(FEW, compression, transform), set()
    for data in (dataset, sl.Mix([(dataset, 1)] * 3)):
        source = loader(data, 10, shuffle=8, repeat=True)
        for _ in range(8):
            forms.add(tuple((key, type(value)) for key, value in source.state_dict().items()))
            take(source, 1)
    own = [("rank_0_of_1", str)] if transform else []
    assert forms == {(("version", int), ("state", str), *own)}


def filtered_ranks():
    dataset = numbered(FEW, transform=sl.Filter(lambda row: row["id"] % 3))
    return [loader(dataset, 4, shuffle=8, repeat=True, rank=n, world_size=2) for n in range(2)]


def test_the_merged_states_of_filtered_ranks_restore_each():
    job = filtered_ranks()
    for source in job:
        take(source, 3)
    merged = job[0].state_dict() | job[1].state_dict()
    for source, restored in zip(job, filtered_ranks(), strict=True):
        restored.load_state_dict(merged)
        assert ids(take(restored, 9)) == ids(take(source, 9))


def test_a_restore_that_left_this_ranks_key_as_it_was_is_refused():
    (first, _), (_, second) = filtered_ranks(), filtered_ranks()
    second.load_state_dict(second.state_dict() | first.state_dict())  # neither has begun
    take(first, 3)
    with pytest.raises(sl.Error, match="that of rank 0 of 2, and this is rank 1 of 2"):
        second.load_state_dict(second.state_dict() | first.state_dict())


def test_a_version_1_checkpoint_restored_into_new_keys_is_refused():
    source = loader(numbered(FEW), 10)
    with pytest.raises(sl.Error, match=r"from Shardline 0\.1, whose state has other keys"):
        source.load_state_dict(source.state_dict() | {"version": 1})


@compressions
def test_a_moved_folder_is_the_same_data(tmp_path, compression):
    state, rest = midway(numbered(MANY, compression, draw), shuffle=16)
    shutil.copytree(folder_of(MANY, compression), tmp_path / "moved", copy_function=shutil.copy)
    moved = sl.Dataset(tmp_path / "moved" / "part-*", ID, transform=draw)
    assert plain(take(loader(moved, 10, state, shuffle=16))) == plain(rest)


@compressions
def test_a_state_keeps_the_size_that_shuffle_true_chose(compression):
    dataset = numbered(MANY, compression)
    state, rest = midway(dataset, shuffle=True, options=sl.Options(max_buffer_bytes=2000))
    assert 1 < contents(state)["parts"][0]["window"] < 57
    assert plain(take(loader(dataset, 10, state, shuffle=True))) == plain(rest)


@compressions
@pytest.mark.parametrize("shuffle", [False, 16])
def test_the_batch_size_may_change(compression, shuffle):
    dataset = numbered(MANY, compression)
    state, rest = midway(dataset, shuffle=shuffle)
    for batch_size in (3, 25):
        assert ids(take(loader(dataset, batch_size, state, shuffle=shuffle))) == ids(rest)


@pytest.mark.parametrize(
    ("saved", "own", "message"),
    [
        ({"seed": 1}, {"seed": 2}, "seed is 1 there, and 2 here"),
        ({"shuffle": 10}, {"shuffle": 20}, "shuffle is 10 there, and 20 here"),
        ({"shuffle": 10}, {}, "shuffle is 10 there, and False here"),
        ({"shuffle": 1}, {"shuffle": True}, "shuffle is 1 there, and True here"),
        ({}, {"repeat": True}, "repeat is False there, and True here"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(saved, own, message):
    state, _ = midway(numbered(FEW), **saved)
    source = loader(numbered(FEW), 10, **own)
    before = source.state_dict()
    with pytest.raises(sl.Error, match=message):
        source.load_state_dict(state)
    assert source.state_dict() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: write_file(folder / "part-00002", [{"id": 30}]),
        lambda folder: (folder / "part-00001").unlink(),
        lambda folder: (folder / "part-00000").rename(folder / "part-00009"),
        lambda folder: write_file(folder / "part-00000", ({"id": 19 - n} for n in range(20))),
    ],
    ids=["added", "removed", "reordered", "rewritten at the same size"],
)
def test_other_files_are_refused(tmp_path, change):
    def described(state):
        files = contents(state)["parts"][0]["files"]
        template = "{count} file{s} of {bytes:,} bytes with fingerprint {fingerprint}"
        return template.format(s="s" * (files["count"] > 1), **files)

    dataset = sl.Dataset(write_numbered(tmp_path, [20, 10]), ID)
    state, _ = midway(dataset)
    change(tmp_path)
    source = loader(dataset, 10)
    with pytest.raises(sl.Error) as refusal:
        source.load_state_dict(state)
    both = f"{described(state)} there, and {described(source.state_dict())} here"
    assert both in str(refusal.value)


def with_part(state, **fields):
    saved = contents(state)
    return with_contents(state, saved | {"parts": [saved["parts"][0] | fields]})


def with_bookmark(state, history, emitted, number=0):
    bookmark = [[0, 0, number, 0], 0, emitted]
    return with_part(state, position={"epoch": 0, "history": history, "bookmark": bookmark})


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: None,
        lambda state: json.dumps(state),
        lambda state: {"loader": state},
        lambda state: state | {"version": 0},
        lambda state: state | {"extra": 1},
        lambda state: state | {"state": state["state"][:-1]},
        lambda state: state | {"state": "\ud800"},
        lambda state: with_part(state, position={"epoch": 0, "history": [[2, 0, 0, [0, 1]]]}),
        lambda state: with_part(state, position={"epoch": -1}),
        lambda state: with_part(state, share=1.5),
        lambda state: with_part(state, share=-1),
        lambda state: with_part(state, position={"epoch": 0, "history": [[0, 0, 0]]}),
        lambda state: with_part(state, position={"epoch": 0, "history": [[2, 2, 0]]}),
        lambda state: with_bookmark(state, [], emitted=0),
        lambda state: with_bookmark(state, [[1, 0, 2]], emitted=2**62),
        lambda state: with_bookmark(state, [[2, 0, 2], [1, 0, 2]], emitted=2),
        lambda state: with_bookmark(state, [[1, 0, 2]], emitted=2, number=2**63 - 1),
    ],
)
def test_what_is_no_state_is_refused(spoil):
    state, _ = midway(numbered(FEW))
    with pytest.raises(sl.Error, match=r"no state from Loader\.state_dict\(\)"):
        loader(numbered(FEW), 10).load_state_dict(spoil(state))


@pytest.mark.parametrize("history", [[[9, 0, 2]], [[2, 0, 2], [1, 0, 2]], [[1, 0, 2], [1, 0, 2]]])
def test_a_filtered_state_with_a_change_of_world_size_is_refused(history):
    dataset = sl.Dataset.from_arrays({"id": list(range(20))}, transform=sl.Filter(lambda row: True))
    state, _ = midway(dataset)
    state = with_part(state, position={"epoch": 0, "history": history})
    with pytest.raises(sl.Error, match="its position contradicts itself"):
        loader(dataset, 10).load_state_dict(state)


def test_rows_from_an_empty_share_of_a_mix_are_refused():
    dataset = sl.Dataset.from_arrays({"x": sl.Ragged(list(range(20)), list(range(21)))})
    settings = {"shuffle": 6, "bucket_by": "x", "repeat": True}
    take(source := loader(dataset, 2, **settings), 1)
    state = with_part(source.state_dict(), grouping=[2, "x", [0, 5], None])
    with pytest.raises(sl.Error, match="its position contradicts itself"):
        loader(dataset, 3, state, **settings)


@pytest.mark.parametrize("history", [[[1, 0, 54]], [[2, 0, 50], [1, 0, 4]]])
def test_a_position_beyond_the_data_is_refused(history):
    state, _ = midway(numbered(FEW))
    state = with_part(state, position={"epoch": 0, "history": history})
    with pytest.raises(sl.Error, match="54 rows into an epoch, and these files hold 53"):
        take(loader(numbered(FEW), 10, state))


def test_a_history_of_millions_of_ranks_takes_no_longer_than_its_rows():
    state, _ = midway(numbered(FEW))
    state = with_part(state, position={"epoch": 0, "history": [[2**24, 2**24 - 2, 3]]})
    assert ids(take(loader(numbered(FEW), 10, state))) == list(range(1, 51))


def test_a_bookmark_beyond_its_epoch_goes_on_with_the_next():
    dataset = numbered(FEW, "gzip")
    state, rows = loader(dataset, 10, repeat=True).state_dict(), 2**62
    source = loader(dataset, 10, with_bookmark(state, [[1, 0, rows]], rows), repeat=True)
    assert ids(take(source, 1)) == list(range(10))


def test_a_states_text_reaches_the_terminal_as_text():
    state, _ = midway(numbered(FEW))
    files = contents(state)["parts"][0]["files"] | {"fingerprint": "\x1b[2J"}
    for spoilt in (
        with_contents(state, contents(state) | {"\x1b[2J": 1}),
        with_part(state, files=files),
    ):
        with pytest.raises(sl.Error, match=r"\\x1b\[2J"):
            loader(numbered(FEW), 10, spoilt)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(sl.Error, match=r"version 4.*up to 3\. Upgrade"):
        loader(numbered(FEW), 10).load_state_dict({"version": 4, "new": True})
