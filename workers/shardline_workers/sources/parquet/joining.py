"""Joins the columns of a dataset's files into one schema, and finds where the files disagree."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardline_loader.errors import printable
from shardline_loader.shards import Shard

from .columns import Leaf, chosen, leaves_of


class Joined(NamedTuple):
    """By key: the leaves of all the files, and a sentence for each disagreement."""

    leaves: dict[str, Leaf]
    other_types: dict[str, str]  # a spec from the user may still read these
    other_meanings: dict[str, str]  # no spec reads these rightly


def join_files(files: Iterable[Shard], keys: tuple[str, ...] | None) -> Joined:
    """Join the leaves that these keys name, or else all."""
    found = Joined({}, {}, {})
    for own, file in {leaves_of(file): file for file in files}.items():
        for leaf in (own[number] for number in chosen(own, keys)):
            key, known, path = leaf.key, found.leaves.get(leaf.key, leaf), printable(file.path)
            if (joined := _joined(known, leaf)) is None:
                found.other_types[key] = (
                    f"column {key!r} is {known.spec()!r} in some files, and {leaf.spec()!r} in "
                    f"{path}. A spec of your own can read both, if they differ only in number type."
                )
            elif difference := _other_meaning(known, leaf):
                found.other_meanings[key] = f"column {key!r} {difference} in {path}."
            found.leaves[key] = joined or known
    return found


def _joined(known: Leaf, new: Leaf) -> Leaf | None:
    """The leaf that describes both without changing a value, if there is one."""
    if known.dtype is None or new.dtype is None:
        return max(known, new, key=lambda leaf: (leaf.dtype is not None, len(leaf.axes)))
    dtypes = {known.dtype, new.dtype}
    text = dtypes & {"str", "bytes"}
    if len(known.axes) != len(new.axes) or text not in (set(), dtypes):
        return None
    dtype = min(text) if text else np.result_type(*dtypes).name
    if dtype == "float64" and dtypes & {"int64", "uint64"}:  # it would round large ids
        return None
    return replace(
        known,
        axes=tuple(a if a == b else None for a, b in zip(known.axes, new.axes, strict=True)),
        dtype=dtype,
        label_names=max(known.label_names, new.label_names, key=len),
        unit=known.unit or new.unit,
    )


def _other_meaning(known: Leaf, new: Leaf) -> str:
    """How the same integer means different things in the two, if it does."""
    if known.unit and new.unit and known.unit != new.unit:
        return f"counts {known.unit} in some files, and {new.unit}"
    for label, (name, other) in enumerate(zip(known.label_names, new.label_names, strict=False)):
        if name != other:
            return f"has the label {label} for {name!r} in some files, and for {other!r}"
    return ""
