"""The options, logging and parent check that `shardline broker` and `shardline worker` share."""

import logging
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from shardline_loader.errors import Refused
from shardline_loader.net import Address
from shardline_loader.process import Parent

from .._options import variable

log = logging.getLogger("shardline")


class _HostAndPort(click.ParamType):  # type: ignore[type-arg]
    name = "HOST:PORT"

    def convert(self, value: Any, param: Any, ctx: Any) -> Address:
        with suppress(Refused):
            address = Address.parse(value.removeprefix("http://"), default_port=-1)
            if address.port >= 0:
                return address
        self.fail(
            f"{value!r} is not HOST:PORT. Write 127.0.0.1:7451 for this machine alone, "
            "or 0.0.0.0:7451 for others too.",
            param,
            ctx,
        )


def _restore_sighup(ctx: click.Context, param: click.Parameter, parent: int | None) -> int | None:
    """Re-enables SIGHUP, which the parent uses to stop this process but nohup may have disabled."""
    if parent is not None:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    return parent


http_option = click.option(
    "--http",
    type=_HostAndPort(),
    show_default="off",
    help="Serve /healthz, /readyz and Prometheus' /metrics here. They need no key.",
    **variable("SHARDLINE_HTTP"),
)
log_level_option = click.option(
    "--log-level",
    type=click.Choice(["info", "warning", "error"], case_sensitive=False),
    default="info",
    help="The least that is logged, on standard error.",
    **variable("SHARDLINE_LOG_LEVEL"),
)
# For programs that start these commands, and must leave none behind.
parent_option = click.option("--parent", type=int, hidden=True, callback=_restore_sighup)


def while_parent_lives(parent: int | None) -> Callable[[], bool]:
    """Returns a check that the process given as `--parent`, if there is one, is still alive."""
    return (lambda: True) if parent is None else Parent(parent).alive


def start_log(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    log.addHandler(handler)
    log.setLevel(level.upper())
