"""Finds misspelt keys in specs that would take a missing key for an empty or a default value."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from shardline_loader.data import Spans
from shardline_loader.errors import Error, SchemaError, printable
from shardline_loader.shards import Manifest
from shardline_loader.tasks import Settings

from ..features import FeatureSpec, Steps, VarLen
from ..parsing import KIND_DTYPES, native_parser
from .key_stats import Tally, census
from .sampling import sample_unless

_LEAST_LIKENESS = 0.75  # difflib's ratio
_MOST_NAMED = 8
_NUMBER, _WORD = re.compile(r"\d+"), re.compile(r"[^\W_]+")


def check_spelling(
    features: Mapping[str, FeatureSpec], manifest: Manifest, settings: Settings
) -> None:
    """Raise if the sample lacks an optional key, and has a nearly equal one that no spec reads."""
    unseen = {spec._key(name) for name, spec in features.items() if spec._optional}
    if not unseen:
        return

    def all_seen(records: Spans) -> bool:
        keys = list(unseen)
        seen = np.flatnonzero(native_parser.has_key(native_parser.count(records, keys)).any(axis=0))
        unseen.difference_update([keys[n] for n in seen.tolist()])
        return not unseen

    try:
        if (sample := sample_unless(manifest, settings, all_seen)) is None:
            return
        counted = census(sample)
    except Error:  # damage is the loader's to report, and only inference has limits on records
        return
    asked = {spec._key(name) for name, spec in features.items()}
    # No spec reads a key whose lists differ in kind.
    unasked = {t.key: t for t in counted.tallies if t.key not in asked and len(t.kinds) == 1}
    families = _families(unasked)
    for key in sorted(unseen):
        if alike := _alike(key, families)[:_MOST_NAMED]:
            specs = ", ".join(_entry(unasked[other], features) for other in alike)
            raise SchemaError(
                f"{printable(manifest.shards[0].path)}: feature {key!r} is in none of "
                f"{'the' if counted.whole else 'a sample of'} {counted.records:,} records, but "
                f"{alike[0]!r} is. If it is misspelt, use key={alike[0]!r}. If it is right and "
                f"only rare, ask for both by adding this to features=: {specs}"
            )


def _families(keys: Iterable[str]) -> dict[str, list[str]]:
    """The keys, by what is left of them without their numbers."""
    families = defaultdict(list)
    for key in keys:
        families[_NUMBER.sub("", key)].append(key)
    return families


def _alike(key: str, families: Mapping[str, list[str]]) -> list[str]:
    """The keys that are nearly equal to this one and differ in more than a number, best first."""
    matcher, own, found = difflib.SequenceMatcher(b=key.casefold()), _NUMBER.sub("", key), []
    swapped = _swapped(key.casefold())
    for other in (other for stem, family in families.items() if stem != own for other in family):
        matcher.set_seq1(other.casefold())
        ratios = matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio  # cheapest first
        near = all(ratio() >= _LEAST_LIKENESS for ratio in ratios) and _same_words(key, other)
        if near or other.casefold() in swapped:
            found.append((-matcher.ratio(), other))
    return [other for _, other in sorted(found)]


def _swapped(key: str) -> set[str]:
    """The key with any two neighbouring letters swapped. In a short key that gives a low ratio."""
    places = (n for n in range(len(key) - 1) if key[n : n + 2].isalpha())
    return {key[:n] + key[n + 1] + key[n] + key[n + 2 :] for n in places}


def _same_words(one: str, other: str) -> bool:
    """Whether the words in which two keys differ are shortened or mistyped, and not other words.

    Without this, the shared start would make "image/object/mask" nearly "image/object/area".
    """
    a, b = (Counter(_WORD.findall(key.casefold())) for key in (one, other))
    short, long = sorted(
        (Counter("".join(rest.elements())) for rest in (a - b, b - a)), key=Counter.total
    )
    return short <= long or (long - short).total() <= max(1, long.total() // 3)


def _entry(tally: Tally, features: Mapping[str, FeatureSpec]) -> str:
    """The code of an entry in `features` that reads this key, under a name that is free."""
    name = tally.key
    while name in features:
        name += "_"
    key, dtype = None if name == tally.key else tally.key, KIND_DTYPES[tally.kinds[0]]
    spec = Steps(VarLen(dtype), key=key) if tally.stepwise else VarLen(dtype, key=key)
    return f"{name!r}: sl.{spec!r}"
