"""The command line: its list of commands, and how any of them ends. Each has a file of its own."""

import signal
from typing import Any

import click

from shardline_loader.errors import Error, printable

from ._terminal import escaped
from .data import bench, cat, convert, index, inspect, preview, verify
from .demo import command
from .loadtest import command as loadtest
from .service import broker, status, worker


class _Commands(click.Group):
    """A user's mistake is a message. Any other exception is a bug, and keeps its traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except click.UsageError as error:  # it may quote a file's name, from a shell's pattern
            raise click.UsageError(printable(error.format_message()), error.ctx) from None
        except (Error, OSError) as error:
            raise click.ClickException(escaped(str(error))) from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="shardline", message="%(package)s %(version)s")
def main() -> None:
    """Fast, exact and resumable batches from TFRecord shards, without TensorFlow."""


main.add_command(command.demo)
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
main.add_command(loadtest.loadtest)
