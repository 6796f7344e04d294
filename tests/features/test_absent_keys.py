"""Keys that are misspelt, that no record has, and that inference leaves out."""

import json
from itertools import islice

import pytest

import shardline as sl
from shardline_workers.inference import sampling
from shardline_workers.sources.tfrecord.source import TFRecords
from support import ID, batches, ids, write_file, write_numbered
from support.cluster import PATIENT, Cluster
from support.example_wire import example, field, ints
from support.tensor_wire import sequence
from support.transforms import any_chunks, both_kinds, loader

LIST = sl.VarLen("int64")


def stats(dataset, batch_size, epochs=1, **arguments):
    with loader(dataset, batch_size, **arguments) as source:
        for _ in range(epochs):
            list(iter(source))
    return source.stats()


@pytest.mark.parametrize(
    ("asked", "stored"),
    [
        ("user_hist", "user_history"),
        ("pricee", "price"),
        ("idd", "id"),
        ("toks", "tokens"),
        ("lable", "label"),
        ("aeg", "age"),
        ("Tga", "tag"),
        ("LABEL", "label"),
        ("userid", "user_id"),
        ("user_ix", "user_id"),
        ("feat_12", "feature_12"),
        ("steps/obs/image", "steps/observation/image"),
        ("image/object/label", "image/object/class/label"),
    ],
)
def test_a_misspelt_key_raises(tmp_path, asked, stored):
    dataset = sl.Dataset(write_file(tmp_path / "data", [{stored: 1}]), {asked: LIST})
    with pytest.raises(sl.SchemaError, match=f"{asked!r} is in none of .* but {stored!r} is"):
        batches(dataset, 1)
    with pytest.raises(sl.SchemaError, match=f"use key={stored!r}"):
        dataset.head()


@pytest.mark.parametrize(
    ("asked", "stored"),
    [
        ("f12", "f13"),
        ("f12", "f21"),
        ("rgb", "bgr"),
        ("feature_1", "feature_10"),
        ("label", "label2"),
        ("promo", "price"),
        ("image/object/mask", "image/object/area"),
        ("image/object/weight", "image/object/view"),
        ("user_click_history", "user_view_history"),
    ],
)
def test_another_key_is_only_counted(tmp_path, asked, stored):
    dataset = sl.Dataset(write_file(tmp_path / "data", [{stored: 1}]), {asked: LIST})
    assert stats(dataset, 1)["absent_keys"] == {asked: 1}


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize(
    "features",
    [
        {"pricee": sl.Fixed("int64", default=0)},
        {"pricee": sl.Steps(sl.Fixed("int64"))},
        {"price": sl.VarLen("int64", pad=0, length=4, key="pricee")},
    ],
    ids=repr,
)
def test_the_way_out_for_a_rare_key_works(tmp_path, features, stepwise):
    record = sequence(price=[ints(1)]) if stepwise else example(price=ints(1))
    path = write_file(tmp_path / "data", [record + example(prices=ints(2))])
    with pytest.raises(sl.SchemaError, match="use key='price'") as info:
        batches(sl.Dataset(path, features), 1)
    more = eval("{" + str(info.value).partition("features=: ")[2] + "}")
    assert len(more) == 2
    assert stats(sl.Dataset(path, features | more), 1)["absent_keys"] == {"pricee": 1}


def test_workers_and_a_service_raise_too(tmp_path):
    dataset = sl.Dataset(write_file(tmp_path / "data", [{"price": 1}]), {"pricee": LIST})
    with Cluster(tmp_path, tmp_path) as cluster:
        cluster.start_host()
        for service in ({}, {"address": cluster.address, "auth_key": cluster.key}):
            with pytest.raises(sl.SchemaError, match="use key='price'"):
                batches(dataset, 1, workers=1, options=sl.Options(**PATIENT), **service)


@both_kinds
def test_one_record_of_the_sample_clears_a_key(tmp_path, compression, caplog):
    def more(number):
        return {"price": 1, "prices": 2 if number == 1700 else None}

    write_numbered(tmp_path, [600] * 3, compression, more)
    assert stats(sl.Dataset(tmp_path, {"prices": LIST}), 100)["absent_keys"] == {}
    assert not caplog.messages


@pytest.mark.parametrize(
    ("features", "reads"), [(ID, []), ({"id": LIST}, [0]), ({"late": LIST}, [0, 0, 1])]
)
def test_the_check_reads_no_more_than_it_must(tmp_path, monkeypatch, features, reads):
    write_numbered(tmp_path, [300] * 5, more=lambda n: {"late": 1 if n >= 290 else None})
    read, seen = TFRecords.read, []
    monkeypatch.setattr(
        TFRecords, "read", lambda *given: seen.extend(given[1].numbers) or read(*given)
    )
    with loader(sl.Dataset(tmp_path, features), 1) as source:
        source.state_dict()
    assert seen == reads


def test_the_check_keeps_to_the_limit_on_records(tmp_path):
    dataset = sl.Dataset(write_file(tmp_path / "data", [{"price": [1] * 99}]), {"pricee": LIST})
    with pytest.raises(sl.Error, match="the limit is 50"):
        batches(dataset, 1, options=sl.Options(max_record_bytes=50))


def test_the_check_leaves_damage_to_the_loader(tmp_path):
    first = write_numbered(tmp_path, [1, 1]) / "part-00000"
    first.write_bytes(first.read_bytes()[:-1])
    report = stats(sl.Dataset(tmp_path, {"id": LIST}), 1, skip_errors=1)
    assert (report["rows"], report["skipped"]) == (1, 1)


@both_kinds
@pytest.mark.parametrize(
    "arguments", [{}, {"shuffle": True}, {"last": "drop", "batch_size": 128}, {"workers": 1}]
)
def test_an_absent_key_is_logged_once_by_the_end_of_an_epoch(
    tmp_path, compression, arguments, caplog
):
    features = ID | {"promo": sl.Fixed("float32", default=0), "steps": sl.Steps(ID["id"])}
    dataset = sl.Dataset(write_numbered(tmp_path, [300], compression), features)
    with loader(dataset, **{"batch_size": 100} | arguments) as source:
        for _ in range(2):
            list(iter(source))
            (message,) = caplog.messages
            assert "records read so far has 'promo', 'steps'" in message
        if "last" not in arguments:
            assert source.stats()["absent_keys"] == {"promo": 600, "steps": 600}


def test_a_peek_is_too_little_to_warn(tmp_path, caplog):
    write_numbered(tmp_path, [1000], more=lambda n: {"promo": 1 if n == 999 else None})
    with loader(sl.Dataset(tmp_path, {"promo": LIST}), 10) as source:
        next(iter(source))
        list(iter(source))
        assert (source.stats()["absent_keys"], caplog.messages) == ({}, [])


def test_a_long_epoch_warns_before_its_end(tmp_path, caplog):
    path = write_file(tmp_path / "data", [example(id=ints(1))] * 1000)
    path.write_bytes(path.read_bytes() * 250)
    options = sl.Options(prefetch_bytes=2**20)
    with loader(sl.Dataset(path, {"promo": LIST}), 10_000, options=options) as source:
        list(islice(source, 11))
        assert source.stats()["absent_keys"]["promo"] < 250_000
    assert len(caplog.messages) == 1


def test_the_datasets_of_a_mix_are_judged_apart(tmp_path, caplog):
    paths = [write_file(tmp_path / "a", [{"promo": 1}]), write_file(tmp_path / "b", [{"id": 1}])]
    mix = sl.Mix([(sl.Dataset(path, {"promo": LIST}), 1) for path in paths])
    with loader(mix, 4, repeat=True) as source:
        list(islice(source, 3))
        assert list(source.stats()["absent_keys"]) == ["promo"]
    (message,) = caplog.messages
    assert message.startswith("dataset 1 of the Mix: none of the 1 records")


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(sampling, "_RECORDS", 4)


@both_kinds
@any_chunks
@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("world_size", [1, 3])
def test_keys_past_the_sample_are_counted_exactly(
    tmp_path, compression, options, world_size, caplog
):
    def record(n):
        late = example(promo=ints(1)) * 2 * (n % 7 == 6) + sequence(path=[]) * (n > 1990)
        return example(id=ints(n)) + late

    path = write_file(tmp_path / "data", map(record, range(2000)), compression)
    arguments = {"options": options, "world_size": world_size, "shuffle": world_size > 1}
    counts = [
        stats(path, 64, rank=rank, **arguments)["uninferred_keys"] for rank in range(world_size)
    ]
    totals = {key: sum(own.get(key, 0) for own in counts) for key in ("promo", "path")}
    assert totals == {"promo": 285, "path": 9}
    assert caplog.text.count("'promo'") == world_size


def test_a_worker_tells_the_trainer_of_a_key_that_inference_left_out(tmp_path, caplog):
    for n in range(257):  # too many to sample each
        write_file(tmp_path / f"{n:03}", [{"id": n, "promo": 1.0 if n in (1, 2) else None}])
    assert stats(tmp_path, 64, epochs=2, workers=1)["uninferred_keys"] == {"promo": 4}
    (message,) = caplog.messages
    assert "some records have 'promo', which the inferred features leave out" in message


def test_given_features_leave_keys_out_on_purpose(tmp_path, caplog):
    dataset = sl.Dataset(write_file(tmp_path / "data", [{"id": 1, "other": 2}]), ID)
    assert (stats(dataset, 1)["uninferred_keys"], caplog.messages) == ({}, [])


@pytest.mark.usefixtures("small_sample")
def test_reported_keys_are_few_short_and_text(tmp_path, caplog):
    keys = [b"\xff\x1b[2J", b"k" * 10**5, *(b"%d" % n for n in range(1000))]
    odd = [field(1, field(1, field(1, key))) for key in keys]
    path = write_file(tmp_path / "data", [example(id=ints(0)) + end for end in [b""] * 9 + odd])
    with loader(path, 2000) as source:
        assert ids(source) == [0] * 1011
        found = json.loads(json.dumps(source.stats()))["uninferred_keys"]
    assert list(found)[:3] == ["\\xff\x1b[2J", "k" * 200, "0"] and len(found) == 64
    assert "\x1b" not in "".join(caplog.messages) and len("".join(caplog.messages)) < 2000

    features = {f"{n:03}" * 100: LIST for n in range(100)}
    absent = stats(sl.Dataset(path, features), 2000)["absent_keys"]
    assert list(map(len, absent)) == [200] * 64
