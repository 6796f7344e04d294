"""`shardline status`: what a broker's workers and jobs are doing, once or as a live view."""

import shutil
import sys
import time
from datetime import datetime
from pathlib import Path

import click
import msgspec

from shardline_loader.net import Address, auth, probe

from .. import _options
from .._terminal import echo_json
from ._bottleneck import bottleneck_of
from ._overview import Overview, overview_of
from ._status_screen import board, wrapped

_INTERVAL_SECONDS = 1.0
# The live view sets no mode of the terminal, so however it ends there is nothing to put back.
_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


@click.command(short_help="Show a service's workers, jobs, rates and bottleneck.")
@_options.address("The broker's address.", _options.DEFAULT_ADDRESS)
@_options.key_file
@_options.connect_timeout("The wait for each answer.", 5)
@click.option("--watch", is_flag=True, help="Report every second until Ctrl-C, broker or none.")
@_options.json("Print each report whole, as a line of JSON.")
def status(
    address: Address, key_file: Path | None, connect_timeout: float, watch: bool, as_json: bool
) -> None:
    """Show a service's workers, jobs, rates and bottleneck.

    Of many loaders it lists those that wait most, and of many hosts first those that aren't
    simply serving. --json has them all.
    """
    key = auth.find(key_file)
    live = watch and not as_json and sys.stdout.isatty()
    if live:
        _draw([f"Asking {address} ..."])
    while True:
        answer: Overview | probe.NoBroker
        try:
            answer = overview_of(probe.fetch_report(address, key, connect_timeout))
        except probe.NoBroker as error:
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


def _document(answer: Overview | probe.NoBroker) -> dict[str, object]:
    if isinstance(answer, probe.NoBroker):
        return {"error": str(answer)}
    parts = {name: getattr(answer, name) for name in ("totals", "broker", "hosts", "jobs")}
    return {"bottleneck": bottleneck_of(answer)._asdict(), **msgspec.to_builtins(parts)}


def _lines(
    answer: Overview | probe.NoBroker, heading: str, width: int, height: int | None
) -> list[str]:
    if isinstance(answer, probe.NoBroker):
        return [*wrapped(heading, width), *wrapped(f"Still trying, as {answer}", width)][:height]
    return board(answer, heading, width, height)


def _draw(lines: list[str]) -> None:
    """Overwrites the previous frame, as clearing the screen first would flicker."""
    click.echo(_HOME + "".join(f"{_ERASE_LINE}{line}\n" for line in lines) + _ERASE_BELOW, nl=False)
