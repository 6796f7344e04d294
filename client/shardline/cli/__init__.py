"""The `shardline` command line: the list of commands, and the error handling that they share.

- `data/`: commands that read or write data files.
- `service/`: commands that run or watch a broker and its workers.
- `demo/`, `loadtest/`: one larger command each.
- `_options`, `_terminal`, `_scratch`: shared options, output helpers and temporary folders.

To add a command, write a module with a `@click.command` function in the folder that fits
(`data/inspect.py` is a short model), export the module from that folder's `__init__`, and call
`main.add_command` below. The function's docstring is its `--help` text. For a user's mistake, raise
a `shardline.Error` or `click.UsageError`, which prints without a traceback.
"""

import signal
from typing import Any

import click

from shardline_loader.errors import Error, printable

from . import demo, loadtest
from ._terminal import escaped
from .data import bench, cat, convert, index, inspect, preview, verify
from .service import broker, status, worker


class _Commands(click.Group):
    """Prints users' mistakes as messages. Any other exception is a bug, and keeps its traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            raise  # click exits quietly on a closed pipe
        except click.UsageError as error:  # may quote a file name that has control characters
            raise click.UsageError(printable(error.format_message()), error.ctx) from None
        except (Error, OSError) as error:
            raise click.ClickException(escaped(str(error))) from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="shardline", message="%(package)s %(version)s")
def main() -> None:
    """Fast, exact and resumable batches from TFRecord, ArrayRecord, Parquet and tar files."""


main.add_command(demo.command.demo)
main.add_command(inspect.inspect)
main.add_command(cat.cat)
main.add_command(verify.verify)
main.add_command(preview.preview)
main.add_command(convert.convert)
main.add_command(index.index)
main.add_command(bench.bench)
main.add_command(broker.broker)
main.add_command(worker.worker)
main.add_command(status.status)
main.add_command(loadtest.command.loadtest)
