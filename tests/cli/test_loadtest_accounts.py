"""The load test's arithmetic and options, with no processes."""

import itertools
import random
import time
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from shardline.cli.loadtest import _faults, _records
from shardline.cli.loadtest._delivery_check import DeliveryCheck, EpochTracker
from shardline.cli.loadtest._memory import MemorySampler
from shardline.cli.loadtest._messages import ClientCounters, Try
from shardline.cli.loadtest._report import describe
from shardline.cli.loadtest._run import Outcome
from shardline.cli.loadtest._settings import ServiceConfig, Workload
from shardline.cli.loadtest._side_jobs import Tries
from shardline.cli.loadtest._statistics import WaitHistogram, jain_index
from shardline.cli.loadtest._summary import summarise
from support import batches, ids
from support.commands import run

PLAN = Workload(
    clients=5,
    jobs=2,
    stalled=1,
    duration=20.0,
    step_time=0.0,
    batch_size=10,
    shuffle=0,
    records=12,
    record_bytes=13,
    work=0.0,
    work_kind="cpu",
    seed=0,
    timeout=60.0,
)
POOL = ServiceConfig(
    workers=1,
    hosts=1,
    relay=False,
    kill_every=None,
    pause_every=None,
    pause_time=1.0,
    restart_broker_every=None,
)


def report(epoch, numbers, count=12):
    tracker, numbers = EpochTracker(epoch, count, 13), np.array(numbers, np.int64)
    for batch in np.array_split(numbers, 2):
        tracker.add_batch(batch, _records.payloads(batch, 13))
    return tracker.report()


IDS = st.lists(st.integers(0, 11), max_size=14)


@settings(max_examples=40)
@given(st.lists(st.tuples(IDS, IDS, IDS), max_size=4), st.randoms(use_true_random=True))
def test_counts_are_exact_however_far_apart_the_ranks_are(epochs, draws):
    check, read = DeliveryCheck(12, 3, 2**20), [0, 0, 0]
    turns = [0, 1, 2] * len(epochs)
    draws.shuffle(turns)
    for rank in turns:
        check.add(report(read[rank], epochs[read[rank]][rank]))
        read[rank] += 1
    counts = [Counter(itertools.chain(*ranks)) for ranks in epochs]
    assert check.epochs == len(epochs)
    assert check.rows == sum(count.total() for count in counts)
    assert check.lost == sum(12 - len(count) for count in counts)
    assert check.repeated == sum(count.total() - len(count) for count in counts)
    bad = [epoch for epoch, count in enumerate(counts) if count != Counter(range(12))]
    assert check.first_bad_epoch == min(bad, default=None)


def test_a_record_that_slips_into_the_next_epoch_is_both_lost_and_repeated():
    check = DeliveryCheck(12, 1, 2**20)
    for epoch, numbers in enumerate([range(12), range(11), [11, *range(12)]]):
        check.add(report(epoch, numbers))
    assert (check.lost, check.repeated, check.first_bad_epoch) == (1, 1, 1)


def test_an_unfinished_epoch_shows_its_repeats_but_has_lost_nothing():
    check = DeliveryCheck(12, 3, 2**20)
    check.add(report(0, [0, 1]))
    check.add(report(0, [1, 2]))
    assert (check.epochs, check.lost, check.repeated) == (0, 0, 1)


@pytest.mark.parametrize("size", [1, 8, 13])
def test_wrong_payloads_and_unknown_ids_are_corrupt(size):
    numbers = np.array([0, 1, 2, 3, -1, 12])
    payload = _records.payloads(numbers, size).copy()
    payload[0, -1] ^= 1
    payload[[1, 2]] = payload[[2, 1]]
    tracker = EpochTracker(0, 12, size)
    tracker.add_batch(numbers, payload)
    assert (tracker.report().corrupt, tracker.report().rows) == (5, 4)


def test_a_ledger_keeps_to_its_bytes_when_one_rank_leads_as_far_as_it_may():
    halves = [report(0, range(rank, 80_000, 2), 80_000) for rank in (0, 1)]
    check, led = DeliveryCheck(80_000, 2, 100_000), 0
    tracemalloc.start()
    try:
        for epoch in range(200):
            while led < check.limit:
                check.add(replace(halves[0], epoch=led))
                led += 1
            check.add(replace(halves[1], epoch=epoch))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (check.epochs, check.lost, check.repeated) == (200, 0, 0)
    assert led > 205 and peak < 200_000


@pytest.mark.parametrize("kind", ["cpu", "sleep"])
def test_the_shards_hold_each_record_and_the_work_is_done(tmp_path, kind):
    workload = replace(PLAN, work=0.002, work_kind=kind)
    dataset = _records.dataset(_records.write(tmp_path, workload, lambda _: None), workload)
    (batch,) = batches(dataset, 12)
    assert sorted(ids([batch])) == list(range(12))
    assert (batch["payload"] == _records.payloads(batch["id"], 13)).all()
    began = time.monotonic()
    batches(dataset, 12)
    assert time.monotonic() - began >= 12 * 0.002


def test_percentiles_are_at_most_two_percent_above_the_true_ones():
    draws = random.Random(0)
    seconds = [draws.lognormvariate(-5, 2) for _ in range(20_000)]
    parts = [WaitHistogram(), WaitHistogram()]
    for number, wait in enumerate(seconds):
        parts[number % 2].add(wait)
    whole = WaitHistogram.merged(parts)
    for percent in (50, 99, 100):
        true = np.percentile(seconds, percent, method="inverted_cdf")
        assert true <= whole.percentile(percent) <= 1.02 * true
    assert (whole.count, whole.longest) == (20_000, max(seconds))
    assert len(whole.buckets) < 1000
    assert WaitHistogram().percentile(50) is None


def test_jains_index():
    assert [
        jain_index([3, 3]),
        jain_index([7, 0, 0, 0]),
        jain_index([1, 3]),
        jain_index([0, 0]),
    ] == [1, 0.25, 0.8, None]


def test_memory_samples_show_growth_but_not_the_start_or_the_end():
    sampler = MemorySampler()
    for tenth, size in [(0, 1), (1, 100), (2, 110), (5, 150), (8, 190), (9, 200), (10, 999)]:
        sampler.add(tenth, size)
    memory = sampler.reading()
    assert (memory.peak_bytes, memory.early_bytes, memory.late_bytes) == (999, 105, 195)
    assert memory.bytes_by_tenth[:4] == [1, 100, 110, None]


def test_clients_are_dealt_to_jobs_as_ranks():
    client_roles = [
        (client_role.job, client_role.rank, client_role.world_size, client_role.stalls)
        for client_role in PLAN.client_roles()
    ]
    assert client_roles == [
        (0, 0, 3, False),
        (1, 0, 2, False),
        (0, 1, 3, False),
        (1, 1, 2, False),
        (0, 2, 3, True),
    ]


def sound_ledgers():
    """One for each job of the workload, after an epoch in which nothing went wrong."""
    checks = [DeliveryCheck(12, 3, 2**20), DeliveryCheck(12, 2, 2**20)]
    for check, ranks in zip(checks, (3, 2), strict=True):
        for rank in range(ranks):
            check.add(report(0, range(rank, 12, ranks)))
    return checks


def test_a_run_in_which_a_job_finished_no_epoch_has_not_passed():
    checks = [sound_ledgers()[0], DeliveryCheck(12, 2, 2**20)]
    checks[1].add(report(0, range(6)))
    assert not summarise(PLAN, [ClientCounters()] * 5, checks, [], 20.0).ok


def test_a_summary_leaves_stalled_clients_out_of_fairness_and_of_the_others_rate():
    slowed = [0, 20, 20, 20, 10, 10, 10, 30, 30, 50]
    all_counters = [
        ClientCounters([factor * rows for rows in slowed]) for factor in (1, 3, 1, 3, 100)
    ]
    checks = sound_ledgers()
    summary = summarise(PLAN, all_counters, checks, [], 20.0)
    assert summary.ok and summary.records_per_second == 108 * 10
    assert (summary.fairness.jobs, summary.fairness.clients) == (0.8, 0.8)
    assert (summary.stall.before, summary.stall.during) == (80, 40)
    assert not summarise(PLAN, all_counters, checks, ["an error"], 20.0).ok


@pytest.mark.parametrize("second", [range(7, 12), range(5, 12), range(6, 13)])
def test_a_loss_a_repeat_or_a_corrupt_record_alone_fails_a_run(second):
    checks = sound_ledgers()
    checks[1].add(report(1, range(6)))
    checks[1].add(report(1, second))
    summary = summarise(PLAN, [ClientCounters()] * 5, checks, [], 20.0)
    assert not summary.ok
    assert summary.lost + summary.repeated + summary.corrupt == 1


@pytest.mark.parametrize(("every", "shown"), [(None, False), (100.0, True)])
def test_faults_that_were_asked_for_are_reported_even_if_none_struck(every, shown):
    summary = summarise(PLAN, [ClientCounters()] * 5, sound_ledgers(), [], 20.0)
    outcome = Outcome(summary, 1, {}, dict.fromkeys(_faults.KINDS, 0), None)
    text = describe(PLAN, replace(POOL, kill_every=every), outcome)
    assert ("0 kills, 0 pauses, 0 broker restarts" in text) == shown


@pytest.mark.parametrize(("slowest", "verdict"), [(1.5, "is met"), (2.5, "is missed")])
def test_the_slowest_new_job_decides_whether_the_goal_is_met(slowest, verdict):
    new, hung = Tries(), Tries()
    for seconds in (0.25, slowest, 0.5):
        new.add(Try(seconds))
    hung.add(Try(3.0, "ServiceError: stuck"))
    hung.add(Try(9.0, "ServiceError: busy", expected=False))
    summary = summarise(PLAN, [ClientCounters()] * 5, sound_ledgers(), [], 20.0)
    text = describe(PLAN, POOL, Outcome(summary, 1, {}, None, None, {"hung": hung, "new": new}, []))
    assert f"mean {(0.75 + slowest) / 3:.2f} s, max {slowest:.2f} s" in text and verdict in text
    assert "1 loader raised within 3.0 s, the last with ServiceError: stuck" in text
    assert "1 other error: ServiceError: busy" in text
    assert "Bad host:  never reported" in text


def test_faults_follow_from_the_seed():
    pool = replace(POOL, kill_every=1.0, restart_broker_every=10.0)

    def drawn(seed):
        return list(
            itertools.takewhile(lambda fault: fault.at < 1000, _faults.schedule(pool, seed))
        )

    assert drawn(1) == sorted(drawn(1)) != drawn(2)
    kinds = Counter(fault.kind for fault in drawn(1))
    assert kinds == pytest.approx({_faults.KILL: 1000, _faults.RESTART: 100}, rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--clients 2 --jobs 3", "as many --clients"),
        ("--clients 2 --stalled 2", "less than --clients"),
        ("--clients 5 --jobs 2 --records 2", "at least 3"),
        ("--workers 1 --hosts 2", "as many --workers"),
        ("--key-file key", "for a running service"),
        ("--address tcp://127.0.0.1:1 --kill-every 1", "--kill-every is for a service that"),
        ("--address tcp://127.0.0.1:1 --hung-job", "--hung-job is for a service that"),
        ("--address http://127.0.0.1:1", "--address"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, message):
    assert message in run("loadtest", *arguments.split(), code=2).stderr
