"""Images' labels, from a list or from the names of class folders."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shardline_loader.columns import Array

_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*")
_NUMBER = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*")
_MISSING = re.compile(r"\s*(nan|n/?a|none|null)?\s*", re.IGNORECASE)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT = re.compile(
    r"(train(?:ing|val)?|test(?:ing)?|val(?:id|idation|idate)?|eval(?:uation)?|dev|holdout|extra"
    r"|pred(?:ict|iction)?s?|unlabell?ed|query|gallery)((?:data)?(?:set)?|images|imgs)"
)
_FOLDERS_PER_SPLIT = 3  # among more folders, names like "train" and "test" are classes


def given_labels(given: Any) -> tuple[Array, list[str]]:
    """The labels of `labels=`, and the names of their classes if they have any."""
    wanted = "labels= takes a list with a number, or else a name, for each path"
    if isinstance(given, str | bytes | dict | set) or not isinstance(given, Iterable):
        raise TypeError(f"{wanted}, not a {type(given).__name__}")
    items: Any = given if isinstance(given, np.ndarray) else list(given)
    if len(items) and all(isinstance(item, str) for item in items):
        return _from_text(items)
    try:
        labels = np.array(items)
        labels = np.array(labels.tolist()) if labels.dtype == object else labels
    except ValueError:
        raise ValueError(f"{wanted}, but these differ in shape") from None
    if labels.dtype.kind not in "biuf":
        odd = (item for item in items if np.asarray(item).dtype.kind not in "biuf")
        raise TypeError(f"{wanted}, but these are neither all one nor the other: {next(odd)!r}")
    if labels.dtype.kind == "u" or all(isinstance(item, int) for item in items):
        _require_int64(labels.max(initial=0))  # NumPy makes larger ones unsigned, or floats
    return (_as_float32(labels) if labels.dtype.kind == "f" else labels.astype(np.int64)), []


def _from_text(items: Sequence[str]) -> tuple[Array, list[str]]:
    """Numbers keep their values. Any other text names classes."""
    names = sorted(map(str, set(items)))
    numbers = class_numbers(items, names)
    others = [name for name in names if not _NUMBER.fullmatch(name)]
    if others and len(others) < len(names) and all(map(_MISSING.fullmatch, others)):
        raise ValueError(
            f"labels= has {others[0]!r} among numbers. Give that image a label, or leave it out."
        )
    if others or list(map(float, names)) == list(range(len(names))):
        return numbers, names
    if not all(map(_INTEGER.fullmatch, names)):
        return _as_float32(np.array(list(map(float, names))))[numbers], []
    values = list(map(int, names))
    _require_int64(max(values, key=abs))
    return np.array(values, np.int64)[numbers], []


def _require_int64(label: Any) -> None:
    if not -(2**63) <= int(label) < 2**63:
        raise ValueError(f"labels= has {label}, which int64 can't hold. Use smaller numbers.")


def _as_float32(labels: Array) -> Array:
    with np.errstate(over="ignore"):
        narrow = labels.astype(np.float32)
    if len(lost := labels[np.isinf(narrow) & np.isfinite(labels)]):
        raise ValueError(f"labels= has {lost[0]}, which float32 can't hold. Scale the labels down.")
    return narrow


def class_numbers(classes: Iterable[str], names: Sequence[str]) -> Array:
    numbers = {name: number for number, name in enumerate(names)}
    return np.fromiter(map(numbers.__getitem__, classes), np.int64)


def in_class_order(folders: Iterable[str]) -> list[str]:
    """Sorted by value if all are numbers, and else as text."""
    names = sorted(folders)
    return sorted(names, key=float) if all(map(_NUMBER.fullmatch, names)) else names


def splits_among(folders: Sequence[str], with_images: Sequence[str]) -> list[str]:
    """The folder names that stand for splits. One word such as "train" may well be a class.

    They are splits if every folder with images has such a word and the words differ, or if a good
    part of the names differ only in that word and in digits, like `seg_train` and `seg_test`.
    """
    words, rests = {}, {}
    for name in folders:
        parts = [part.lower() for part in _WORD.findall(name)]
        if split := next(filter(None, map(_SPLIT.fullmatch, parts)), None):
            words[name], rests[name] = split[1], tuple(part for part in parts if part != split[0])
    if len(set(words.values())) > 1 and words.keys() >= set(with_images):
        return sorted(words)
    counts = Counter(rests.values())
    alike = sorted(name for name, rest in rests.items() if counts[rest] > 1)
    return alike if len(alike) * _FOLDERS_PER_SPLIT >= len(with_images) else []
