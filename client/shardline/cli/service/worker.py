"""`shardline worker`: runs a supervisor and its workers on this machine, for a broker on TCP."""

import os
from pathlib import Path

import click

from shardline._cpus import usable_cpus
from shardline._service import ADDRESS_VARIABLE
from shardline_loader import VERSION
from shardline_loader.errors import Refused, ServiceError, printable
from shardline_loader.net import EVERYWHERE, Address, auth, probe
from shardline_loader.tasks import DATA_CACHE_BYTES, VERSIONS
from shardline_workers.supervisor import AdvertisedAddress, RemoteEndpoints, Supervisor

from .. import _options
from .._options import variable
from .._terminal import counted
from . import _shared
from ._shared import log

_NO_ADDRESS = "none"


def _parse_advertise(
    ctx: click.Context, param: click.Parameter, advertise: str | None
) -> AdvertisedAddress | None:
    if not advertise:
        return AdvertisedAddress()
    if advertise.lower() == _NO_ADDRESS:
        return None
    try:
        address = Address.parse(advertise, default_port=0)
    except Refused:
        raise click.BadParameter(
            f"{advertise!r} is not HOST, HOST:PORT or '{_NO_ADDRESS}'. "
            "Write an IPv6 address in brackets."
        ) from None
    return AdvertisedAddress(
        None if address.host in (EVERYWHERE, "::") else address.host, address.port
    )


@click.command(short_help="Run workers for a broker.")
@click.option(
    "--broker",
    type=_options.AddressType(),
    default=_options.DEFAULT_ADDRESS,
    help="The broker's address.",
    **variable(ADDRESS_VARIABLE),
)
@_options.number(
    "--processes",
    most=_options.MOST_WORKERS,
    default=usable_cpus,
    show_default="one per CPU",
    help="How many workers to run.",
    **variable("SHARDLINE_PROCESSES"),
)
@click.option(
    "--data-root",
    type=_options.LocalPath(exists=True, file_okay=False, resolve_path=True),
    default=".",
    metavar="FOLDER",
    help="The folder that datasets' relative paths start from.",
    **variable("SHARDLINE_DATA_ROOT"),
)
@click.option(
    "--data-cache",
    type=_options.LocalPath(file_okay=False, resolve_path=True),
    metavar="FOLDER",
    help="Keep remote data in this folder, for all jobs, in place of their Options(data_cache=).",
    **variable("SHARDLINE_DATA_CACHE"),
)
@_options.number(
    "--data-cache-bytes",
    default=DATA_CACHE_BYTES,
    help="The most that --data-cache may hold.",
    **variable("SHARDLINE_DATA_CACHE_BYTES"),
)
@click.option(
    "--advertise",
    "advertised",
    callback=_parse_advertise,
    metavar="HOST[:PORT]",
    show_default="the address that faces the broker, and any free ports",
    help="Where trainers reach these workers. PORT is the first worker's, and the others' follow. "
    f"With '{_NO_ADDRESS}' they listen nowhere, and all goes through the broker.",
    **variable("SHARDLINE_ADVERTISE"),
)
@_options.connect_timeout("The wait for the broker at the start. After that there is no limit.", 10)
@_options.seconds(
    "--drain-timeout",
    least=0,
    default=25,
    help="The time that SIGTERM leaves for the tasks in hand.",
    **variable("SHARDLINE_DRAIN_TIMEOUT"),
)
@_options.key_file
@_shared.http_option
@_shared.log_level_option
@_shared.parent_option
def worker(
    broker: Address,
    processes: int,
    data_root: str,
    data_cache: str | None,
    data_cache_bytes: int,
    advertised: AdvertisedAddress | None,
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
    _shared.start_log(log_level)
    key = auth.find(key_file)
    if http:
        from . import _health, _http

        health = _health.WorkerHealth(processes)
        click.get_current_context().with_resource(_http.serving(http, health))
    try:
        probe.reach(broker, key, connect_timeout)
    except probe.NoBroker as error:
        raise ServiceError(f"{error} If it starts later, raise --connect-timeout.") from None
    cache = (os.fsencode(data_cache), data_cache_bytes) if data_cache else None
    endpoints = RemoteEndpoints(broker, key, data_root, advertised, processes, cache)
    log.info(
        "Shardline %s on Python %s starts %s in %s, which trainers reach %s",
        VERSION,
        VERSIONS.python,
        counted(processes, "worker"),
        printable(data_root),
        f"at {endpoints.advertise}" if endpoints.advertise else "through the broker",
    )
    supervisor = Supervisor(endpoints)
    if http:
        health.supervisor = supervisor
    supervisor.serve(processes, _shared.while_parent_lives(parent), drain_timeout)
    log.info("stopped")
