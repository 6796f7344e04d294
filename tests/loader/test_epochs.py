"""The Loader's rules for loops, peeks and epochs, its arguments, and its copies."""

import gc
import linecache
import pickle
import runpy
import tracemalloc
import warnings

import numpy as np
import pytest

import shardline as sl
from shardline._stream import stream
from support import ids, plain, write_numbered
from support.jobs import FEW, compressions, draw, folder_of, loader, numbered, shuffles, take

pytestmark = pytest.mark.filterwarnings("error:epoch .* was left")


@pytest.fixture(params=[None, "gzip"])
def make(request):
    """Like loaders of six steps an epoch."""
    dataset = numbered((20, 0, 37), request.param, draw)
    return lambda state=None, **arguments: loader(dataset, 10, state, shuffle=16, **arguments)


@pytest.fixture
def epochs(make):
    source = make()
    return [plain(take(source)) for _ in range(3)]


def test_the_epoch_advances_with_its_last_batch(make):
    source = make()
    assert [source.epoch for _ in source] == [0, 0, 0, 0, 0, 1]
    assert [source.epoch for _ in source] == [1, 1, 1, 1, 1, 2]


@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_a_loop_that_stops_at_len_has_finished_its_epoch(make, last):
    stopping, exhausting = make(last=last), make(last=last)
    for _ in range(2):
        assert plain(take(stopping, len(stopping))) == plain(take(exhausting))


def test_an_epoch_that_is_dropped_whole_is_logged(caplog):
    assert take(loader(numbered(FEW), 30, last="drop", rank=0, world_size=2)) == []
    assert caplog.messages == ['the epoch has no full step, so last="drop" leaves out all its rows']


def test_an_ended_loop_stays_ended(make):
    source = make()
    loop = iter(source)
    assert len(take(loop)) == 6
    assert (take(loop), take(loop), source.epoch) == ([], [], 1)


def test_throwaway_iterators_and_questions_change_nothing(make, epochs):
    source, seen = make(), []
    iter(source)
    for batch in source:
        iter(source), len(source), source.state_dict(), source.stats()
        seen.append(batch)
    assert plain(seen) == epochs[0]


def test_a_peek_is_harmless(make, epochs):
    source = make()
    for epoch in epochs:
        assert plain(next(iter(source))) == plain(next(iter(source))) == epoch[0]
        assert plain(take(source)) == epoch


def test_an_unfinished_epoch_without_shuffle_restarts_with_a_warning():
    source = loader(numbered(FEW), 10)
    take(source, 2)
    with pytest.warns(UserWarning, match="epoch 0 was left after 2 batches") as caught:
        again = [next(loop := iter(source)), *loop]
    assert [warning.filename for warning in caught] == [__file__]
    assert ids(again) == list(range(53))


def test_after_a_short_shuffled_loop_comes_the_next_epoch(make, epochs):
    source = make()
    assert [plain(take(source, 2)) for _ in range(2)] == [epoch[:2] for epoch in epochs[:2]]
    assert plain(next(iter(source))) == epochs[2][0]
    assert plain(take(source)) == epochs[2]


def test_a_short_loop_from_a_restored_state_leads_to_the_next_epoch_too(make, epochs):
    take(source := make(), 2)
    restored = make(source.state_dict())
    assert [plain(take(restored, 2)) for _ in range(2)] == [epochs[0][2:4], epochs[1][:2]]


@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 2}], ids=["one rank", "two"])
def test_after_a_short_loop_the_users_epoch_or_state_holds(make, ranks):
    source, whole = make(**ranks), plain(take(make(**ranks)))
    take(source, 2)
    source.set_epoch(0)
    assert plain(take(source, 2)) == whole[:2]
    source.load_state_dict(source.state_dict())
    assert plain(take(source)) == whole[2:]


def test_with_several_ranks_a_short_loop_needs_set_epoch(make):
    source = make(rank=0, world_size=2)
    next(iter(source))
    take(source, 2)
    for _ in range(2):
        with pytest.raises(sl.Error, match=r"left after 2 batches.*set_epoch\(\)"):
            take(source)
    source.set_epoch(1)
    assert (len(take(source)), source.epoch) == (3, 2)


@shuffles
def test_a_peek_at_an_epoch_of_one_batch_is_harmless(shuffle):
    source, untouched = (loader(numbered(FEW, None, draw), 99, shuffle=shuffle) for _ in range(2))
    for epoch in range(2):
        whole = plain(take(untouched))
        assert [plain([next(iter(source))]) for _ in range(101)] == [whole] * 101
        assert source.epoch == epoch
        assert plain(take(source)) == whole


def test_a_state_from_within_an_epoch_of_one_batch_is_in_the_next():
    source = loader(numbered(FEW), 99, shuffle=True)
    (state,) = [source.state_dict() for _ in source]
    assert plain(take(loader(numbered(FEW), 99, state, shuffle=True))) == plain(take(source))


def test_a_peek_at_a_restored_epochs_last_batch_is_harmless(make, epochs):
    take(source := make(), 5)
    restored = make(source.state_dict())
    next(iter(restored))
    assert plain(take(restored)) == epochs[0][5:]


def test_the_hundredth_peek_in_a_row_raises():
    shuffled, unshuffled = (loader(numbered((9,)), 2, shuffle=size) for size in (4, 0))
    for _ in range(2):
        for _ in range(99):
            next(iter(shuffled)), next(iter(unshuffled))
        with pytest.raises(sl.Error, match=r"99 loops in a row .* Call iter\(loader\) once"):
            next(iter(shuffled))
        shuffled.set_epoch(shuffled.epoch)
    for _ in range(98):
        next(iter(shuffled))
    assert len(take(shuffled)) == 5
    assert len(take(shuffled)) == 5


def test_with_repeat_a_new_loop_continues(make):
    source = make(repeat=True)
    pieces = take(source, 1) + take(source, 4) + take(source, 4)
    assert plain(pieces) == plain(take(make(repeat=True), 9))


@compressions
@shuffles
def test_with_repeat_the_epoch_is_that_of_the_next_row(compression, shuffle):
    source = loader(numbered((20, 0, 37), compression), 19, shuffle=shuffle, repeat=True)
    loop = iter(source)
    assert [next(loop) and source.epoch for _ in range(7)] == [0, 0, 1, 1, 1, 2, 2]


def test_set_epoch_goes_forwards_and_back(make, epochs):
    source = make()
    for epoch in (2, 0, 1, 1):
        source.set_epoch(np.int64(epoch))
        assert source.epoch == epoch
        assert plain(take(source)) == epochs[epoch]


def test_set_epoch_leaves_an_unfinished_epoch_without_a_warning(make, epochs):
    source = make()
    take(source, 3)
    source.set_epoch(1)
    assert plain(take(source)) == epochs[1]


def test_set_epoch_moves_an_endless_stream(make, epochs):
    source = make(repeat=True)
    take(source, 2)
    source.set_epoch(2)
    assert plain(take(source, 5)) == epochs[2][:5]


def test_a_restored_position_survives_peeks_and_its_own_set_epoch(make, epochs):
    source = make()
    source.set_epoch(1)
    take(source, 2)
    restored = make(source.state_dict())
    restored.set_epoch(1)
    assert plain(next(iter(restored))) == epochs[1][2]
    assert len(restored) == 6
    assert plain(take(restored)) == epochs[1][2:]
    restored.set_epoch(1)
    assert plain(take(restored)) == epochs[1]


@pytest.mark.parametrize(
    "move",
    [
        lambda s: next(iter(s)),
        lambda s: s.set_epoch(5),
        lambda s: s.load_state_dict(s.state_dict()),
    ],
    ids=["peek", "set_epoch", "load_state_dict"],
)
def test_a_loop_whose_loader_was_moved_raises(make, move):
    source = make()
    next(loop := iter(source))
    move(source)
    with pytest.raises(RuntimeError, match="Start a new loop"):
        next(loop)


def test_a_batch_whose_collate_raises_is_not_handed_over(make, epochs):
    calls = []

    def collate(batch):
        calls.append(batch)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return batch

    source = make(collate=collate)
    loop = iter(source)
    with pytest.raises(KeyboardInterrupt):
        take(loop)
    assert plain(take(make(source.state_dict()))) == plain(take(loop)) == epochs[0][2:]


def test_an_endless_loader_has_no_len_but_is_true(make):
    source = make(repeat=True)
    with pytest.raises(TypeError, match="repeats endlessly"):
        len(source)
    assert source


def test_a_closed_loader_keeps_its_state_and_gives_no_batch(make, epochs):
    with make() as source:
        take(loop := iter(source), 2)
    source.close()
    with pytest.raises(ValueError, match="closed"):
        next(loop)
    assert plain(take(make(source.state_dict()))) == epochs[0][2:]


def test_a_pickled_loader_has_the_position_and_goes_its_own_way(make, epochs):
    source = make(collate=lambda batch: plain(batch))
    assert take(pickle.loads(pickle.dumps(source))) == take(source) == epochs[0]
    head = take(loop := iter(source), 1)
    copy = pickle.loads(pickle.dumps(source))
    assert copy.state_dict() == source.state_dict()
    assert take(copy) == head + take(loop) == epochs[1]


def test_a_pickled_loader_starts_workers_of_its_own():
    with loader(numbered(FEW), 10, repeat=True, workers=1) as source:
        take(source, 2)
        pickled = pickle.dumps(source)
    with pickle.loads(pickled) as copy:
        assert ids(take(copy, 1)) == list(range(20, 30))
        assert copy.stats()["workers"] == 1


def test_a_pickled_loader_refuses_other_files_than_its_position_is_in(tmp_path):
    source = sl.Loader(write_numbered(tmp_path, [10, 10]), 4, shuffle=8, workers=0)
    take(source, 1)
    pickled = pickle.dumps(source)
    write_numbered(tmp_path, [10, 10, 10])
    with pytest.raises(sl.Error, match=r"copy of one that had 2 files .* and finds 3 files"):
        take(pickle.loads(pickled))


def test_a_pickled_loader_has_no_more_of_a_script_than_its_functions(tmp_path):
    (script := tmp_path / "train.py").write_text("TOKEN = 'private'\nstep = lambda row: row\n")
    pickled = pickle.dumps(sl.Loader("unread", 1, collate=runpy.run_path(script)["step"]))
    assert b"private" not in pickled
    script.write_text("\nstep = None\n")
    linecache.checkcache()
    pickle.loads(pickled)
    assert linecache.getline(str(script), 2) == "step = None\n"


def test_a_loader_shows_its_settings_without_reading():
    source = sl.Loader("unread", 4, shuffle=8)
    source.set_epoch(3)
    assert repr(source) == "<shardline.Loader batch_size=4, shuffle=8, seed=0, at epoch 3>"


def test_going_back_behind_a_restored_state_warns(make):
    take(source := make())
    restored = make(source.state_dict())
    next(iter(restored))
    with pytest.warns(UserWarning, match=r"set_epoch\(0\) goes back .* at epoch 1.*loader.epoch"):
        restored.set_epoch(0)
    assert restored.epoch == 0
    with warnings.catch_warnings(action="error"):
        take(restored := make(source.state_dict()))
        restored.set_epoch(0)
        make(source.state_dict()).set_epoch(2)


def test_an_endless_stream_warns_by_the_restored_epoch_and_not_the_one_reached():
    def moved_on():
        source = sl.Loader(sl.Dataset.from_arrays({"id": [0, 1]}), 2, repeat=True, workers=0)
        source.set_epoch(1)
        source.load_state_dict(source.state_dict())
        take(source, 3)
        return source

    with warnings.catch_warnings(action="error"):
        moved_on().set_epoch(1)
    with pytest.warns(UserWarning, match="which is at epoch 1"):
        moved_on().set_epoch(0)


@pytest.mark.parametrize("progress", [True, False])
def test_a_slow_first_window_is_mentioned_once(make, monkeypatch, caplog, progress):
    monkeypatch.setattr(stream, "_QUIET_SECONDS", -1)
    source = make(options=sl.Options(progress=progress))
    take(source), take(source)
    told = ["filling the shuffle buffer, which has 0 of up to 16 rows"] * progress
    assert [message.partition(".")[0] for message in caplog.messages] == told


def test_an_error_is_not_buried_under_the_loader_s_frames():
    with pytest.raises(sl.SchemaError) as caught:
        next(iter(loader(sl.Dataset(folder_of(FEW), {"ids": sl.Fixed("int64")}), 4)))
    assert [entry.name for entry in caught.traceback][1:] == ["__next__"]


def test_a_path_stands_for_a_dataset():
    assert np.ravel(take(loader(folder_of(FEW), 64))[0]["id"]).tolist() == list(range(53))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1, not 0"),
        ({"batch_size": 2.0}, TypeError, "batch_size must be a whole number"),
        ({"batch_size": True}, TypeError, "batch_size must be a whole number"),
        ({"shuffle": -1}, ValueError, "shuffle must be at least 0"),
        ({"shuffle": 1e4}, TypeError, "shuffle must be a whole number"),
        ({"seed": None}, TypeError, "seed must be a whole number"),
        ({"last": "trim"}, ValueError, "'keep', 'drop' or 'pad', not 'trim'"),
        ({"workers": -1}, ValueError, "workers must be at least 0"),
        ({"skip_errors": True}, TypeError, "skip_errors must be a whole number"),
        ({"collate": "torch"}, TypeError, "collate must be a function"),
        ({"batch_transform": 1}, TypeError, "batch_transform must be a function"),
        ({"device": 0}, TypeError, "device must be a torch device"),
        ({"options": {"timeout": 1}}, TypeError, r"options must be an sl\.Options"),
        ({"rank": 0}, ValueError, "both rank= and world_size="),
        ({"world_size": 2}, ValueError, "both rank= and world_size="),
        ({"rank": 2, "world_size": 2}, ValueError, "rank=2 must be less than world_size=2"),
        ({"rank": -1, "world_size": 2}, ValueError, "rank must be at least 0"),
        ({"rank": 0, "world_size": 0}, ValueError, "world_size must be at least 1"),
    ],
)
def test_bad_arguments_raise_at_once(arguments, error, message):
    with pytest.raises(error, match=message):
        sl.Loader("unread", **{"batch_size": 1} | arguments)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("max_buffer_bytes", 0, ValueError),
        ("max_record_bytes", 2**31, ValueError),
        ("prefetch_bytes", 1e9, TypeError),
        ("prefetch_batches", -1, ValueError),
        ("timeout", 0, ValueError),
        ("timeout", None, ValueError),
        ("connect_timeout", float("nan"), ValueError),
    ],
)
def test_bad_options_are_named(name, value, error):
    with pytest.raises(error, match=f"^{name} must be"):
        sl.Options(**{name: value})


def test_a_negative_epoch_is_refused():
    with pytest.raises(ValueError, match="epoch must be at least 0"):
        sl.Loader("unread", 1).set_epoch(-1)


def test_an_epoch_s_buffer_is_freed_without_the_garbage_collector(tmp_path):
    folder = write_numbered(tmp_path, [200], more=lambda _: {"blob": bytes(10_000)})
    dataset = sl.Dataset(folder, {"blob": sl.Fixed("bytes")})
    gc.disable()
    tracemalloc.start()
    try:
        with sl.Loader(dataset, 50, shuffle=200, workers=0) as loader:
            for _ in range(10):
                assert sum(len(batch["blob"]) for batch in loader) == 200
            held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 200 * 10_000
