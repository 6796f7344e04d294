"""What listing finds wrong or leaves out. Loading raises on it, and verify and inspect show it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from shardline_loader.errors import NoFiles, Refused, printable

PARTIAL = "take what is there with partial=True (--partial in a command)"
_LISTED = 8  # names in a message


class Notice(NamedTuple):
    """A "missing" or "empty" shard is an error unless partial=True, and "ambiguous" always is."""

    kind: Literal["missing", "empty", "ambiguous", "note"]
    path: str
    problem: str
    remedy: str = ""

    def is_error(self, partial: bool) -> bool:
        return self.kind == "ambiguous" or (self.kind != "note" and not partial)

    def __str__(self) -> str:
        return printable(f"{self.problem} {self.remedy}".rstrip())


def passed_over(what: str, paths: list[str]) -> list[Notice]:
    if not paths:
        return []
    return [Notice("note", min(paths), f"Passed over {what}: {some(sorted(paths))}.")]


def raise_errors(notices: Iterable[Notice], partial: bool) -> None:
    if errors := [notice for notice in notices if notice.is_error(partial)]:
        lines = list(map(str, errors[:_LISTED]))
        if (more := len(errors) - _LISTED) > 0:
            lines.append(f"`shardline verify` lists {more:,} more.")
        missing = all(notice.kind == "missing" for notice in errors)
        raise (NoFiles if missing else Refused)("\n".join(lines))


def some(names: list[str], most: int = _LISTED) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
