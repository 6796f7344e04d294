"""The `--http` option, apart from its server, which would slow the start of every command."""

from contextlib import suppress
from typing import Any

import click

from shardline_loader.addresses import Address
from shardline_loader.errors import Refused, printable

from ._serving import setting


class _HostAndPort(click.ParamType):  # type: ignore[type-arg]
    name = "HOST:PORT"

    def convert(self, value: Any, param: Any, ctx: Any) -> Address:
        with suppress(Refused):
            address = Address.parse(value.removeprefix("http://"), default_port=-1)
            if address.port >= 0:
                return address
        self.fail(
            f"'{printable(value)}' is not HOST:PORT. Write 127.0.0.1:7451 for this machine alone, "
            "or 0.0.0.0:7451 for others too.",
            param,
            ctx,
        )


http_option = setting(
    "--http",
    type=_HostAndPort(),
    show_default="off",
    help="Serve /healthz, /readyz and Prometheus' /metrics here. They need no key.",
)
