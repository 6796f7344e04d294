"""The errors and notes that listing produces, such as a missing shard or a skipped file.

Listing collects them instead of raising. A loader then raises the errors, and the `verify` and
`inspect` commands also show the notes.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from shardline_loader.errors import NoFiles, Refused, printable

PARTIAL_HINT = "take what is there with partial=True (--partial in a command)"
_MAX_LISTED = 8  # the most names or errors that one message lists


class Diagnostic(NamedTuple):
    """One finding about a path, with what to do about it.

    "ambiguous" is always an error, and "note" never is. A "missing" or "empty" shard is an error
    unless partial=True.
    """

    kind: Literal["missing", "empty", "ambiguous", "note"]
    path: str
    problem: str
    remedy: str = ""

    def is_error(self, partial: bool) -> bool:
        return self.kind == "ambiguous" or (self.kind != "note" and not partial)

    def __str__(self) -> str:
        return printable(f"{self.problem} {self.remedy}".rstrip())


def skipped_note(what: str, paths: list[str]) -> list[Diagnostic]:
    """A note that these paths were skipped, or no note if there are none. `what` describes them."""
    if not paths:
        return []
    return [Diagnostic("note", min(paths), f"Passed over {what}: {join_first(sorted(paths))}.")]


def raise_errors(diagnostics: Iterable[Diagnostic], partial: bool) -> None:
    """If any of the diagnostics are errors, raise one exception that lists them."""
    if errors := [diagnostic for diagnostic in diagnostics if diagnostic.is_error(partial)]:
        lines = list(map(str, errors[:_MAX_LISTED]))
        if (more := len(errors) - _MAX_LISTED) > 0:
            lines.append(f"`shardline verify` lists {more:,} more.")
        missing = all(diagnostic.kind == "missing" for diagnostic in errors)
        raise (NoFiles if missing else Refused)("\n".join(lines))


def join_first(names: list[str], most: int = _MAX_LISTED) -> str:
    """Join the first `most` names with commas, and add "..." if there are more."""
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
