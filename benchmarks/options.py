"""Command-line options that several of the commands share."""

import click

from benchmarks.report import ENOUGH_RUNS, ENOUGH_SECONDS

POSITIVE_SECONDS = click.FloatRange(min=0, min_open=True)

runs_option = click.option(
    "--runs",
    type=click.IntRange(min=1),
    default=ENOUGH_RUNS,
    show_default=True,
    help="Runs of each case. The tables give their medians.",
)

seconds_option = click.option(
    "--seconds",
    type=POSITIVE_SECONDS,
    default=ENOUGH_SECONDS,
    show_default=True,
    help="Timed length of a run, after its warm-up.",
)


class ListCommand(click.Command):
    """A command whose repeatable options also take lists, as in `--workers 2 4`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        repeatable = {name for option in self.params if option.multiple for name in option.opts}
        repeated: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = word.partition("=")[0]
            elif option in repeatable and repeated[-1] != option:
                repeated.append(option)
            repeated.append(word)
        return super().parse_args(ctx, repeated)
