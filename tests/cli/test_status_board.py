"""What `shardline status` and the broker's metrics make of a Report, with no service."""

import json
import math
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from shardline.cli.service._bottleneck import bottleneck_of
from shardline.cli.service._health import broker_metrics
from shardline.cli.service._overview import overview_of
from shardline.cli.service._status_screen import board
from shardline_loader.broker.metrics import Metrics
from shardline_loader.broker.scheduler import Scheduler
from shardline_loader.errors import printable
from shardline_loader.net import probe
from shardline_loader.protocol import Problem
from shardline_loader.protocol.messages import TaskRequest
from support.commands import HOSTILE, run, run_json
from support.status import client_stats, host, job, report, samples


def lines(given, width=80, height=None):
    return board(overview_of(given), "tcp://broker:7450", width, height)


def cells(line):
    return len(line) + sum(unicodedata.east_asian_width(char) in "WF" for char in line)


@pytest.fixture
def answer(monkeypatch):
    """Sets what the broker answers, and returns the addresses that were asked."""
    monkeypatch.setenv("SHARDLINE_AUTH_KEY", "k" * 32)

    def set_to(given):
        asked = []
        monkeypatch.setattr(probe, "fetch_report", lambda at, *_: asked.append(str(at)) or given)
        return asked

    return set_to


def test_a_small_service_is_shown_whole():
    hosts = [host(0, busy_workers=7.9), host(1, workers=2, draining=True)]
    jobs = [job(0), job(1, silent_seconds=75.0, stats=client_stats(rank=1)), job(2, stats=None)]
    assert lines(report(hosts, jobs)) == [
        "tcp://broker:7450",
        "Broker   version 1.2.3, up 1:02:05, 4% of a core, relaying 0B/s",
        "Workers  10 on 2 hosts, 9.9 busy, 2 draining; 1 lost so far",
        "Tasks    400/s, 3 with workers, 12 queued; 12,345 done, 3 repeated",
        "Loaders  3 with 3 jobs, 30.0k rows/s, waiting 50% of the time",
        "",
        "The workers are saturated, and so the bottleneck: add workers, or make the",
        "costliest stage cheaper.",
        "",
        "LOADER     RANK   ROWS  ROWS/S   WAIT  WORKERS  TASKS/S  QUEUED",
        "l2            -      -       -      -        8       25       4",
        "  It is listing its files.",
        "gpu-0:99    0/2  1.25M   30.0k    50%        8       25       4",
        "  data/train-*",
        "  Its own sentence.",
        "gpu-0:99    1/2  1.25M       -      -        8       25       4",
        "  data/train-*",
        "  It has asked for nothing for 0:01:15.",
        "",
        "HOST         WORKERS   BUSY  TASKS/S  TASKS     STATE",
        "cpu-0001:17        2    2.0       50  5.00k  draining",
        "cpu-0000:17        8    7.9       50  5.00k   serving",
    ]


BUSY, CONTENT = host(busy_workers=7.5), client_stats(wait_share=0.02)
RELAYING = {"relayed_bytes_per_second": 3e8}
FEW_WORKERS = {"workers": 2, "tasks_leased": 4}


@pytest.mark.parametrize(
    ("given", "cause", "words"),
    [
        (report(), "no_workers", "start some with `shardline worker`"),
        (report([], [job()]), "no_workers", "There are no workers"),
        (report([host(draining=True)], [job()]), "no_workers", "All workers are draining"),
        (report([host(workers=0)], [job()]), "no_workers", "read their logs"),
        (report([host()]), "idle", "No loader"),
        (report([BUSY], [job(stats=None)]), "starting", "too early"),
        (
            report([BUSY], [job(stats=client_stats(rows=0, wait_share=1.0))]),
            "starting",
            "too early",
        ),
        (report([BUSY], [job(stats=CONTENT)], cpu_share=0.9), "trainers", "their own steps"),
        (report([BUSY], [job(silent_seconds=30.0)]), "trainers", "their own steps"),
        (report([BUSY], [job()]), "workers", "add workers"),
        (report([BUSY], [job(), *(job(n, stats=CONTENT) for n in range(1, 9))]), "workers", "add"),
        (report([BUSY], [job(**FEW_WORKERS)]), "workers", "add workers"),
        (report([BUSY, host(1, draining=True)], [job()]), "workers", "add workers"),
        (report([host()], [job(tasks_leased=8)]), "workers", "add workers"),
        (report([host()], [job(workers=4, tasks_leased=8)]), "crew", "4 of the 8"),
        (report([host()], [job(**FEW_WORKERS)]), "crew", "2 of the 8 workers: raise Loader("),
        (report([BUSY], [job()], cpu_share=0.97), "broker", "97% of a core: split"),
        (report([BUSY], [job()], cpu_share=0.97, **RELAYING), "relay", "relays 300MB/s"),
        (report([BUSY], [job()], cpu_share=0.9, relayed_bytes_per_second=9e4), "broker", "split"),
        (report([host()], [job()], **RELAYING), "relay", "--advertise"),
        (report([BUSY], [job()], **RELAYING), "workers", "add workers"),
        (report([host()], [job()]), "loaders", "larger batches"),
        (report([host()], [job(workers=2)]), "loaders", "larger batches"),
        (report([host()], [job(), job(1, stats=CONTENT, **FEW_WORKERS)]), "loaders", "larger"),
    ],
)
def test_the_bottleneck_is_named_with_its_remedy(given, cause, words):
    found = bottleneck_of(overview_of(given))
    assert found.cause == cause
    assert words in found.sentence
    assert found.sentence.endswith(".") and ". " not in found.sentence


def test_rows_count_once_for_a_mix_and_for_each_loader_of_a_process():
    scheduler = Scheduler()
    for client, name, rows, rate in [
        (b"a", "x", 10, 5.0),
        (b"a", "y", 20, 7.0),
        (b"b", "z", 9, 1.0),
    ]:
        own = client_stats(rows=rows, rows_per_second=rate)
        scheduler.handle(
            0.0, client, TaskRequest(name, [], [], b"job spec", -1, False, 4, 0.0, own)
        )
    given = Metrics(scheduler, 0.0, 0.0).report(1.0)
    totals = overview_of(given).totals
    assert (totals.loaders, totals.jobs, totals.rows_per_second) == (2, 3, 8.0)
    assert "  data/train-*, mixed with 1 more" in lines(given)


def large():
    odd = {700: {"draining": True}, 900: {"workers": 0}}
    hosts = [host(number, **odd.get(number, {})) for number in range(1000)]
    all_stats = [
        client_stats(label=f"gpu-{n}:1", wait_share=0.9 if n == 250 else 0.2) for n in range(300)
    ]
    return report(hosts, [job(number, stats=each) for number, each in enumerate(all_stats)])


@pytest.mark.parametrize(("height", "most"), [(None, 60), (23, 23)])
def test_of_many_those_that_need_a_look_are_listed(height, most):
    shown = lines(large(), height=height)
    assert len(shown) <= most
    text = "\n".join(shown)
    assert "7,992 on 1,000 hosts" in text
    assert "cpu-0700:17" in text and "cpu-0900:17" in text and "gpu-250:1" in text
    hosts, loaders = text.count("\ncpu-"), text.count("\ngpu-")
    assert f"and {1000 - hosts} more hosts, with {8 * (1000 - hosts):,} workers" in text
    assert f"and {300 - loaders} more loaders" in text


def test_a_long_name_gives_way_to_the_numbers():
    name = "shardline-worker-" + "漢" * 60 + "-x7k2p:1"
    *_, head, row = lines(report([host(label=name)]))
    assert row.startswith("shardline-") and "..." in row and "-x7k2p:1" in row
    assert row.split()[1:] == ["8", "2.0", "50", "5.00k", "serving"]
    assert cells(row) == cells(head) <= 80


def test_a_name_that_does_not_fit_loses_its_domain_first():
    labels = ["a.example:1", "shardline-worker-7d9f8b6c5d-x7k2p.pool.cluster.example:1"]
    rows = lines(report([host(label=label) for label in labels]))[-2:]
    assert [row.split()[0] for row in rows] == [labels[0], "shardline-worker-7d9f8b6c5d-x7k2p:1"]


FLOATS = st.sampled_from([math.nan, math.inf, -math.inf, -1.0, 1.7e308, 5e-324, 0.5]) | st.floats()
INTS = st.sampled_from([0, 1, 8]) | st.integers(-(2**63), 2**64 - 1)
ODD = HOSTILE + "a .:1é漢😀\t\0\xa0\u0301\u200b\u2028\uff21"
TEXTS = st.sampled_from([HOSTILE, "漢" * 300, "x" * 5000, "a b " * 2000, ""]) | st.text(ODD)


def odd(sample, **special):
    kinds = {float: FLOATS, int: INTS, str: TEXTS, bool: st.booleans()}
    fields = {name: kinds.get(type(getattr(sample, name))) for name in sample.__struct_fields__}
    return st.builds(type(sample), **fields | special)


PROBLEMS = st.builds(Problem, st.sampled_from(["files", "software"]), TEXTS)
REPORTS = st.builds(
    type(report()),
    odd(report().broker),
    st.lists(odd(host(), problems=st.lists(PROBLEMS, max_size=2)), max_size=3),
    st.lists(odd(job(), stats=st.none() | odd(client_stats())), max_size=3),
)


@settings(max_examples=40)
@given(REPORTS, st.just(80) | st.integers(1, 120), st.none() | st.integers(1, 40))
def test_any_report_fits_any_screen_as_text_and_gives_finite_metrics(given, width, height):
    shown = lines(given, width, height)
    assert 0 < len(shown) <= (height or math.inf)
    assert all(line.isprintable() and cells(line) <= width for line in shown)
    assert all(0 <= value < math.inf for value in samples(broker_metrics(given).decode()).values())


def test_the_command_keeps_a_peers_text_as_text_and_its_numbers_as_json(answer):
    text = {"label": HOSTILE, "files": HOSTILE, "bottleneck": HOSTILE}
    own = client_stats(rows_per_second=math.nan, wait_share=7.0, rank=-3, **text)
    answer(report([host(label=HOSTILE)], [job(stats=own)], version=HOSTILE, cpu_share=math.inf))
    assert run("status").output.count("\\x1b[2J") == 5
    (document,) = run_json("status")
    shown = document["jobs"][0]["pulse"]
    assert (shown["rows_per_second"], shown["wait_share"], shown["rank"]) == (0, 1, 0)
    assert shown["label"] == HOSTILE


def test_json_has_every_host_and_job(answer):
    answer(large())
    document = json.loads(run("status", "--json").output)
    assert list(document) == ["address", "time", "bottleneck", "totals", "broker", "hosts", "jobs"]
    assert (len(document["hosts"]), len(document["jobs"])) == (1000, 300)
    assert document["bottleneck"]["cause"] == "loaders"


def test_the_address_is_the_option_or_the_variable(answer, monkeypatch):
    asked = answer(report())
    run("status")
    monkeypatch.setenv("SHARDLINE_ADDRESS", "tcp://127.0.0.2:2")
    run("status")
    run("status", "--address", "127.0.0.3:3")
    run("status", "--address", "127.0.0.4")
    hosts = ["1:7450", "2:2", "3:3", "4:7450"]
    assert asked == [f"tcp://127.0.0.{each}" for each in hosts]
    assert "is no address" in run("status", "--address", "http://127.0.0.1", code=2).output


def test_metrics_are_sums():
    hosts = [
        host(0, busy_workers=7.5, spare_workers=3, stuck_workers=1, longest_task_seconds=70.0),
        host(1, workers=2, draining=True),
    ]
    jobs = [
        job(0, held_back=True),
        job(1, stats=client_stats(wait_share=0.25)),
        job(2, silent_seconds=60.0),
    ]
    found = samples(broker_metrics(report(hosts, jobs)).decode())
    assert {n[10:]: value for n, value in found.items() if n.startswith("shardline_")} == {
        "build_info": 1,
        "hosts": 2,
        "workers": 10,
        "draining_workers": 2,
        "busy_workers": 9.5,
        "spare_workers": 3,
        "stuck_workers": 1,
        "longest_task_seconds": 70,
        "jobs_held_back": 1,
        "workers_replaced_total": 0,
        "loaders": 3,
        "jobs": 3,
        "tasks_queued": 12,
        "tasks_leased": 3,
        "rows_per_second": 60_000,
        "trainer_wait_ratio": 0.375,
        "tasks_total": 12_345,
        "tasks_repeated_total": 3,
        "workers_lost_total": 1,
        "relayed_bytes_total": 77,
    }


def test_a_bad_or_stuck_host_comes_first_with_the_reason():
    hosts = [host(number) for number in range(30)]
    hosts[20] = host(20, problems=[Problem("files", "part-7: No such file.")], label=HOSTILE)
    hosts[25] = host(25, stuck_workers=2, longest_task_seconds=125.0)
    given = report(hosts, [job(held_back=True)], workers_replaced=4)
    text = "\n".join(lines(given, 200, None))
    assert "failing\n  It could not serve a job: part-7: No such file.\ncpu-0025" in text
    assert "stuck\n  A task has been running for 0:02:05.\ncpu-0000" in text
    assert "2 stuck; 1 lost, 4 replaced so far" in text and "It is held back" in text
    assert "A transform or the storage hangs: 2 workers" in text
    metrics = broker_metrics(given).decode()
    (family,) = (f for f in text_string_to_metric_families(metrics) if "problem" in f.name)
    assert [s.labels for s in family.samples] == [{"host": printable(HOSTILE), "cause": "files"}]
    assert "part-7" not in metrics


def test_metrics_have_no_peers_text_and_the_same_series_at_any_size():
    def series(given):
        text = broker_metrics(given).decode()
        assert not any(word in text for word in ("train-*", "gpu-", "cpu-0", "own sentence"))
        families = text_string_to_metric_families(text)
        return [(f.type, sample.name, sample.labels) for f in families for sample in f.samples]

    assert series(large()) == series(report())
    assert all((kind == "counter") == name.endswith("_total") for kind, name, _ in series(report()))


@pytest.mark.parametrize("command", ["broker", "worker"])
@pytest.mark.parametrize("value", ["7451", ":7451", "localhost", "127.0.0.1:99999", HOSTILE])
def test_http_needs_a_host_and_a_port(command, value):
    assert "is not HOST:PORT" in run(command, "--http", value, code=2).output
