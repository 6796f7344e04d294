"""Click options that several commands share, so that each means the same everywhere."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

from shardline_loader.errors import Refused
from shardline_loader.net import DEFAULT_PORT, FILE_VARIABLE, KEY_VARIABLE, LOOPBACK, Address
from shardline_loader.shards import is_url

from .._service import ADDRESS_VARIABLE

Option: TypeAlias = Callable[[Any], Any]

DEFAULT_ADDRESS = str(Address(LOOPBACK, DEFAULT_PORT))
MOST_WORKERS = 1024
_MOST_SECONDS = 10**6  # poll() can't wait much longer


class _Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        seconds: float = super().convert(value, param, ctx)
        if math.isnan(seconds):
            self.fail(f"{value} is not a number.", param, ctx)
        return seconds


class LocalPath(click.Path):
    """A path that is not a URL. Expands ~, which no shell does in --folder=~/data or a variable."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not (path := os.path.expanduser(value)) or is_url(path):
            self.fail(f"{path!r} is no local path.", param, ctx)
        return super().convert(path, param, ctx)


class AddressType(click.ParamType):  # type: ignore[type-arg]
    """A broker address. If `optional`, '' means none, and so overrides an environment variable."""

    name = "tcp://HOST:PORT"

    def __init__(self, optional: bool = False) -> None:
        self._optional = optional

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name  # or else click would write it in capitals

    def convert(self, value: Any, param: Any, ctx: Any) -> Address | None:
        try:
            return None if self._optional and not value else Address.parse(str(value))
        except Refused as error:
            self.fail(str(error), param, ctx)


def variable(name: str) -> dict[str, Any]:
    """Returns the keywords for an option that the environment variable `name` can also set."""
    return {"envvar": name, "show_envvar": True}


def number(*names: str, least: int = 1, most: int | None = None, **details: Any) -> Option:
    """An integer option with inclusive bounds. `details` go to `click.option`."""
    details.setdefault("metavar", "N")
    return click.option(*names, type=click.IntRange(least, most), **details)


def seconds(name: str, least: float = 0.01, **details: Any) -> Option:
    """An option for a duration in seconds. `details` go to `click.option`."""
    return click.option(name, type=_Seconds(least, _MOST_SECONDS), **details)


def keys(help: str) -> Option:
    """The repeatable option `-k/--key`, passed to the command as `keys`."""
    return click.option("-k", "--key", "keys", multiple=True, metavar="KEY", help=help)


def json(help: str = "Print one JSON object.") -> Option:
    """The flag `--json`, passed to the command as `as_json`."""
    return click.option("--json", "as_json", is_flag=True, help=help)


def address(help: str, default: str | None = None) -> Option:
    """The option `--address` for a broker. Without a default, it may be absent or empty."""
    kind = AddressType(optional=default is None)
    return click.option(
        "--address", type=kind, default=default, help=help, **variable(ADDRESS_VARIABLE)
    )


def connect_timeout(help: str, default: float | None) -> Option:
    return seconds(
        "--connect-timeout", default=default, help=help, **variable("SHARDLINE_CONNECT_TIMEOUT")
    )


files = click.argument("files", nargs=-1, required=True)
split = click.option(
    "--split",
    metavar="SPLIT",
    help="A folder's split, such as train, or slices and sums, such as 'train[:10%]+test'.",
)
partial = click.option(
    "--partial", is_flag=True, help="Take the shards that are there, though their set lacks some."
)
skip = number("--skip", least=0, default=0, help="Records to pass over first.")
batch_size = number("--batch-size", default=128, help="Rows per batch.")
key_file = click.option(
    "--key-file",
    type=LocalPath(dir_okay=False, path_type=Path),
    help=f"The key's file.  [default: the key in {KEY_VARIABLE}, or else the file in "
    f"{FILE_VARIABLE}, or else ~/.config/shardline/key]",
)
folder = click.option(
    "--folder",
    type=LocalPath(exists=True, file_okay=False, writable=True, path_type=Path),
    metavar="FOLDER",
    help="Where to write the shards, which are removed at the end. A running service's workers "
    "must see it at the same path.  [default: the temporary folder]",
)
