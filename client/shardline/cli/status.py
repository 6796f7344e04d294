"""`shardline status`: what a broker's workers and jobs are doing, once or as a live view."""

import shutil
import sys
import time
from datetime import datetime
from pathlib import Path

import click
import msgspec
from click.core import ParameterSource

from shardline_loader import contact, keys
from shardline_loader.addresses import Address

from .._remote import ADDRESS_VARIABLE
from . import _serving
from ._board import board, wrapped
from ._bottleneck import bottleneck_of
from ._overview import Overview, overview_of
from ._serving import setting
from ._terminal import echo_json

_INTERVAL_SECONDS = 1.0
# The live view sets no mode of the terminal, so however it ends there is nothing to put back.
_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


@click.command()
@click.argument("given", metavar="[ADDRESS]", type=_serving.AddressType(), required=False)
@setting(
    "--address",
    variable=ADDRESS_VARIABLE,
    type=_serving.AddressType(),
    default=_serving.DEFAULT_ADDRESS,
    help="The broker's address, if it is not given as ADDRESS.",
)
@_serving.key_file_option
@click.option(
    "--connect-timeout",
    type=click.FloatRange(0, min_open=True),
    default=5.0,
    show_default=True,
    help="Seconds to wait for each answer.",
)
@click.option("--watch", is_flag=True, help="Report every second until Ctrl-C, broker or none.")
@click.option("--json", "as_json", is_flag=True, help="Print each report whole, as a line of JSON.")
def status(
    given: Address | None,
    address: Address,
    key_file: Path | None,
    connect_timeout: float,
    watch: bool,
    as_json: bool,
) -> None:
    """Show a service's workers, jobs, rates and bottleneck.

    Of many loaders it lists those that wait most, and of many hosts first those that are draining
    or have no workers. --json has them all.
    """
    source = click.get_current_context().get_parameter_source("address")
    if given and source == ParameterSource.COMMANDLINE:
        raise click.UsageError("give ADDRESS or --address, not both")
    address, key = given or address, keys.find(key_file)
    live = watch and not as_json and sys.stdout.isatty()
    if live:
        _draw([f"Asking {address} ..."])
    while True:
        answer: Overview | contact.NoBroker
        try:
            answer = overview_of(contact.inquire(address, key, connect_timeout))
        except contact.NoBroker as error:
            if not watch:
                raise
            answer = error
        now, (width, height) = datetime.now().astimezone(), shutil.get_terminal_size()
        if as_json:
            stamp = {"address": str(address), "time": now.isoformat(timespec="seconds")}
            echo_json(stamp | _document(answer))
        else:
            heading = f"{address} at {now:%Y-%m-%d %H:%M:%S}"
            if live:  # the last line is the cursor's
                _draw(_lines(answer, heading, width, max(1, height - 1)))
            else:
                click.echo("\n".join(_lines(answer, heading, width, None)) + "\n" * watch)
        if not watch:
            return
        time.sleep(_INTERVAL_SECONDS)


def _document(answer: Overview | contact.NoBroker) -> dict[str, object]:
    if isinstance(answer, contact.NoBroker):
        return {"error": str(answer)}
    parts = {name: getattr(answer, name) for name in ("totals", "broker", "hosts", "jobs")}
    return {"bottleneck": bottleneck_of(answer)._asdict(), **msgspec.to_builtins(parts)}


def _lines(
    answer: Overview | contact.NoBroker, heading: str, width: int, height: int | None
) -> list[str]:
    if isinstance(answer, contact.NoBroker):
        return [*wrapped(heading, width), *wrapped(f"Still trying, as {answer}", width)][:height]
    return board(answer, heading, width, height)


def _draw(lines: list[str]) -> None:
    """Over the last frame, as clearing the screen first would flicker."""
    click.echo(_HOME + "".join(f"{_ERASE_LINE}{line}\n" for line in lines) + _ERASE_BELOW, nl=False)
