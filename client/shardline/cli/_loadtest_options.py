"""The options of `shardline loadtest`, and which of them go together."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from shardline_loader.addresses import Address

from .._loadtest.plan import Plan, Pool
from .._ranks import usable_cpus
from .._remote import ADDRESS_VARIABLE
from . import _serving
from ._serving import Command

_Option = Callable[[Any], Any]
_LONGEST = 10**6  # seconds; poll() takes little more


class _Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        seconds: float = super().convert(value, param, ctx)
        if math.isnan(seconds):
            self.fail(f"{value} is not a number.", param, ctx)
        return seconds


def _seconds(name: str, default: float | None, text: str, least: float = 0.01) -> _Option:
    kind = _Seconds(least, _LONGEST)
    return click.option(name, type=kind, default=default, show_default=True, help=text)


def _count(name: str, default: int, text: str, least: int = 1, most: int | None = None) -> _Option:
    kind = click.IntRange(least, most)
    return click.option(name, type=kind, default=default, show_default=True, metavar="N", help=text)


def _address(ctx: click.Context, param: click.Parameter, text: str | None) -> Address | None:
    return _serving.AddressType().convert(text, param, ctx) if text else None


_OPTIONS: list[_Option] = [
    _count("--clients", 4, "Trainer processes, each with a Loader."),
    _count("--jobs", 1, "The clients are divided among these as ranks."),
    _seconds("--duration", 30, "The timed part, after every client has had a batch."),
    _seconds("--step-time", 0.05, "What a client spends on each batch.", least=0),
    _count("--batch-size", 128, "Rows per batch."),
    _count("--shuffle", 1000, "Rows in each client's shuffle buffer.", least=0),
    _count("--records", 100_000, "Records in an epoch."),
    _count("--record-bytes", 1024, "The size of each one's payload.", most=2**26),
    _seconds("--work", 0, "What a worker spends on each record.", least=0),
    click.option(
        "--work-kind",
        type=click.Choice(["cpu", "sleep"]),
        default="cpu",
        show_default=True,
        help="How it spends that.",
    ),
    _count("--stalled", 0, "Clients that take no batch from 40% to 70% of the duration.", least=0),
    _count("--seed", 0, "For the jobs' orders, and the times of faults.", least=0, most=2**62),
    _seconds("--timeout", 60, "A client fails if it waits this long for a task or a worker."),
    click.option(
        "--folder",
        type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
        help="Where to write the shards, which are removed at the end. A running service's "
        "workers must see it at the same path.  [default: the temporary folder]",
    ),
    _serving.setting(
        "--address",
        variable=ADDRESS_VARIABLE,
        metavar="tcp://HOST:PORT",
        callback=_address,
        help="A running broker. With none, or '', it starts a service of its own.",
    ),
    _serving.key_file_option,
    _seconds("--connect-timeout", 10, "The wait for a running broker and its first worker."),
    click.option(
        "--workers",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="Its own worker processes, on all hosts.  [default: the usable CPUs]",
    ),
    _count("--hosts", 1, "The `shardline worker` commands that those are divided among."),
    click.option("--relay", is_flag=True, help="Send all chunks through its own broker."),
    _seconds("--kill-every", None, "Kill one of its own workers about this often.", least=0.1),
    _seconds("--pause-every", None, "Pause one of its own workers about this often.", least=0.1),
    _seconds("--pause-time", 3, "The length of a pause."),
    _seconds("--restart-broker-every", None, "Kill and restart its own broker.", least=0.1),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text."),
]


def options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def plan_of(given: Mapping[str, Any]) -> Plan:
    plan = Plan(**{name: given[name] for name in Plan.__struct_fields__})
    if plan.jobs > plan.clients:
        raise click.UsageError(f"--jobs {plan.jobs} needs at least as many --clients.")
    if plan.stalled >= plan.clients:
        raise click.UsageError("--stalled must be less than --clients, so that some go on.")
    if plan.records < (ranks := -(-plan.clients // plan.jobs)):
        raise click.UsageError(f"--records must be at least {ranks}, one for each rank of a job.")
    return plan


def pool_of(given: Mapping[str, Any]) -> Pool | None:
    """None with the address of a running service."""
    if given["address"]:
        _refuse(
            Pool.__struct_fields__,
            f"is for a service that the load test starts, but --address or {ADDRESS_VARIABLE} "
            "names a running one. Leave it out, or give --address ''.",
        )
        return None
    _refuse(("key_file", "connect_timeout"), "is for a running service. Give its --address.")
    workers = given["workers"] or max(usable_cpus(), given["hosts"])
    if workers < given["hosts"]:
        raise click.UsageError(f"--hosts {given['hosts']} needs at least as many --workers.")
    return replace(Pool(**{name: given[name] for name in Pool.__struct_fields__}), workers=workers)


def _refuse(names: tuple[str, ...], why: str) -> None:
    for name in names:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} {why}")
