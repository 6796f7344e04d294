"""Makes the labels for `from_images`, from `labels=` or from the names of class folders.

Also has the heuristics that tell class folders from split folders such as `train/` and `val/`, so
that splits are not silently used as classes.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shardline_loader.data import Array
from shardline_workers.listing import name_pattern

_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*")
_NUMBER = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*")
_MISSING = re.compile(r"\s*(nan|n/?a|none|null|\?)?\s*", re.IGNORECASE)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT = re.compile(
    r"(train(?:ing|val)?|test(?:ing)?|val(?:id|idation|idate)?|eval(?:uation)?|dev|holdout|extra"
    r"|pred(?:ict|iction)?s?|unlabell?ed|query|gallery|inference|trn|tst|fold)"
    r"((?:data)?(?:set|dir)?|images|imgs)"
)
_FOLDERS_PER_SPLIT = 3  # among more folders, names like "train" and "test" are classes
_FILLERS = {"data", "dataset", "dir", "images", "img", "imgs", "set"}  # ignored in a split's name
# Beyond this, folders with the same few subfolders are classes, such as with two camera views each.
_MOST_SPLITS = 10


def given_labels(given: Any) -> tuple[Array, list[str]]:
    """Convert `labels=` to an array. Also returns the class names, if the labels are names."""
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
    """Convert text labels. Numbers keep their values, and any other text is a class name."""
    names = sorted(map(str, set(items)))
    numbers = class_numbers(items, names)
    others = [name for name in names if not _NUMBER.fullmatch(name)]
    if others and len(others) < len(names) and all(map(_MISSING.fullmatch, others)):
        raise ValueError(
            f"labels= has {others[0]!r} among numbers. Give that image a label, or leave it out."
        )
    if others or list(map(float, names)) == list(range(len(names))):
        return numbers, names
    values: Array
    if all(map(_INTEGER.fullmatch, names)):
        _require_int64(max(map(int, names), key=abs))
        values = np.array(list(map(int, names)), np.int64)
    else:
        values = _as_float32(np.array(list(map(float, names))))
    first: dict[float, str] = {}
    for name, value in zip(names, values.tolist(), strict=True):
        if (other := first.setdefault(value, name)) != name:
            raise ValueError(
                f"labels= has {other!r} and {name!r}, which are the same number in {values.dtype}. "
                "If they are classes, number them or start each with a letter. If they are "
                "numbers, give them as numbers."
            )
    return values[numbers], []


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
    """The index in `names` of each of the `classes`."""
    numbers = {name: number for number, name in enumerate(names)}
    return np.fromiter(map(numbers.__getitem__, classes), np.int64)


def in_class_order(folders: Iterable[str]) -> list[str]:
    """Sort class folders by value if all their names are numbers, and otherwise as text."""
    names = sorted(folders)
    return sorted(names, key=float) if all(map(_NUMBER.fullmatch, names)) else names


def splits_among(folders: Sequence[str], with_images: Sequence[str]) -> list[str]:
    """The folder names that look like splits. A single word such as "train" may well be a class.

    They are splits if every folder with images has such a word and the words differ, or if enough
    of the names differ only in that word and in digits, like `seg_train` and `seg_test`.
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


def splits_by_structure(subfolders: Mapping[str, set[str]]) -> list[str]:
    """The folders that look like splits because their own subfolders look like classes.

    `subfolders` maps each folder to its subfolders of images. Splits have the same several
    subfolders, or are few and named like `train`. Numbered subfolders are weaker evidence, since
    they may be a class's clips or sessions.
    """
    nested = {name: inner for name, inner in subfolders.items() if len(inner) > 1}
    named = {name: inner for name, inner in nested.items() if not _are_numbered(inner)}
    fullest = max(named.values(), key=len, default=set())
    alike = sorted(name for name, inner in named.items() if inner <= fullest)
    if len(alike) > 1 and len(subfolders) <= min(2 * len(alike), max(_MOST_SPLITS, len(fullest))):
        return alike
    clips = {name for name in nested.keys() - named if not "".join(nested[name]).isdigit()}
    splits = sorted(
        name for name in subfolders if nested and subfolders[name] and _is_split_alone(name)
    )
    few = 1 < len(subfolders) <= len(splits) * (1 + _FOLDERS_PER_SPLIT)
    return splits if few and clips != subfolders.keys() else []


def wrappers_among(subfolders: Mapping[str, set[str]]) -> list[str]:
    """The folders whose subfolders repeat the names of the classes beside them."""
    return sorted(
        name
        for name, inner in subfolders.items()
        if len(repeated := (inner & subfolders.keys()) - {name}) > 1
        and not _are_numbered({name, *repeated})
    )


def _are_numbered(names: Iterable[str]) -> bool:
    return len(set(map(name_pattern, names))) == 1


def _is_split_alone(name: str) -> bool:
    """Whether the name only names a split: `train` or `images_evaluation`, not `freight_train`."""
    words = {word.lower() for word in _WORD.findall(name)} - _FILLERS
    return bool(words) and all(map(_SPLIT.fullmatch, words))
