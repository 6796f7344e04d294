"""The options of `shardline loadtest`, and the checks on how they may be combined."""

from collections.abc import Mapping
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from shardline._cpus import usable_cpus
from shardline._service import ADDRESS_VARIABLE

from .. import _options
from .._options import number, seconds
from ._settings import ServiceConfig, Workload

_OPTIONS = [
    number("--clients", default=4, help="Trainer processes, each with a Loader."),
    number("--jobs", default=1, help="The clients are divided among these as ranks."),
    seconds("--duration", default=30, help="The timed part, after every client has had a batch."),
    seconds("--step-time", least=0, default=0.05, help="What a client spends on each batch."),
    _options.batch_size,
    number(
        "--shuffle",
        least=0,
        default=1000,
        metavar="ROWS",
        help="Rows in each client's shuffle buffer.",
    ),
    number("--records", default=100_000, help="Records in an epoch."),
    number("--record-bytes", most=2**26, default=1024, help="The size of each one's payload."),
    seconds("--work", least=0, default=0, help="What a worker spends on each record."),
    click.option(
        "--work-kind", type=click.Choice(["cpu", "sleep"]), default="cpu", help="How it spends it."
    ),
    number(
        "--stalled",
        least=0,
        default=0,
        help="Clients that take no batch from 40% to 70% of the duration.",
    ),
    number("--seed", least=0, most=2**62, default=0, help="For the orders, and the faults' times."),
    seconds("--timeout", default=60, help="A client's longest wait for a task or a worker."),
    _options.folder,
    _options.address("A running broker. With none, or '', it starts a service of its own."),
    _options.key_file,
    _options.connect_timeout("The wait for a running broker and its first worker.", 10),
    number(
        "--workers",
        most=_options.MOST_WORKERS,
        help="Its own worker processes, on all hosts.  [default: one per CPU]",
    ),
    number("--hosts", default=1, help="The `shardline worker` commands that share those."),
    click.option("--relay", is_flag=True, help="Send all chunks through its own broker."),
    seconds("--kill-every", least=0.1, help="Kill one of its own workers about this often."),
    seconds("--pause-every", least=0.1, help="Pause one of its own workers about this often."),
    seconds("--pause-time", default=3, help="The length of a pause."),
    seconds("--restart-broker-every", least=0.1, help="Kill and restart its own broker."),
    click.option("--hung-job", is_flag=True, help="Keep starting a job whose transform hangs."),
    click.option("--crashing-job", is_flag=True, help="Keep starting one that crashes workers."),
    click.option(
        "--slow-job", is_flag=True, help="Run one of 50 ms a row, and time new jobs beside it."
    ),
    click.option("--bad-host", is_flag=True, help="Add a host whose data root has no shards."),
    _options.json(),
]


def options(command: Any) -> Any:
    """A decorator that adds all of the load test's options to a command."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def workload_of(given: Mapping[str, Any]) -> Workload:
    """Returns the workload's settings from the parsed options."""
    workload = Workload(**{name: given[name] for name in Workload.__struct_fields__})
    if workload.jobs > workload.clients:
        raise click.UsageError(f"--jobs {workload.jobs} needs at least as many --clients.")
    if workload.stalled >= workload.clients:
        raise click.UsageError("--stalled must be less than --clients, so that some go on.")
    if workload.records < (ranks := -(-workload.clients // workload.jobs)):
        raise click.UsageError(f"--records must be at least {ranks}, one for each rank of a job.")
    return workload


def service_config_of(given: Mapping[str, Any]) -> ServiceConfig | None:
    """Returns the settings of the service to start, or None if --address names a running one."""
    if given["address"]:
        _refuse(
            ServiceConfig.__struct_fields__,
            f"is for a service that the load test starts, but --address or {ADDRESS_VARIABLE} "
            "names a running one. Leave it out, or give --address ''.",
        )
        return None
    _refuse(("key_file", "connect_timeout"), "is for a running service. Give its --address.")
    workers = given["workers"] or max(usable_cpus(), given["hosts"])
    if workers < given["hosts"]:
        raise click.UsageError(f"--hosts {given['hosts']} needs at least as many --workers.")
    return replace(
        ServiceConfig(**{name: given[name] for name in ServiceConfig.__struct_fields__}),
        workers=workers,
    )


def _refuse(names: tuple[str, ...], why: str) -> None:
    """Raises a usage error if any of these options was given on the command line."""
    for name in names:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} {why}")
