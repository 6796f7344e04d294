"""Stages that run after the shuffle: image decoding, and sl.AfterShuffle."""

import os
import random

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from shardline._stream.catalog import Catalog
from shardline_workers.chunk import rows
from shardline_workers.tasks import chunks
from support import ID, batches, ids, plain, write_numbered
from support.images import encoded, noise, photograph
from support.jobs import compressions, contents, loader, numbered, take
from support.transforms import check_resume

IMAGE = ID | {"image": sl.Image()}
CROP = [ops.RandomResizedCrop("image", size=48), ops.RandomFlip("image")]
BAD = {3, 17, 18}


def photo(number):
    return {
        "image": encoded(photograph(56 + number % 9, 64, number % 5), "JPEG"),
        "boxes": np.tile([0.1, 0.2, 0.6, 0.9], number % 3),
        "tags": [number] * (number % 4),
        "name": b"n" * number,
    }


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("photos"), [1, 25, 14], more=photo)


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    def maybe_bad(number):
        return photo(number) | ({"image": b"no image"} if number in BAD else {})

    return write_numbered(tmp_path_factory.mktemp("damaged"), [1, 25, 14], more=maybe_bad)


def early(monkeypatch, *arguments, **keywords):
    with monkeypatch.context() as patch:
        patch.setattr(Catalog, "late_start_for", lambda *_: None)
        return batches(*arguments, **keywords)


def bytes_per_buffered_row(dataset, size=10):
    take(source := loader(dataset, 4, shuffle=size), 1)
    return source.stats()["buffer_bytes"] / source.stats()["buffer_size"]


@pytest.mark.parametrize(
    "transform",
    [
        [],
        CROP,
        [*CROP, ops.Normalize("image", mean=(1, 2, 3)), ops.Transpose("image", axes=(2, 0, 1))],
        [ops.Cast("tags", dtype="float32"), ops.RandomCrop("image", size=50, boxes="boxes")],
    ],
    ids=["whole", "crop", "normalized", "boxes"],
)
@pytest.mark.parametrize("workers", [0, 1])
def test_images_decode_to_the_same_bits_after_the_shuffle(photos, monkeypatch, transform, workers):
    features = IMAGE | {
        "boxes": sl.VarLen("float32", (4,)),
        "tags": sl.VarLen("int64", pad=-1),
        "name": sl.Fixed("bytes"),
    }
    dataset = sl.Dataset(photos, features, transform=transform)
    assert bytes_per_buffered_row(dataset) < 48 * 48 * 2  # decoded, a crop has 48 * 48 * 3
    found = batches(dataset, 7, shuffle=16, last="pad", workers=workers)
    assert plain(found) == plain(early(monkeypatch, dataset, 7, shuffle=16, last="pad"))


def test_decoding_stays_early_before_a_plain_function_or_where_it_shrinks_rows(photos, tmp_path):
    assert bytes_per_buffered_row(sl.Dataset(photos, IMAGE, transform=[*CROP, dict])) > 48 * 48 * 3
    write_numbered(tmp_path, [20], more=lambda n: {"image": encoded(noise(64, 64, 3, seed=n))})
    shrunk = sl.Dataset(tmp_path, IMAGE, transform=ops.Resize("image", size=(4, 4)))
    assert bytes_per_buffered_row(shrunk) < 100


def test_image_files_decode_late_too(tmp_path, monkeypatch):
    for number in range(12):
        (tmp_path / f"{number}.jpg").write_bytes(photo(number)["image"])
    dataset = sl.Dataset.from_images(tmp_path, transform=CROP)
    assert bytes_per_buffered_row(dataset) < 48 * 48
    assert plain(batches(dataset, 5, shuffle=8)) == plain(early(monkeypatch, dataset, 5, shuffle=8))
    (tmp_path / "9.jpg").write_bytes(b"no image")
    with pytest.raises(sl.SchemaError, match=r"9\.jpg: the image in 'image' "):
        batches(dataset, 5, shuffle=8)


def test_shuffle_true_is_sized_by_the_encoded_rows(photos):
    def window(transform):
        dataset = sl.Dataset(photos, IMAGE, transform=transform)
        source = loader(dataset, 4, shuffle=True, options=sl.Options(max_buffer_bytes=2**22))
        return contents(source.state_dict())["parts"][0]["window"]

    assert window(CROP) > 3 * window([*CROP, dict])


@pytest.fixture
def late_damage(damaged, monkeypatch):
    monkeypatch.setattr(Catalog, "late_start_for", lambda *_: 1)
    return sl.Dataset(damaged, IMAGE, transform=CROP)


def test_a_bad_image_leaves_the_same_hole_and_message_as_before(late_damage, monkeypatch, caplog):
    found = check_resume(late_damage, 6, 7, shuffle=16, skip_errors=3)
    caplog.clear()
    assert sorted(ids(batches(late_damage, 6, shuffle=16, skip_errors=3))) == sorted(
        set(range(40)) - BAD
    )
    messages = caplog.messages.copy()
    caplog.clear()
    assert plain(found) == plain(early(monkeypatch, late_damage, 6, shuffle=16, skip_errors=3))
    assert messages == caplog.messages and "part-00001: record 2 at byte" in "".join(messages)


@pytest.mark.parametrize("allowed", [0, 2])
@pytest.mark.parametrize("workers", [0, 1])
def test_one_bad_image_too_many_raises_after_the_batches_before_it(late_damage, allowed, workers):
    whole, found = batches(late_damage, 1, shuffle=16, skip_errors=3), []
    with (
        loader(late_damage, 1, shuffle=16, skip_errors=allowed, workers=workers) as source,
        pytest.raises(sl.SchemaError, match="the image in 'image'"),
    ):
        found.extend(iter(source))
    holes = [step for step, batch in enumerate(whole) if not len(batch["id"])]
    assert plain(found) == plain(whole[: holes[allowed]])


@pytest.mark.parametrize("prefetch_bytes", [1, 2**20])
def test_records_that_were_bad_before_the_shuffle_stay_holes_after_it(tmp_path, prefetch_bytes):
    write_numbered(tmp_path, [40], more=lambda n: {"x": [1.5, 2.5] if n % 3 == 0 else 0.5})
    halve = sl.AfterShuffle(lambda row: row | {"x": np.float16(row["x"])})
    dataset = sl.Dataset(tmp_path, ID | {"x": sl.Fixed("float32")}, transform=halve)
    options = sl.Options(prefetch_bytes=prefetch_bytes)
    for seed in range(6):
        found = batches(dataset, 4, shuffle=40, seed=seed, skip_errors=14, options=options)
        assert sorted(ids(found)) == [n for n in range(40) if n % 3]
        assert {batch["x"].dtype.name for batch in found} == {"float16"}


def draws(row, rng):
    return row | {"draws": [rng.random(), random.random(), np.random.random()]}


def by_id(some_batches):
    return {n: tuple(d) for b in some_batches for n, d in zip(b["id"], b["draws"], strict=True)}


@compressions
def test_after_shuffle_draws_depend_only_on_the_seed_the_epoch_and_the_row(compression):
    twice = sl.FlatMap(lambda row: [row, {"id": row["id"] + 100}])
    dataset = numbered((9, 30), compression, [twice, sl.AfterShuffle(draws)])
    expected = by_id(batches(dataset, 7))
    assert len({value for own in expected.values() for value in own}) == 3 * 78
    assert by_id(batches(dataset, 5, shuffle=11)) == expected
    assert by_id(batches(dataset, 16, shuffle=400, workers=1)) == expected
    assert tuple(dataset.head(2)[1]["draws"]) == expected[100]
    take(source := loader(dataset, 7, shuffle=11))
    for other in (take(source), batches(dataset, 7, shuffle=11, seed=1)):
        assert not set(by_id(other).values()) & set(expected.values())


@pytest.mark.parametrize("arguments", [{}, {"repeat": True}, {"rank": 1, "world_size": 2}], ids=str)
@compressions
def test_after_shuffle_resumes_at_every_step(compression, arguments):
    dataset = numbered((9, 14), compression, sl.AfterShuffle(draws))
    check_resume(dataset, 4, 9, shuffle=7, **arguments)


def test_after_shuffle_keeps_len_and_works_in_a_mix():
    late, whole = (numbered((9, 14), None, wrap(draws)) for wrap in (sl.AfterShuffle, lambda f: f))
    assert len(loader(late, 4, shuffle=7)) == 6
    check_resume(sl.Mix([(late, 2), (whole, 1)]), 5, 8, shuffle=9, repeat=True)


def test_the_buffer_holds_the_rows_from_before_after_shuffle():
    def expand(row):
        return {"x": np.zeros(10_000)}

    assert bytes_per_buffered_row(numbered((40,), None, sl.AfterShuffle(expand))) < 200


def test_every_kind_of_column_reaches_the_late_stages_as_it_was(tmp_path, monkeypatch):
    def record(n):
        return photo(n) | {"pixels": bytes(range(n, n + 12)), "floats": [n / 7] * (n % 3)}

    def copy_some(row):  # marks padding in only some chunks
        return row | {"copy": row["tags"].copy() if row["id"] > 20 else np.arange(4)}

    features = IMAGE | {
        "pixels": sl.Raw("uint8", (2, 2, 3)),
        "tags": sl.VarLen("int64", pad=-1, length=4),
        "floats": sl.VarLen("float32", pad=0.1),
        "name": sl.Fixed("bytes"),
    }
    late = [
        sl.AfterShuffle(dict),
        ops.Scale("tags", multiply=2),
        ops.Cast("floats", dtype="float64"),
        ops.Resize("image", size=(8, 8)),
    ]
    write_numbered(tmp_path, [20, 20], more=record)
    for first in (copy_some, ops.Normalize("pixels", mean=(1, 2, 3))):
        dataset = sl.Dataset(tmp_path, features, transform=[first, *late])
        with monkeypatch.context() as patch:
            patch.setattr(
                Catalog, "late_start_for", lambda own, *_: own._shard_list.late_starts[-1]
            )
            found = batches(dataset, 7, shuffle=30, options=sl.Options(prefetch_bytes=9000))
        assert plain(found) == plain(early(monkeypatch, dataset, 7, shuffle=30))
        assert -1 in np.concatenate([batch["tags"] for batch in found])


@pytest.mark.parametrize("wrap", [lambda f: f, sl.Filter, sl.FlatMap, sl.Batched])
def test_only_ops_and_after_shuffle_may_follow_after_shuffle(wrap):
    with pytest.raises(ValueError, match=r"dict\)? after AfterShuffle\(draws\).*Put it earlier"):
        numbered((1,), None, [sl.AfterShuffle(draws), ops.Scale("id"), wrap(dict)])


def test_after_shuffle_cannot_drop_a_row_and_its_errors_name_the_record():
    dataset = numbered((5, 9), None, sl.AfterShuffle(lambda row: row if row["id"] != 8 else None))
    with pytest.raises(sl.TransformError, match=r"00001: record 3 at .*AfterShuffle.* gave None"):
        batches(dataset, 4, shuffle=6)
    assert sorted(ids(batches(dataset, 4, shuffle=6, skip_errors=1))) == [*range(8), *range(9, 14)]


def test_a_row_that_crashes_workers_after_the_shuffle_is_named():
    fatal = sl.AfterShuffle(lambda row: os._exit(3) if row["id"] == 8 else row)
    with pytest.raises(sl.TransformError, match=r"00001: record 3 .* crashes every worker"):
        batches(numbered((5, 9), None, fatal), 4, shuffle=6, workers=1)


def test_a_late_task_that_grows_too_much_is_cut_short(late_damage, monkeypatch, damaged):
    whole = sl.Dataset(damaged, IMAGE, transform=sl.AfterShuffle(draws))
    expected = plain(batches(whole, 7, shuffle=30, skip_errors=3))
    monkeypatch.setattr(rows, "MAX_RECORD_BYTES", 40_000)
    monkeypatch.setattr(chunks, "_FUNCTION_BYTES", 15_000)
    assert plain(batches(whole, 7, shuffle=30, skip_errors=3)) == expected
