"""What the commands that run or use a service share: their options, and their log."""

import logging
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from shardline_loader.addresses import DEFAULT_PORT, LOOPBACK, Address
from shardline_loader.errors import Refused
from shardline_loader.keys import FILE_VARIABLE, KEY_VARIABLE
from shardline_loader.lifetime import Parent

DEFAULT_ADDRESS = str(Address(LOOPBACK, DEFAULT_PORT))

Command = TypeVar("Command", bound=Callable[..., Any])

log = logging.getLogger("shardline")


class AddressType(click.ParamType):  # type: ignore[type-arg]
    name = "tcp://HOST:PORT"

    def convert(self, value: Any, param: Any, ctx: Any) -> Address:
        try:
            return value if isinstance(value, Address) else Address.parse(value)
        except Refused as error:
            self.fail(str(error), param, ctx)


def setting(
    *names: str, variable: str | None = None, **details: Any
) -> Callable[[Command], Command]:
    """An option that the environment can give: --data-root is SHARDLINE_DATA_ROOT."""
    variable = variable or "SHARDLINE_" + names[0].removeprefix("--").upper().replace("-", "_")
    details = {"show_default": True} | details
    return click.option(*names, envvar=variable, show_envvar=True, **details)


key_file_option = click.option(
    "--key-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"The key's file.  [default: the key in {KEY_VARIABLE}, or else the file in "
    f"{FILE_VARIABLE}, or else ~/.config/shardline/key]",
)


def log_level_option(command: Command) -> Command:
    return setting(
        "--log-level",
        type=click.Choice(["info", "warning", "error"], case_sensitive=False),
        default="info",
        help="The least that is logged, on standard error.",
    )(command)


def _owned(ctx: click.Context, param: click.Parameter, parent: int | None) -> int | None:
    if parent is not None:  # it ends this process with SIGHUP, even if it runs under nohup itself
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    return parent


# For programs that start these commands, and must leave none behind.
parent_option = click.option("--parent", type=int, hidden=True, callback=_owned)


def while_parent_lives(parent: int | None) -> Callable[[], bool]:
    return (lambda: True) if parent is None else Parent(parent).alive


def start_log(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    log.addHandler(handler)
    log.setLevel(level.upper())
