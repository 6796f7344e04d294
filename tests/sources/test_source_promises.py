"""The guarantees of the loader hold for every source."""

import json
import shutil
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import shardline as sl
from support import batches, ids, plain, s3, sources
from support.formats import FORMATS, open_format, tokens_of, write_format

running, server = s3.running, s3.server

KINDS = ["fixed", "gzip", "images", "arrays", "mapped", *FORMATS]
COUNT = 23
ALL = list(range(COUNT))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sources.write_sources(folder := tmp_path_factory.mktemp("sources"), COUNT)
    for kind in FORMATS:
        for shard, numbers in enumerate([range(7), range(0), range(7, COUNT)]):
            write_format(kind, folder / kind / f"part-{shard}", numbers)
    return folder


def open_source(kind, folder, transform=(), outputs=None):
    if kind in FORMATS:
        return open_format(kind, folder / kind, transform=transform, outputs=outputs)
    return sources.open_source(kind, folder, transform, outputs)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def test_order_and_head(kind, folder):
    dataset = open_source(kind, folder)
    assert ids(batches(dataset, 4)) == ALL
    assert [row["id"] for row in dataset.head(3)] == [0, 1, 2]
    assert [row["id"] for row in dataset.head(100)] == ALL
    with sl.Loader(dataset, 4, workers=0) as loader:
        assert len(loader) == 6


@pytest.mark.parametrize("shuffle", [5, True])
def test_shuffling_gives_each_record_once(kind, folder, shuffle):
    with sl.Loader(open_source(kind, folder), 4, shuffle=shuffle, workers=0) as loader:
        first, second = ids(loader), ids(loader)
    assert sorted(first) == sorted(second) == ALL
    assert ALL != first != second


def test_ranks_share_the_records_and_pad(kind, folder):
    dataset = open_source(kind, folder)
    ranks = [batches(dataset, 4, shuffle=5, last="pad", rank=r, world_size=3) for r in range(3)]
    assert sorted(number for own in ranks for number in ids(own)) == ALL
    assert [[len(batch["id"]) for batch in own] for own in ranks] == [[4, 4]] * 3


def test_resuming_at_every_step_in_another_folder(kind, folder, tmp_path):
    moved = open_source(kind, shutil.copytree(folder, tmp_path / "moved"))
    with sl.Loader(open_source(kind, folder), 4, shuffle=5, workers=0) as loader:
        steps = [(batch, json.dumps(loader.state_dict())) for batch in loader]
    for step, (_, state) in enumerate(steps[:-1], 1):
        with sl.Loader(moved, 4, shuffle=5, workers=0) as loader:
            loader.load_state_dict(json.loads(state))
            assert plain(list(iter(loader))) == plain([batch for batch, _ in steps[step:]])


def resized(dataset, batch_size=2):
    """One epoch's batches: a step on 4 ranks, one on 3 and the rest on 2, from the last's state."""
    seen, state = [], None
    for ranks, steps in [(4, 1), (3, 1), (2, None)]:
        before = state
        for rank in range(ranks):
            own = {"rank": rank, "world_size": ranks, "shuffle": 5, "last": "pad"}
            with sl.Loader(dataset, batch_size, workers=0, **own) as loader:
                if before:
                    loader.load_state_dict(before)
                seen += islice(loader, steps)
                state = loader.state_dict()
    return seen


def test_resuming_from_4_to_3_to_2_ranks(kind, folder):
    assert sorted(ids(resized(open_source(kind, folder)))) == ALL


def test_slices_and_random_splits(kind, folder):
    dataset = open_source(kind, folder)
    assert (len(dataset), dataset[15]["id"]) == (COUNT, 15)
    assert sorted(ids(resized(dataset[3:-1], 1))) == ALL[3:-1]
    parts = [ids(batches(part, 4, shuffle=5)) for part in dataset.random_split([15, 8])]
    assert (len(parts[0]), sorted(parts[0] + parts[1])) == (15, ALL)


@pytest.mark.parametrize("kind", FORMATS)
def test_pack_windows_origin_and_save(kind, folder, tmp_path):
    def real(some_batches):
        return [row for own in some_batches for row in own["tokens"][own["_valid"]].tolist()]

    tokens = sorted(token for number in ALL for token in tokens_of(number))
    packed = open_source(kind, folder, [sl.Pack("tokens", length=6, pad=-1)])
    assert sorted(n for row in real(resized(packed, 1)) for n in row if n >= 0) == tokens
    windows = open_source(kind, folder, [sl.Windows({"tokens": [0, 1]})])
    assert sorted(real(resized(windows))) == [[token, token] for token in tokens]
    (whole,) = batches(dataset := open_source(kind, folder), COUNT, origin=True)
    assert whole.pop("_record").tolist() == [*range(7), *range(COUNT - 7)]
    assert [path[-1] for path in whole.pop("_path")] == ["0"] * 7 + ["2"] * (COUNT - 7)
    sl.save(dataset, tmp_path / "saved", workers=0)
    assert plain(batches(sl.Dataset(tmp_path / "saved"), COUNT)) == plain([whole])


@pytest.mark.parametrize("kind", FORMATS)
def test_remote_files(kind, folder, server):
    shutil.copytree(folder / kind, server.root / "bucket" / kind)
    dataset = open_format(kind, f"s3://bucket/{kind}")
    assert plain(batches(dataset, 9)) == plain(batches(open_source(kind, folder), 9))
    with sl.Loader(dataset, 4, shuffle=5, workers=0) as loader:
        seen, state = ids(islice(loader, 2)), loader.state_dict()
    for rank in range(2):
        with sl.Loader(dataset, 4, shuffle=5, workers=0, rank=rank, world_size=2) as loader:
            loader.load_state_dict(state)
            seen += ids(loader)
    assert sorted(seen) == ALL


LIBRARIES = {"parquet": "pyarrow", "array-record": "array_record", "snappy": "cramjam"}


@pytest.mark.parametrize("kind", LIBRARIES)
def test_a_missing_library_gives_the_install_command(kind, folder):
    code = (
        f"import sys; sys.modules[{LIBRARIES[kind]!r}] = None; import shardline.cli as c; c.main()"
    )
    command = [sys.executable, "-c", code, "cat", folder / kind]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert f'pip install ".[{kind}]"' in said
    assert "Traceback" not in said


def test_skipping_a_failing_transform(kind, folder):
    dataset = open_source(kind, folder, [lambda row: row | {"x": 1 / (int(row["id"]) - 9)}])
    where = {"images": r"009\.png", "fixed": "part-2: record 2 at byte 14"}
    where |= dict.fromkeys(FORMATS, "part-2: record 2 at byte")
    where |= {"gzip": where["fixed"], "parquet": "part-2: row 2:"}
    with pytest.raises(sl.TransformError, match=where.get(kind, "row 9 of the arrays")):
        batches(dataset, 4)
    assert ids(batches(dataset, 4, skip_errors=1)) == [n for n in ALL if n != 9]


def test_outputs_declares_a_ragged_result(kind, folder):
    transform = [lambda row: {"up_to": np.arange(int(row["id"]))}]
    dataset = open_source(kind, folder, transform, {"up_to": sl.VarLen("int64")})
    assert batches(dataset, COUNT)[0]["up_to"].lengths.tolist() == ALL


def test_workers_give_the_same_mix_of_all_sources(folder):
    transform = [lambda row, rng: {"id": int(row["id"]), "noise": rng.random()}]
    mix = sl.Mix([(open_source(kind, folder, transform), 1) for kind in KINDS])
    runs = []
    for workers in (0, 2):
        with sl.Loader(mix, 44, shuffle=55, repeat=True, workers=workers) as loader:
            runs.append(list(islice(loader, 8)))
    assert plain(runs[0]) == plain(runs[1])
    origins = np.concatenate([batch["_source"] for batch in runs[1]])
    for number in range(len(KINDS)):
        assert sorted(np.array(ids(runs[1]))[origins == number][:COUNT]) == ALL
