"""Splits the names of keys and columns into words, for the guesses that are made from them."""

import re

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def words_of(name: str) -> set[str]:
    """The runs of letters in lower case, split at capitals too: "gt/labelIds" has three."""
    return {word.lower() for word in _WORD.findall(name)}
