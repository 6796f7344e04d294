"""sl.Pack: its rows, its errors, and the loader's guarantees with it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from shardline_loader.shards import manifest
from shardline_workers.pipeline import Pipeline
from support import batches, plain, write_file, write_numbered
from support.cluster import Cluster
from support.documents import (
    PLACES,
    TOKENS,
    all_tokens,
    documents,
    lengths_of,
    log_normal,
    tokens_of,
)
from support.jobs import (
    assert_resumes_at_every_step,
    compressions,
    draw,
    loader,
    ranks,
    stages_of_4_3_2,
    take,
    through_resizes,
)
from support.sources import keeping_mtime

SIZES = (0, 70, 1, 0, 45, 9)
splits = pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(manifest, "_PACKED_RECORDS", 11)
    monkeypatch.setattr(manifest, "_PACKED_MIN_BYTES", 0)


def of_lists(transform, outputs=None, **columns):
    def ragged(rows):
        if not isinstance(rows[0], list):
            return rows
        offsets = np.cumsum([0, *map(len, rows)])
        return sl.Ragged(np.array([item for row in rows for item in row]), offsets)

    columns = {name: ragged(rows) for name, rows in columns.items()}
    return sl.Dataset.from_arrays(columns, transform=transform, outputs=outputs)


def lists(dataset, **arguments):
    (batch,) = batches(dataset, 100, **arguments)
    return {name: [row.tolist() for row in column] for name, column in batch.items()}


def checked_tokens(found):
    """The real rows' tokens, after checking each row's other columns against them."""
    kept = []
    for batch in found:
        assert batch["segment_ids"].dtype == batch["positions"].dtype == np.int32
        for row in np.flatnonzero(batch.get("_valid", np.ones(len(batch["tokens"])))):
            tokens, segments, positions = (
                batch[n][row] for n in ("tokens", "segment_ids", "positions")
            )
            sizes = np.bincount(segments)[1:]
            used = sizes.sum()
            assert used and sizes.all()
            assert (tokens[:used] // PLACES == np.repeat(batch["id"][row], sizes)).all()
            assert positions[:used].tolist() == [n for size in sizes for n in range(size)]
            assert not (tokens[used:].any() or segments[used:].any() or positions[used:].any())
            kept += tokens[:used].tolist()
    return sorted(kept)


def test_whole_documents():
    pack = sl.Pack(["x", "y"], length=4, pad={"x": 0, "y": -100})
    x = [[1], [2, 2, 2], [], [3, 3], [4, 4]]
    y = [[-item / 2 for item in row] for row in x]
    assert lists(of_lists(pack, x=x, y=y, name=list("abcde"))) == {
        "x": [[1, 2, 2, 2], [3, 3, 4, 4]],
        "y": [[-0.5, -1, -1, -1], [-1.5, -1.5, -2, -2]],
        "name": [["a", "b"], ["d", "e"]],
        "segment_ids": [[1, 2, 2, 2], [1, 1, 2, 2]],
        "positions": [[0, 0, 1, 2], [0, 1, 0, 1]],
    }
    assert lists(of_lists(pack, x=x[:1], y=y[:1]))["y"] == [[-0.5, -100, -100, -100]]


def test_split_documents():
    dataset = of_lists(sl.Pack("x", length=3, split=True), x=[[1, 2], [3, 4, 5, 6, 7], [8]])
    found = lists(dataset, origin=True)
    assert found["x"] == [[1, 2, 3], [4, 5, 6], [7, 8, 0]]
    assert found["segment_ids"] == [[1, 1, 2], [1, 1, 1], [1, 2, 0]]
    assert found["positions"] == [[0, 1, 0], [0, 1, 2], [0, 0, 0]]
    assert found["_record"] == [[0, 1], [1], [1, 2]]
    assert list(map(len, found["_path"])) == [2, 1, 2]


def test_items_with_a_shape_and_rows_of_one_length():
    frames = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    dataset = sl.Dataset.from_arrays({"x": frames}, transform=sl.Pack("x", length=5, pad=-1))
    assert lists(dataset)["x"][1] == [[8, 9], [10, 11]] + [[-1, -1]] * 3


@splits
@pytest.mark.parametrize("most", [1, 3])
def test_max_segments(split, most):
    dataset = documents(SIZES, 5, None, sl.Pack("tokens", 16, split=split, max_segments=most))
    found = batches(dataset, 8, shuffle=10)
    assert max(batch["segment_ids"].max() for batch in found) == most
    assert checked_tokens(found) == all_tokens(SIZES, 5)


def test_a_long_document_is_a_bad_record_unless_truncated():
    x = [[1], [2, 3, 4, 5], [6]]
    with pytest.raises(sl.TransformError, match=r"row 1 .* 4 items, more than .* split=True"):
        len(loader(of_lists(sl.Pack("x", 3), x=x), 1))
    assert lists(of_lists(sl.Pack("x", 3), x=x), skip_errors=1)["x"] == [[1, 6, 0]]
    assert lists(of_lists(sl.Pack("x", 3, truncate=True), x=x))["x"] == [[1, 6, 0], [2, 3, 4]]


@pytest.mark.parametrize(
    ("transform", "columns", "message"),
    [
        (sl.Pack("z"), {}, "finds no column 'z'"),
        (sl.Pack("y"), {"y": ["text"]}, "needs a list of numbers"),
        (sl.Pack("y"), {"y": [5]}, "needs a list of numbers"),
        (sl.Pack("x"), {"y": [[5]]}, r"Pack it too, as in sl.Pack\(\['x', 'y'\]\)"),
        (sl.Pack(["x", "y"]), {"y": [[5]]}, "'x' has 2 items and 'y' has 1"),
        (sl.Pack("x", pad=0.5), {}, "int64 can't hold"),
        (sl.Pack("x"), {"positions": [1]}, "adds a column 'positions'"),
        (sl.Pack("x", 2**24, max_segments=1), {"x": [[1]] * 9}, "Lower the length"),
    ],
)
def test_errors_in_the_data(transform, columns, message):
    with pytest.raises(sl.TransformError, match=message):
        lists(of_lists(transform, **{"x": [[1, 2]]} | columns))


def test_wrong_arguments():
    for arguments in [
        {"names": []},
        {"names": 5},
        {"names": ["x", "x"]},
        {"length": 0},
        {"length": 2**25},
        {"split": True, "truncate": True},
        {"max_segments": 0},
        {"pad": "0"},
        {"pad": {"y": 0}},
    ]:
        with pytest.raises((TypeError, ValueError)):
            sl.Pack(**{"names": "x"} | arguments)
    for transform in ([sl.Pack("x"), sl.Pack("y")], [sl.AfterShuffle(dict), sl.Pack("x")]):
        with pytest.raises(ValueError, match="Pack"):
            sl.Dataset("unread", transform=transform)


def test_declared_padding_is_not_packed(tmp_path):
    path = write_file(tmp_path / "a", [{"x": [1]}, {"x": [2]}])
    features = {"x": sl.VarLen("int64", pad=9, length=3)}
    assert lists(sl.Dataset(path, features, transform=sl.Pack("x", 3)))["x"] == [[1, 2, 0]]
    with pytest.raises(sl.TransformError, match="would pack the padding"):
        lists(sl.Dataset(path, features, transform=[dict, sl.Pack("x", 3)]))


@pytest.mark.parametrize(("split", "fill"), [(False, 0.99), (True, 0.995)])
def test_rows_are_full(tmp_path, split, fill):
    lengths, rng = log_normal(6000), np.random.default_rng(0)
    write_numbered(
        tmp_path, [3000] * 2, more=lambda n: {"tokens": rng.integers(1, 50_000, lengths[n])}
    )
    dataset = sl.Dataset(tmp_path, TOKENS, transform=sl.Pack("tokens", 2048, split=split))
    found = batches(dataset, 64, shuffle=True)
    assert sum(np.count_nonzero(batch["tokens"]) for batch in found) == lengths.sum()
    assert lengths.sum() / sum(batch["tokens"].size for batch in found) >= fill
    sparse = batches(dataset.random_split([0.98, 0.02])[1], 64)[0]["tokens"]
    assert np.count_nonzero(sparse) / sparse.size > 0.94


@compressions
@splits
@settings(max_examples=12)
@given(
    stages=stages_of_4_3_2(most_steps=4),
    order=st.sampled_from([{}, {"interleave": True}, {"shuffle": 5}, {"shuffle": 500}]),
    longest=st.sampled_from([4, 16]),
)
def test_each_token_comes_once_from_4_to_3_to_2_ranks(
    small_ranges, compression, split, stages, order, longest
):
    longest *= 2 if split else 1
    dataset = documents(SIZES, longest, compression, sl.Pack("tokens", 16, split=split))
    found = through_resizes(dataset, stages, last="pad", **order)
    assert checked_tokens(found) == all_tokens(SIZES, longest)


@compressions
def test_one_uncounted_rank_resumes_on_three(small_ranges, compression):
    dataset = documents(SIZES, 16, compression, sl.Pack("tokens", 16, split=True))
    found = through_resizes(dataset, [(1, 4, 5), (3, 2, None)], shuffle=7, last="pad")
    assert checked_tokens(found) == all_tokens(SIZES, 16)


@compressions
@splits
@pytest.mark.parametrize("before", [[], [dict]], ids=["counted", "after a function"])
def test_resuming_at_every_step(small_ranges, compression, split, before):
    transform = [*before, sl.Pack("tokens", 16, split=split), draw]
    dataset = documents(SIZES, 16, compression, transform)[3:]
    arguments = {"shuffle": 9, "repeat": True, "rank": 1, "world_size": 2}
    assert_resumes_at_every_step(lambda state: loader(dataset, 6, state, **arguments), 8)


def test_each_packed_row_has_draws_of_its_own():
    transform = [sl.Pack("x", 2, split=True), sl.AfterShuffle(draw)]
    (batch,) = batches(of_lists(transform, x=[[1] * 40]), 20, shuffle=8)
    assert len(set(batch["draw"].tolist())) == 20


def test_split_documents_get_new_neighbours_only_when_shuffled():
    dataset = documents((50,), 16, None, sl.Pack("tokens", 16, split=True))

    def rows(source):
        return {tuple(row) for batch in source for row in batch["tokens"].tolist()}

    shuffled, in_order = loader(dataset, 4, shuffle=8), loader(dataset, 4)
    assert len(rows(shuffled) & rows(shuffled)) < 5
    assert rows(in_order) == rows(in_order) == {tuple(row["tokens"].tolist()) for row in dataset}


@compressions
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("outputs", [None, {"tokens": sl.VarLen("int32")}])
def test_after_a_tokenizer(small_ranges, tmp_path, compression, batched, outputs):
    lengths = lengths_of(sum(SIZES), 16)
    write_numbered(tmp_path, SIZES, compression, lambda n: {"text": "x" * lengths[n]})

    def tokenize(row):
        return {"id": row["id"], "tokens": tokens_of(row["id"], len(row["text"])).tolist()}

    def tokenize_many(columns):
        pairs = zip(columns["id"], columns["text"], strict=True)
        return {"id": columns["id"], "tokens": [tokens_of(n, len(text)) for n, text in pairs]}

    transform = [sl.Batched(tokenize_many) if batched else tokenize, sl.Pack("tokens", 16)]
    features = {"id": sl.Fixed("int64"), "text": sl.Fixed("str")}
    dataset = sl.Dataset(tmp_path, features, transform=transform, outputs=outputs)
    job = ranks(dataset, 4, 3, shuffle=6, even=False)
    found = [batch for rank in job for batch in take(rank)]
    assert checked_tokens(found) == all_tokens(SIZES, 16)
    assert found[0]["tokens"].dtype == ("int32" if outputs else "int64")
    assert sum(rank.stats()["filtered"] for rank in job) == lengths.count(0)
    with pytest.raises(TypeError, match="Pack or Windows after a function"):
        len(job[0])


@compressions
@splits
def test_a_bad_record_costs_no_other_document(small_ranges, tmp_path, compression, split):
    bad = {0, 17, 18, 40}

    def record(number):
        return {"id": [0, 0] if number in bad else number, "tokens": tokens_of(number, 5)}

    write_file(tmp_path / "a", map(record, range(40)), compression)
    write_file(tmp_path / "b", [record(40)], compression)
    dataset = sl.Dataset(tmp_path, TOKENS, transform=sl.Pack("tokens", 16, split=split))
    with pytest.raises(sl.SchemaError, match="record 0 at byte 0"):
        batches(dataset, 4)
    stages = [(4, 1, 1), (3, 1, 1), (2, 2, None)]
    found = through_resizes(dataset, stages, shuffle=4, skip_errors=4, last="pad")
    assert checked_tokens(found) == [t for n in range(41) if n not in bad for t in tokens_of(n, 5)]
    take(source := loader(dataset, 4, skip_errors=4))
    assert source.stats()["skipped"] == 4


def test_counts_are_cached_for_these_files_and_settings(tmp_path, monkeypatch):
    calls, count = [], Pipeline.made_rows
    monkeypatch.setattr(Pipeline, "made_rows", lambda *given: calls.append(1) or count(*given))
    path = write_file(tmp_path / "a", [{"id": n, "tokens": [300] * 100} for n in range(400)])
    options = sl.Options(index_cache=tmp_path / "cache")

    def rows(length, part=None, spec=TOKENS["tokens"]):
        dataset = sl.Dataset(path, TOKENS | {"tokens": spec}, transform=sl.Pack("tokens", length))
        calls.clear()
        return len(loader(dataset[part] if part else dataset, 1, options=options)), bool(calls)

    assert [rows(200), rows(200), rows(400)] == [(200, True), (200, False), (100, True)]
    assert rows(200, slice(10)) == (5, True)
    assert rows(200, spec=sl.VarLen("int64", length=50, truncate=True)) == (100, True)
    for cached in (tmp_path / "cache").glob("*.rows"):
        cached.write_bytes(cached.read_bytes()[:12] + b"?" + cached.read_bytes()[13:])
    assert rows(200) == (200, True)


def test_damage_after_the_count_is_reported(tmp_path):
    path = write_file(tmp_path / "a", [{"id": n, "tokens": [300] * 100} for n in range(400)])
    source = loader(sl.Dataset(path, TOKENS, transform=sl.Pack("tokens", 200)), 8, skip_errors=1)
    assert len(source) == 25
    with keeping_mtime(path), path.open("r+b") as file:
        file.seek(path.stat().st_size // 2 + 50)
        file.write(b"??")
    with pytest.raises(sl.Error, match=r"were counted for 200.* touch it.* fails its CRC"):
        take(source)


def test_a_state_is_for_one_way_to_pack():
    def packed(*arguments, **keywords):
        return documents(SIZES, 16, None, sl.Pack("tokens", *arguments, **keywords))

    state = loader(packed(16), 4).state_dict()
    loader(packed(16, pad=-1), 4, state)
    for other in (packed(17), packed(16, split=True), documents(SIZES, 16)):
        with pytest.raises(sl.Error, match=r"Pack\('tokens', length=16\) there"):
            loader(other, 4, state)


def test_a_mix_s_weights_are_shares_of_tokens_on_any_workers(tmp_path):
    pack = sl.Pack("tokens", 64, split=True)
    mix = sl.Mix([(documents((400,), 6, "gzip", pack), 3), (documents((90,), 200, None, pack), 1)])
    arguments = {"shuffle": True, "repeat": True, "origin": True, "rank": 1, "world_size": 2}
    found = take(loader(mix, 10, **arguments), 20)
    sources = np.concatenate([batch["_source"] for batch in found])
    tokens = np.concatenate([np.count_nonzero(batch["tokens"], axis=1) for batch in found])
    assert tokens[sources == 0].sum() / tokens.sum() == pytest.approx(0.75, abs=0.02)
    with loader(mix, 10, workers=3, **arguments) as source:
        assert plain(take(source, 20)) == plain(found)
    with Cluster(tmp_path, tmp_path) as cluster:
        cluster.start_host()
        with cluster.loader(mix, 10, **arguments) as source:
            assert plain(take(source, 20)) == plain(found)
