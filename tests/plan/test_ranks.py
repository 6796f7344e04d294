"""How ranks share an epoch, and how a process finds its rank."""

import pickle
from collections import Counter

import pytest

import shardline as sl
from support import batches, ids
from support.jobs import (
    FEW,
    MANY,
    all_ids,
    compressions,
    draw,
    layouts,
    loader,
    numbered,
    ranks,
    shuffles,
    take,
)


def lengths(per_rank):
    return [[len(ids([batch])) for batch in epoch] for epoch in per_rank]


@compressions
@pytest.mark.parametrize("shuffle", [False, 300])
@pytest.mark.parametrize("sizes", [(1, 7, 1500), (1501,)], ids=["uneven", "single"])
@pytest.mark.parametrize("world_size", [2, 3, 4, 5])
def test_equal_steps_and_each_record_once(sizes, compression, shuffle, world_size):
    job = ranks(numbered(sizes, compression), 25, world_size, shuffle=shuffle)
    steps = -(-sum(sizes) // (25 * world_size))
    per_rank = [take(rank) for rank in job]
    assert [len(epoch) for epoch in per_rank] == [len(rank) for rank in job] == [steps] * world_size
    assert all(0 < length <= 25 for epoch in lengths(per_rank) for length in epoch)
    assert all_ids(per_rank) == list(range(sum(sizes)))


@compressions
@shuffles
@pytest.mark.parametrize(
    ("last", "even", "expected"),
    [
        ("keep", True, [[4, 3, 2], [4, 3, 1], [4, 3, 1]]),
        ("pad", True, [[4, 4, 1], [4, 4, 0], [4, 4, 0]]),
        ("drop", True, [[4, 4], [4, 4], [4, 4]]),
        ("keep", False, [[4, 4, 1], [4, 4], [4, 4]]),
        ("pad", False, [[4, 4, 1], [4, 4], [4, 4]]),
    ],
)
def test_one_row_more_than_whole_steps(compression, shuffle, last, even, expected):
    job = ranks(numbered((20, 0, 5), compression), 4, 3, shuffle=shuffle, last=last, even=even)
    per_rank = [take(rank) for rank in job]
    assert lengths(per_rank) == expected
    assert [len(rank) for rank in job] == list(map(len, expected))
    dropped = sum(rank.stats()["dropped"] for rank in job)
    assert len(set(all_ids(per_rank))) == 25 - dropped == sum(map(sum, expected))
    if last == "pad":
        assert {len(batch["id"]) for epoch in per_rank for batch in epoch} == {4}


@pytest.mark.parametrize(("even", "expected"), [(True, [[4], [4]]), (False, [[4, 4], [4]])])
def test_dropping_when_only_one_rank_could_fill_another_batch(even, expected):
    job = ranks(numbered((15,)), 4, 2, last="drop", even=even)
    assert lengths(map(take, job)) == expected


@compressions
@pytest.mark.parametrize(("records", "batch_size"), [(2, 4), (7, 1)])
def test_an_unavoidable_empty_step_is_refused_on_every_rank(compression, records, batch_size):
    dataset = numbered((records,), compression)
    for rank in ranks(dataset, batch_size, 3):
        with pytest.raises(sl.Error, match=r'3 ranks an empty last step.*last="pad"'):
            next(iter(rank))
    for remedy in ({"last": "pad"}, {"even": False}):
        assert all_ids(map(take, ranks(dataset, batch_size, 3, **remedy))) == list(range(records))


@compressions
@shuffles
@pytest.mark.parametrize("sizes", [FEW, MANY, (2,)], ids=["few", "many", "tiny"])
def test_endless_ranks_together_give_each_record_equally_often(sizes, compression, shuffle):
    job = ranks(numbered(sizes, compression), sum(sizes), 4, shuffle=shuffle, repeat=True)
    assert Counter(all_ids(take(rank, 1) for rank in job)) == dict.fromkeys(range(sum(sizes)), 4)
    assert [rank.epoch for rank in job] == [4] * 4


@compressions
@pytest.mark.parametrize("sizes", [(120,), (60, 60), MANY], ids=["single", "two", "many"])
@pytest.mark.parametrize("shuffle", [10, True])
def test_a_rank_gets_different_data_each_epoch(sizes, compression, shuffle):
    source = loader(numbered(sizes, compression), 64, shuffle=shuffle, rank=0, world_size=2)
    shares = [frozenset(ids(take(source))) for _ in range(8)]
    assert len(set(shares)) >= 7
    assert len(frozenset.union(*shares)) > 0.8 * sum(sizes)


@layouts
@shuffles
def test_a_records_draw_is_the_same_at_any_world_size(sizes, compression, shuffle):
    def draws(some_batches):
        return {n: d for b in some_batches for n, d in zip(b["id"], b["draw"], strict=True)}

    dataset = numbered(sizes, compression, draw)
    alone = draws(batches(dataset, 8, shuffle=shuffle))
    assert len(set(alone.values())) == sum(sizes)
    assert draws(b for rank in ranks(dataset, 8, 3, shuffle=shuffle) for b in rank) == alone


@pytest.fixture
def environment(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    monkeypatch.delenv("OMPI_COMM_WORLD_LOCAL_SIZE", raising=False)
    return set_all


def test_the_environment_is_read_at_first_use_and_then_holds(environment):
    source = loader(numbered((9,)), 4)
    assert (source.rank, source.world_size) == (0, 1)
    environment(RANK="1", WORLD_SIZE="3")
    assert ids(take(source)) == [3, 4, 5]
    environment(RANK="2")
    assert (source.rank, source.world_size) == (1, 3)


def test_a_copy_finds_the_rank_of_its_own_process(environment):
    environment(RANK="0", WORLD_SIZE="3")
    detected, given = loader(numbered((9,)), 4), loader(numbered((9,)), 4, rank=1, world_size=3)
    assert (detected.rank, given.rank) == (0, 1)
    pickled = pickle.dumps([detected, given])
    environment(RANK="2")
    assert [ids(take(copy)) for copy in pickle.loads(pickled)] == [[6, 7, 8], [3, 4, 5]]


def test_arguments_come_before_the_environment(environment):
    environment(WORLD_SIZE="3")
    assert ids(batches(numbered((9,)), 4, rank=0, world_size=1)) == list(range(9))


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"WORLD_SIZE": "2"}, "sets WORLD_SIZE but not RANK"),
        ({"RANK": "0"}, "sets RANK but not WORLD_SIZE"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "RANK='2' is no rank of WORLD_SIZE='2'"),
        ({"RANK": "-1", "WORLD_SIZE": "2"}, "RANK='-1' is no rank"),
        ({"RANK": "0", "WORLD_SIZE": "two"}, "WORLD_SIZE='two'"),
    ],
)
def test_a_half_or_wrong_environment_raises_at_first_use(environment, variables, message):
    environment(**variables)
    loop = iter(loader(numbered((9,)), 4))
    with pytest.raises(sl.Error, match=message):
        next(loop)


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_STEP_NUM_TASKS=8 SLURM_NTASKS=8 SLURM_PROCID=0",
        "SLURM_PROCID=3 SLURM_NTASKS=8",
        "OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_RANK=0",
        "PMI_SIZE=8 PMI_RANK=0",
        "PMIX_RANK=3",
        "HOROVOD_SIZE=8 HOROVOD_RANK=0",
    ],
)
def test_a_launchers_tasks_must_say_which_rank_each_is(environment, variables):
    environment(**dict(pair.split("=") for pair in variables.split()))
    for use in (len, take):
        with pytest.raises(sl.Error, match=f"{variables.split()[0]} says .* pass rank="):
            use(loader(numbered((9,)), 4))
    assert ids(batches(numbered((9,)), 4, rank=0, world_size=1)) == list(range(9))
    environment(RANK="1", WORLD_SIZE="3")
    assert ids(batches(numbered((9,)), 4)) == [3, 4, 5]


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"},
        {"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"},
        {"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0"},
    ],
    ids=["sbatch", "srun -n 1", "mpirun -n 1"],
)
def test_one_task_of_a_launcher_reads_everything(environment, variables):
    environment(**variables)
    assert ids(batches(numbered((9,)), 4)) == list(range(9))


def test_a_use_before_the_rank_is_known_does_not_cost_the_workers(environment):
    environment(WORLD_SIZE="3", LOCAL_WORLD_SIZE="4096")
    with sl.Loader(numbered((9,)), 4) as source:
        with pytest.raises(sl.Error, match="not RANK"):
            len(source)
        environment(RANK="2")
        assert ids(take(source)) == [6, 7, 8]
        assert source.stats()["workers"] == 1
