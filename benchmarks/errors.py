"""The error that the benchmark commands report."""

import click


class BenchmarkError(click.ClickException):
    """Says what went wrong and what to do. The command prints it without a traceback."""
