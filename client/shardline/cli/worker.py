"""`shardline worker`: one machine's workers, for a broker on TCP."""

import os
from pathlib import Path
from typing import Any

import click

from shardline_loader import VERSION, contact, keys
from shardline_loader.addresses import EVERYWHERE, Address
from shardline_loader.errors import Refused, ServiceError, printable
from shardline_loader.tasks import RELEASE
from shardline_workers.site import Reception, RemoteSite
from shardline_workers.supervisor import Supervisor

from .._ranks import usable_cpus
from .._remote import ADDRESS_VARIABLE
from . import _serving
from ._http_option import http_option
from ._serving import log, setting
from ._terminal import counted

_NO_ADDRESS = "none"


class _Folder(click.Path):
    """No shell has expanded the ~ in a unit file's variable, or in --data-root=~/data."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


def _reception(
    ctx: click.Context, param: click.Parameter, advertise: str | None
) -> Reception | None:
    if not advertise:
        return Reception()
    if advertise.lower() == _NO_ADDRESS:
        return None
    try:
        address = Address.parse(advertise, default_port=0)
    except Refused:
        raise click.BadParameter(
            f"'{printable(advertise)}' is not HOST, HOST:PORT or '{_NO_ADDRESS}'. "
            "Write an IPv6 address in brackets."
        ) from None
    return Reception(None if address.host in (EVERYWHERE, "::") else address.host, address.port)


@click.command()
@setting(
    "--broker",
    variable=ADDRESS_VARIABLE,
    type=_serving.AddressType(),
    default=_serving.DEFAULT_ADDRESS,
    help="The broker's address.",
)
@setting(
    "--processes",
    type=click.IntRange(1, 1024),
    default=usable_cpus,
    show_default="the usable CPUs",
    help="How many workers to run.",
)
@setting(
    "--data-root",
    type=_Folder(exists=True, file_okay=False, resolve_path=True),
    default=".",
    help="The folder that datasets' relative paths start from.",
)
@setting(
    "--advertise",
    "reception",
    callback=_reception,
    metavar="HOST[:PORT]",
    show_default="the address that faces the broker, and any free ports",
    help="Where trainers reach these workers. PORT is the first worker's, and the others' follow. "
    f"With '{_NO_ADDRESS}' they listen nowhere, and all goes through the broker.",
)
@setting(
    "--connect-timeout",
    type=click.FloatRange(0, min_open=True),
    default=10.0,
    help="Seconds to wait for the broker at the start. After that there is no limit.",
)
@setting(
    "--drain-timeout",
    type=click.FloatRange(0),
    default=25.0,
    help="Seconds that SIGTERM leaves for the tasks in hand.",
)
@http_option
@_serving.key_file_option
@_serving.log_level_option
@_serving.parent_option
def worker(
    broker: Address,
    processes: int,
    data_root: str,
    reception: Reception | None,
    connect_timeout: float,
    drain_timeout: float,
    http: Address | None,
    key_file: Path | None,
    log_level: str,
    parent: int | None,
) -> None:
    """Run workers for a broker, and restart those that die.

    They may join and leave at any time. On SIGTERM or Ctrl-C they finish their tasks first; a
    second signal, or SIGHUP, ends them at once.
    """
    _serving.start_log(log_level)
    key = keys.find(key_file)
    if http:
        from . import _health, _http

        health = _health.WorkerHealth(processes)
        click.get_current_context().with_resource(_http.serving(http, health))
    try:
        contact.reach(broker, key, connect_timeout)
    except contact.NoBroker as error:
        raise ServiceError(f"{error} If it starts later, raise --connect-timeout.") from None
    site = RemoteSite(broker, key, data_root, reception, processes)
    log.info(
        "Shardline %s on Python %s starts %s in %s, which trainers reach %s",
        VERSION,
        RELEASE.python,
        counted(processes, "worker"),
        printable(data_root),
        f"at {site.advertise}" if site.advertise else "through the broker",
    )
    supervisor = Supervisor(site)
    if http:
        health.supervisor = supervisor
    supervisor.serve(processes, _serving.while_parent_lives(parent), drain_timeout)
    log.info("stopped")
