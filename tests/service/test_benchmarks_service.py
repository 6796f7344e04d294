"""The benchmarks that drive a service by its inner parts still fit them. No figure is judged."""

from functools import partial
from itertools import islice

from click.testing import CliRunner

import shardline as sl
from benchmarks import broker, memory, process_tree
from benchmarks.pipelines import with_shardline, with_shardline_service
from benchmarks.workloads import WORKLOADS
from support import write_file
from support.cluster import PATIENT
from support.processes import wait_until


def test_simulated_workers_and_clients_get_tasks_through_a_real_broker(monkeypatch):
    monkeypatch.setattr(broker, "_WARM_UP_SECONDS", 0)
    run = broker.Pool.run

    def run_until_a_task_arrives(pool, seconds):
        def delivered():
            run(pool, 0.05)
            return sum(client.delivered for client in pool.clients.values())

        before = delivered()
        wait_until(lambda: not pool.clients or delivered() > before)

    monkeypatch.setattr(broker.Pool, "run", run_until_a_task_arrives)
    arguments = "--workers=8", "--clients=1", "--runs=1", "--seconds=1", "--task-seconds=0.01"
    result = CliRunner().invoke(broker.main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert int(result.stdout.splitlines()[2].split("|")[1].replace(",", "")) > 0


def test_both_pipelines_give_batches_and_each_local_process_has_a_role(tmp_path, monkeypatch):
    patient = partial(sl.Loader, options=sl.Options(**PATIENT))
    monkeypatch.setattr(sl, "Loader", patient)
    shard = write_file(tmp_path / "mnist", [{"image_raw": bytes(784), "label": 1}] * 100)
    with with_shardline_service.open_batches(WORKLOADS["mnist"], [str(shard)]) as loader:
        assert [batch["image"].shape for batch in islice(loader, 2)] == [(100, 784)] * 2
    others = {process.pid for process in process_tree.snapshot()}
    with with_shardline.open_batches(WORKLOADS["mnist"], [str(shard)]) as loader:
        next(iter(loader))

        def roles():
            return sorted(memory._role(p) for p in process_tree.snapshot() if p.pid not in others)

        wait_until(lambda: roles() == ["broker", "supervisor", "worker", "worker"])
