"""The entry point of `shardline loadtest`: sets up the data and service, runs, and reports."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click
import msgspec
from tqdm import tqdm

from shardline_loader.errors import Error
from shardline_loader.net import transport

from .._scratch import scratch_folder
from .._terminal import echo, echo_json, progress
from ._options import options, service_config_of, workload_of
from ._settings import ServiceConfig, Workload

if TYPE_CHECKING:
    from ._run import Outcome

_BAR = "{percentage:3.0f}%|{bar}| {n:.0f}/{total:g} s, {desc}"


@click.command(short_help="Load a service with many clients, and check every record.")
@options
def loadtest(as_json: bool, **given: Any) -> None:
    """Run clients against a service, and report rate, waits, fairness and memory.

    It writes numbered records, and counts those that are lost, repeated or corrupt in each epoch
    of each job. When the time is up, all ranks finish the epochs that their job has begun. It
    exits with 1 if any record is wrong or any client fails, or if a hung or crashing job doesn't
    get its error.

    With no address it starts its own broker and workers on loopback. It kills, pauses and
    measures only processes that it has started.

    \b
    Examples:
      shardline loadtest --clients 32 --jobs 4 --duration 600 --stalled 1
      shardline loadtest --workers 4 --kill-every 2 --restart-broker-every 10
      shardline loadtest --hung-job --crashing-job --bad-host --slow-job
      shardline loadtest --address tcp://broker:7450 --folder /data --json
    """
    from . import _report

    workload, pool = workload_of(given), service_config_of(given)
    outcome = _run(workload, pool, given)
    if as_json:
        figures = msgspec.to_builtins(outcome)
        settings = msgspec.to_builtins({"settings": workload, "pool": pool})
        echo_json(figures.pop("summary") | figures | settings)
    else:
        echo(_report.describe(workload, pool, outcome))
    if not outcome.summary.ok:
        raise Error(_report.failures(outcome.summary))


def _run(workload: Workload, pool: ServiceConfig | None, given: dict[str, Any]) -> "Outcome":
    """Starts or connects to the service, writes the test data, and runs the clients."""
    from . import _records
    from . import _run as run
    from ._service import OwnService, RunningService, ServiceUnderTest

    transport.allow_many_connections()
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(given["folder"]))
        service: ServiceUnderTest = stack.enter_context(
            OwnService(pool, folder, workload.timeout)
            if pool
            else RunningService(given["address"], given["key_file"], given["connect_timeout"])
        )
        with progress("Writing", workload.records) as written:
            prefix = _records.write(folder, workload, written.update)
        bar = stack.enter_context(
            tqdm(total=workload.duration, bar_format=_BAR, leave=False, disable=None)
        )

        def show(seconds: float, state: str) -> None:
            bar.n = seconds
            bar.set_description_str(state)

        try:
            return run.run(workload, service, prefix, show)
        except run.StartupFailed as error:
            if pool:
                raise
            raise Error(
                f"{error}\nThe workers must be able to read {folder.parent} at that same path. "
                "If they can't, give a --folder that they share."
            ) from None
