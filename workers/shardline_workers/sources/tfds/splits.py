"""Parses a `split=` in the notation of TensorFlow Datasets, such as "train[:95%]+validation"."""

import re
from typing import Any

from shardline_loader.errors import NoFiles, Refused, printable
from shardline_loader.shards import Term

from .folder import Folder

_TERM = re.compile(r"([^\[\]+]+)(?:\[([^\[\]]*)\])?")
_BOUND = re.compile(r"(-?[\d_.]+)(%|shard|)")
_LARGEST = 2**53  # a float holds it exactly, and no split has as many records


def terms(split: str) -> list[tuple[str, Term]]:
    """Each term of the sum, with the name of its split."""
    try:
        return [_term(text) for text in re.split(r"\s*\+\s*", split)]
    except ValueError as error:
        raise Refused(
            f"split={printable(split)!r} can't be read: {error}. Write it like 'train', "
            "'train[:95%]', 'train[100:200]', 'train[:2shard]' or 'train+validation'."
        ) from None


def in_folder(parsed: list[tuple[str, Term]], folder: Folder) -> list[tuple[str, Term]]:
    """The terms in a TFDS folder, where "all" is every split, and an empty split adds nothing."""
    found: list[tuple[str, Term]] = []
    for name, term in parsed:
        if name != "all":
            found.append((name, term))
        elif term.text == name:
            found += [(each, Term(each)) for each in folder.splits]
        else:
            raise Refused(
                f"split={printable(term.text)!r}: 'all' takes no slice. Slice each split, as in "
                "'train[:10%]+test[:10%]', or slice the Dataset."
            )
    if not (found := [(name, term) for name, term in found if folder.splits.get(name) != 0]):
        raise NoFiles(printable(f"the split of {folder.path} is empty. Choose another."))
    return found


def _term(text: str) -> tuple[str, Term]:
    if not (found := _TERM.fullmatch(text)):
        raise ValueError("each term is a name, with one slice or none")
    name, inside = found.groups()
    if inside is None:
        return name, Term(name)
    written = inside.split(":")
    bounds = [_BOUND.fullmatch(each) for each in written]
    given = list(filter(None, bounds))
    if len(written) > 2 or not given or len(given) < len(list(filter(None, written))):
        raise ValueError("a slice has two numbers, of which one may be left out, and no spaces")
    unit: Any = next((bound[2] for bound in given if bound[2]), "")  # it holds for both ends
    numbers = [_number(bound[1], unit) if bound else None for bound in bounds]
    if len(numbers) == 1:
        if unit != "shard":
            raise ValueError("only a shard can be chosen by one number")
        numbers.append(_number(given[0][1], unit) + 1)
    return name, Term(text, numbers[0], numbers[1], unit)


def _number(text: str, unit: str) -> float:
    try:
        number = float(text) if unit == "%" else int(text)
    except ValueError:
        raise ValueError(f"{text} is no {'' if unit == '%' else 'whole '}number") from None
    if unit == "%" and abs(number) > 100:
        raise ValueError("a percentage is at most 100")
    return float(max(-_LARGEST, min(number, _LARGEST)))
