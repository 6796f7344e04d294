"""`sl.Mix`, which samples rows from several datasets by weight."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real

from .chunk import Op
from .dataset import Dataset
from .inference import check_mixed_rates
from .pipeline import Pipeline


class Mix:
    """Samples rows from several datasets with the same columns, as one endless stream.

    Give it to `sl.Loader` in place of a Dataset, with `repeat=True`. The added column "_source" has
    the index of each row's dataset.

    Args:
        datasets: Pairs of (dataset, weight). Each dataset supplies rows in proportion to its
            weight. Weights need not sum to 1. A dataset with a weight of 0 is not read. A saved
            state still loads after you change the weights, or add datasets at the end.

    Example:
        >>> web = sl.Dataset.from_arrays({"x": [1, 2, 3]})
        >>> books = sl.Dataset.from_arrays({"x": [10, 20]})
        >>> mix = sl.Mix([(web, 3), (books, 1)])
        >>> with sl.Loader(mix, batch_size=100, repeat=True, workers=0) as loader:
        ...     batch = next(iter(loader))
        >>> sorted(set(batch["_source"].tolist()))
        [0, 1]
    """

    def __init__(self, datasets: Iterable[tuple[Dataset, float]]) -> None:
        pairs = [datasets] if isinstance(datasets, Dataset) else list(datasets)
        if not pairs:
            raise ValueError("Mix needs at least one (dataset, weight)")
        for pair in pairs:
            match pair:
                case (Dataset(), weight):
                    if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                        raise ValueError(f"a weight must be a number, 0 or more, not {weight!r}")
                case _:
                    raise TypeError(f"Mix takes a list of (dataset, weight), and got {pair!r}")
        if not (total := sum(weight for _, weight in pairs)):
            raise ValueError("at least one weight of a Mix must be more than 0")
        given = [dataset._pipeline for dataset, _ in pairs]
        plain = [each for each in given if all(isinstance(op, Op) for op in each.transforms)]
        check_mixed_rates(each.features or {} for each in plain)
        self._parts = tuple((dataset, float(weight / total)) for dataset, weight in pairs)


def parts_of(dataset: Dataset | Mix) -> list[tuple[Pipeline, float]]:
    """The pipeline of a Dataset, or of each dataset in a Mix, with its fraction of the rows."""
    if isinstance(dataset, Dataset):
        return [(dataset._pipeline, 1.0)]
    return [
        (replace(part._pipeline, in_mix=number), share)
        for number, (part, share) in enumerate(dataset._parts)
    ]
