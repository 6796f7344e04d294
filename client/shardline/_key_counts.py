"""Warns once about feature keys that look wrong, and counts them for `stats()`.

An *absent* key was requested, but is in none of the records read so far. An *uninferred* key is in
some records, but not among the inferred features. Workers report both with each task's result.
"""

import logging
from collections import Counter
from collections.abc import Iterable

from shardline_loader.errors import printable
from shardline_loader.tasks import MAX_REPORTED_KEY, KeyReport

_MOST_KEYS = 64  # absent keys, and uninferred keys, that are tracked for each dataset
_LONG_RUN = 100_000  # records, after which the warning does not wait for the epoch's end

_log = logging.getLogger("shardline")


class DatasetKeys:
    """One dataset's counts. Another thread may read them, so they are replaced, never mutated."""

    def __init__(self, first: KeyReport) -> None:
        self._owner = "" if first.in_mix is None else f"dataset {first.in_mix} of the Mix: "
        self._records, self._absent = 0, first.absent
        self._warned = False
        self.uninferred = Counter[str]()
        for warning in first.warnings:
            self._warn(warning)

    @property
    def absent(self) -> Counter[str]:
        keys = (key[:MAX_REPORTED_KEY] for key in self._absent[:_MOST_KEYS])
        return Counter(dict.fromkeys(keys, self._records))

    @property
    def unwarned(self) -> bool:
        """Whether there are absent keys that have not been logged."""
        return bool(self._absent and self._records) and not self._warned

    def observe(self, report: KeyReport) -> None:
        self._records += report.records
        if self._absent:
            still = set(report.absent)
            self._absent = [key for key in self._absent if key in still]
        if self._records >= _LONG_RUN:
            self.warn_of_absent()
        if report.uninferred:
            self._count_uninferred(report.uninferred)

    def warn_of_absent(self) -> None:
        if self.unwarned:
            self._warned = True
            self._warn(
                f"none of the {self._records:,} records read so far has {_listed(self.absent)}, "
                "so those columns are empty or hold their defaults. Check the keys against "
                "sl.inspect(files)."
            )

    def _count_uninferred(self, counts: dict[str, int]) -> None:
        known = self.uninferred
        new = [key for key in counts if key not in known][: _MOST_KEYS - len(known)]
        self.uninferred = Counter({key: known[key] + counts.get(key, 0) for key in (*known, *new)})
        if new:
            self._warn(
                f"some records have {_listed(new)}, which the inferred features leave out. To read "
                "more keys, print dataset.features, add to that, and pass it as features=."
            )

    def _warn(self, message: str) -> None:
        _log.warning("%s%s", self._owner, printable(message))


class KeyCounts:
    """A loader's counts. Each dataset of a Mix is tracked separately, and the counts are summed."""

    def __init__(self) -> None:
        self._datasets: dict[int | None, DatasetKeys] = {}

    def observe(self, report: KeyReport) -> DatasetKeys:
        """Add a worker's report, and return the counts of its dataset."""
        if report.in_mix not in self._datasets:
            self._datasets = self._datasets | {report.in_mix: DatasetKeys(report)}
        (dataset := self._datasets[report.in_mix]).observe(report)
        return dataset

    def warn_of_absent(self) -> None:
        for dataset in self._datasets.values():
            dataset.warn_of_absent()

    def absent(self) -> dict[str, int]:
        return dict(sum((dataset.absent for dataset in self._datasets.values()), Counter[str]()))

    def uninferred(self) -> dict[str, int]:
        return dict(sum((each.uninferred for each in self._datasets.values()), Counter[str]()))


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(map(repr, keys))
