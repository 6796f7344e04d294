"""What the commands print: progress on standard error, so that standard output is only Markdown."""

from collections.abc import Sequence

import click


def progress(message: str) -> None:
    # Plain lines: an animated display would take CPU from the run that is being timed.
    click.secho(message, err=True, dim=True)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, labels: int) -> str:
    """A table whose first `labels` columns are aligned left, and whose figures right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = [
        "-" * width if index < labels else "-" * (width - 1) + ":"
        for index, width in enumerate(widths)
    ]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.ljust(width) if index < labels else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, (header, rule, *rows)))


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}"
