"""A rank's default number of workers, under launchers, affinity masks and cgroups' quotas."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass, field

import psutil
import pytest

from shardline import _cpus, _ranks

CPUS = 64
TORCHRUN = {"LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "0"}
SRUN = {"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_NODEID": "1", "SLURM_LOCALID": "0"}


@dataclass
class Process:
    """As much of psutil's as is used. `variables` is None for another user's process."""

    pid: int
    above: "Process | None"
    variables: dict | None
    cpus: range
    below: list = field(default_factory=list)

    def parent(self):
        return self.above

    def children(self):
        return self.below

    def environ(self):
        if self.variables is None:
            raise psutil.AccessDenied(self.pid)
        return self.variables


class Host:
    """A machine of 64 CPUs, with made-up processes and real files for its cgroups."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._patch, self._processes = folder, monkeypatch, {}
        monkeypatch.setattr(_cpus, "_CGROUPS", folder / "cgroup")
        monkeypatch.setattr(_cpus, "_PROC", folder / "proc")
        monkeypatch.setattr(_cpus, "_affinity", lambda pid: set(self._processes[pid].cpus))
        monkeypatch.setattr(psutil, "Process", lambda: self._processes[os.getpid()])
        monkeypatch.setattr(os, "cpu_count", lambda: CPUS)
        for names in _ranks._LOCAL_SIZES_AND_RANKS:
            for name in names:
                monkeypatch.delenv(name, raising=False)

    def write(self, files, under="cgroup"):
        for name, text in files.items():
            (path := self._folder / under / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")

    def start(self, parent, variables, cpus=range(CPUS), cgroup="0::/", *, this=False):
        pid = os.getpid() if this else -1 - len(self._processes)
        process = self._processes[pid] = Process(pid, parent, variables, cpus)
        if parent:
            parent.below.append(process)
        self.write({f"{pid}/cgroup": cgroup}, "proc")
        return process

    def launch(self, launcher, variables, places):
        """One rank for each (cpus, cgroup), of which this process is the first."""
        for number, place in enumerate(places):
            self.start(launcher, {} if number else variables, *place, this=not number)

    def workers(self, variables, world_size=8):
        for name, value in variables.items():
            self._patch.setenv(name, value)
        return _ranks.default_workers(world_size)


@pytest.fixture
def host(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        yield Host(tmp_path, patch)


def v2(folder, cpus):
    return {f"./{folder}/cpu.max": f"{int(cpus * 100000) if cpus else 'max'} 100000"}


def v1(folder, cpus):
    quota = cpus * 50000 if cpus else -1
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 50000}


@pytest.mark.parametrize(
    ("cgroup", "files", "cpus"),
    [
        ("", {}, 64),
        ("0::/", v2("", None), 64),
        ("0::/", v2("", 2.5), 3),
        ("0::/", v2("", 100), 64),
        ("0::/a/b", v2("a/b", 4), 4),
        ("0::/a/b/c", v2("a", 4) | v2("a/b", 6) | v2("a/b/c", None), 4),
        ("0::/a/b", v2("a/b", None) | v2("a/other", 1), 64),
        ("0::/a:b", v2("a:b", 4), 4),
        ("0::/../outside", v2("", 4) | v2("../outside", 1), 4),
        ("0::/", {"cpu.max": "100000 0"}, 64),
        ("1:cpu:/", v1("cpu", None), 64),
        ("3:cpuset:/b\n1:cpu:/a\n0::/", v1("cpu/a", 4) | v1("cpu/b", 1), 4),
        ("1:cpu,cpuacct:/a/b", v1("cpu,cpuacct/a", 4) | v1("cpu,cpuacct/a/b", None), 4),
        ("1:cpuacct,cpu:/a/b", v1("cpu/a", 4) | v1("cpu/a/b", 8), 4),
        ("1:cpu:/docker/x", v1("cpu", 4), 4),
        ("1:cpu:/docker/x/service", v1("cpu", 8) | v1("cpu/service", 4), 4),
    ],
)
def test_the_least_quota_from_the_own_cgroup_upwards_counts(host, cgroup, files, cpus):
    host.write(files)
    host.start(None, {}, cgroup=cgroup, this=True)
    assert _cpus.usable_cpus() == host.workers({}) == cpus


@pytest.mark.parametrize(
    ("variables", "world_size", "workers"),
    [
        ("", 4, 64),
        ("LOCAL_WORLD_SIZE=4", 16, 16),
        ("LOCAL_WORLD_SIZE=1 LOCAL_RANK=0", 16, 64),
        ("LOCAL_WORLD_SIZE=128", 128, 1),
        ("LOCAL_WORLD_SIZE=many", 4, 64),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=3", 6, 21),
        ("MPI_LOCALNRANKS=8", 8, 8),
        ("MV2_COMM_WORLD_LOCAL_SIZE=8", 8, 8),
        ("PALS_LOCAL_SIZE=8", 8, 8),
        ("HOROVOD_LOCAL_SIZE=8", 8, 8),
        ("SLURM_STEP_TASKS_PER_NODE=8", 8, 8),
        ("SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_NODEID=1", 10, 16),
        ("SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_NODEID=2", 10, 32),
        ("SLURM_STEP_TASKS_PER_NODE=1(x2) LOCAL_WORLD_SIZE=8", 16, 8),
        ("SLURM_STEP_TASKS_PER_NODE=1(x2) LOCAL_RANK=0", 2, 64),
        ("SLURM_STEP_TASKS_PER_NODE=1 LOCAL_RANK=0", 2, 32),
        ("SLURM_STEP_TASKS_PER_NODE=4 LOCAL_WORLD_SIZE=1", 4, 16),
        ("SLURM_TASKS_PER_NODE=8 SLURM_NTASKS=8", 1, 64),
        ("LOCAL_RANK=0", 2, 32),
        ("LOCAL_RANK=0", 64, 8),
    ],
)
def test_unbound_ranks_divide_the_host(host, variables, world_size, workers):
    variables = dict(pair.split("=") for pair in variables.split())
    host.start(host.start(None, {}), variables, this=True)
    assert host.workers(variables, world_size) == workers


@pytest.mark.parametrize(("variables", "seen"), [(TORCHRUN, {}), (SRUN, None)])
@pytest.mark.parametrize(
    ("launcher", "ranks", "workers"),
    [
        (range(64), [range(start, start + 16) for start in (0, 16, 32, 48)], 16),
        (range(64), [range(start, start + 4) for start in (0, 4, 8, 12)], 4),
        (range(1), [range(start, start + 4) for start in (0, 4, 8, 12)], 4),
        (range(64), [range(32)] * 2 + [range(32, 64)] * 2, 16),
        (range(16), [range(16)] * 4, 4),
        (range(64), [range(16)] * 4, 4),
        (range(64), [range(16)], 16),
    ],
    ids=["all", "few", "bound launcher", "sockets", "inherited", "the same", "first to start"],
)
def test_a_mask_is_divided_only_if_shared(host, variables, seen, launcher, ranks, workers):
    host.launch(host.start(None, seen, launcher), variables, [(cpus,) for cpus in ranks])
    assert host.workers(variables) == workers


@pytest.mark.parametrize(
    ("launcher", "ranks", "quotas", "workers"),
    [
        ("job", ["job"] * 4, {"job": 8}, 2),
        ("job", ["job"], {"job": 8}, 2),
        ("", ["job"] * 4, {"job": 8}, 2),
        ("job", ["job/0", "job/1", "job/2", "job/3"], {"job/0": 8}, 8),
        ("job", ["job/0", "job/1", "job/2", "job/3"], {"job/0": 8, "job": 12}, 3),
        ("job", ["job/0", "job/0", "job/1", "job/1"], {"job/0": 8}, 4),
        ("job", ["job/0", "job/1", "job/2", "job/3"], {"job/0": 40}, 16),
    ],
)
@pytest.mark.parametrize(("line", "mount", "files"), [("0:", "", v2), ("1:cpu", "cpu", v1)])
def test_a_quota_is_divided_only_if_shared(
    host, line, mount, files, launcher, ranks, quotas, workers
):
    for folder in {*ranks, *quotas}:
        host.write(files(f"{mount}/{folder}", quotas.get(folder)))
    places = [(range(CPUS), f"{line}:/{folder}") for folder in ranks]
    host.launch(host.start(None, {}, cgroup=f"{line}:/{launcher}"), TORCHRUN, places)
    assert host.workers(TORCHRUN) == workers


def test_a_rank_keeps_the_quota_of_a_container_of_its_own(host):
    host.write(v2("", 6))
    host.start(host.start(None, TORCHRUN), TORCHRUN, this=True)
    assert host.workers(TORCHRUN) == 6


def test_a_rank_that_starts_the_others_shares_its_mask_with_them(host):
    host.start(host.start(None, {}), {}, range(16), this=True)
    assert host.workers({"LOCAL_RANK": "0"}, 2) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity masks")
def test_a_real_rank_finds_its_launcher_behind_a_wrapper_and_sees_both_masks():
    cpu = min(own := os.sched_getaffinity(0))
    script = (
        f"import json, os; os.sched_setaffinity(0, [{cpu}]); from shardline import _cpus\n"
        f"pid = _cpus._launcher({list(TORCHRUN)}).pid\n"
        "print(json.dumps([pid, sorted(_cpus._affinity(pid)), _cpus.usable_cpus()]))"
    )
    wrapped = f"{shlex.join([sys.executable, '-c', script])}; exit $?"
    output = subprocess.check_output(wrapped, shell=True, env=os.environ | TORCHRUN)
    assert json.loads(output) == [os.getpid(), sorted(own), 1]
