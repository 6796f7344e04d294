"""The Shardline installations that a command compares: this one, and the one of `--against`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from benchmarks.errors import BenchmarkError
from benchmarks.launch import run_program
from benchmarks.output import progress

THIS, OTHER = "this", "other"
_IMPORT_DEADLINE_S = 120

against_option = click.option(
    "--against",
    # Not resolved: an environment's `python` is a link to an interpreter outside it.
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    metavar="PYTHON",
    help="The Python of an environment with another release of shardline[image], to time in turns.",
)


@dataclass(frozen=True)
class Release:
    """An installation of Shardline. With no `python`, the one in this environment."""

    name: str
    python: Path | None = None

    def run(
        self, program: str, keywords: Mapping[str, object], deadline_s: float
    ) -> dict[str, Any]:
        return run_program(program, keywords, release_python=self.python, deadline_s=deadline_s)


def find_releases(against: Path | None) -> list[Release]:
    """This release and, if given, the other. Says where each one is imported from."""
    if against is None:
        return [Release(THIS)]
    releases = [Release(THIS), Release(OTHER, against.absolute())]
    found = [release.run("locate_shardline", {}, _IMPORT_DEADLINE_S) for release in releases]
    if found[0]["folder"] == found[1]["folder"]:
        raise BenchmarkError(
            f"{against} imports the same Shardline as this environment, from {found[0]['folder']}. "
            "Give --against the Python of an environment with another release."
        )
    for release, place in zip(releases, found, strict=True):
        progress(f"{release.name}: Shardline {place['version']} in {place['folder']}")
    return releases


def in_turn(releases: Sequence[Release], round_number: int) -> Iterator[Release]:
    """Reverses the order in every second round, so that neither release always runs first."""
    return iter(releases) if round_number % 2 else reversed(releases)
