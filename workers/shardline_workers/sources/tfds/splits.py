"""Parses a `split=` in the notation of TensorFlow Datasets, such as "train[:95%]+validation"."""

import re
from typing import Any

from shardline_loader.errors import Refused, printable
from shardline_loader.shards import Term

_TERM = re.compile(r"([^\[\]+]+)(?:\[([^\[\]]*)\])?")
_BOUND = re.compile(r"(-?[0-9]+(?:_[0-9]+)*(?:\.[0-9]+)?)(%|shard|)")


def terms(split: str) -> list[tuple[str, Term]]:
    """Each term of the sum, with the name of its split."""
    try:
        return [_term(text.strip()) for text in split.split("+")]
    except ValueError as error:
        raise Refused(
            f"split={printable(split)!r} can't be read: {error}. Write it like 'train', "
            "'train[:95%]', 'train[100:200]', 'train[:2shard]' or 'train+validation'."
        ) from None


def _term(text: str) -> tuple[str, Term]:
    if not (found := _TERM.fullmatch(text)):
        raise ValueError("each term is a name, with one slice or none")
    name, inside = found.groups()
    if inside is None:
        return name, Term(name)
    written = inside.replace(" ", "").split(":")
    bounds = [_BOUND.fullmatch(each) for each in written]
    if len(written) > 2 or any(each and not b for each, b in zip(written, bounds, strict=True)):
        raise ValueError("a slice has two numbers, each of which may be left out")
    units = [bound[2] for bound in bounds if bound and bound[2]]
    unit: Any = units[0] if units else ""
    numbers = [float(bound[1]) if bound else None for bound in bounds]
    given = [number for number in numbers if number is not None]
    if len(set(units)) > 1:
        raise ValueError("both ends of a slice take the same unit")
    if any(abs(n) > 100 if unit == "%" else not n.is_integer() for n in given):
        raise ValueError("a percentage is at most 100, and any other bound is a whole number")
    if len(numbers) == 1:
        if unit != "shard":
            raise ValueError("only a shard can be chosen by one number")
        numbers.append(given[0] + 1 or None)
    return name, Term(text.replace(" ", ""), numbers[0], numbers[1], unit)
