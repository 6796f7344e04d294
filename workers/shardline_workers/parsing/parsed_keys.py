"""Tracks missing and unexpected keys in a chunk's Examples, so that the loader can warn."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from shardline_loader.data import Array, Ints, Spans
from shardline_loader.tasks import MAX_REPORTED_KEY

from .native_parser import OtherKeys


class ParsedKeys(NamedTuple):
    """The requested keys that no record has, and the keys that were found but not requested."""

    absent: list[str]  # requested, but in none of the records
    others: list[tuple[str, Ints]]  # not requested; each with the indices of its records

    @classmethod
    def of(
        cls, records: Spans, origins: Ints, absent: list[str], others: OtherKeys | None
    ) -> "ParsedKeys":
        """Decode the keys that the parser noted in `others`. `origins` has each record's index."""
        found = []
        if others is not None:
            count = int(others.rows.max(initial=0)).bit_length()
            for bit, (start, stop) in enumerate(others.spans[:count].tolist()):
                # A key may be any bytes, and as long as its record.
                stored = records.data[start:stop][: 4 * MAX_REPORTED_KEY].tobytes()
                key = stored.decode(errors="backslashreplace")[:MAX_REPORTED_KEY]
                found.append((key, origins[np.flatnonzero(others.rows & np.uint64(1 << bit))]))
        return cls(absent, found)

    def others_in(self, counted: Array) -> dict[str, int]:
        """Count the records with each unrequested key. `counted` masks the task's first records."""
        counts = Counter[str]()
        for key, origins in self.others:
            counts[key] += int(np.count_nonzero(counted[origins[origins < len(counted)]]))
        return dict(+counts)
