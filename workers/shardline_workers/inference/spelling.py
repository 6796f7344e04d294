"""Catches misspelt keys in the user's feature specs, by comparing them with a sample's keys.

Only optional specs need this. They read a missing key as an empty or default value, so a typo would
otherwise raise no error.
"""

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
from .key_stats import KeyStats, collect_stats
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
        sampled = collect_stats(sample)
    except Error:  # damage is the loader's to report, and only inference has limits on records
        return
    asked = {spec._key(name) for name, spec in features.items()}
    # No spec reads a key whose lists differ in kind.
    unasked = {t.key: t for t in sampled.per_key if t.key not in asked and len(t.kinds) == 1}
    groups = _group_by_stem(unasked)
    for key in sorted(unseen):
        if alike := _alike(key, groups)[:_MOST_NAMED]:
            specs = ", ".join(_entry(unasked[other], features) for other in alike)
            raise SchemaError(
                f"{printable(manifest.shards[0].path)}: feature {key!r} is in none of "
                f"{'the' if sampled.whole else 'a sample of'} {sampled.records:,} records, but "
                f"{alike[0]!r} is. If it is misspelt, use key={alike[0]!r}. If it is right and "
                f"only rare, ask for both by adding this to features=: {specs}"
            )


def _group_by_stem(keys: Iterable[str]) -> dict[str, list[str]]:
    """Group the keys that differ only in their numbers, by the key without its numbers."""
    groups = defaultdict(list)
    for key in keys:
        groups[_NUMBER.sub("", key)].append(key)
    return groups


def _alike(key: str, groups: Mapping[str, list[str]]) -> list[str]:
    """The keys that are nearly equal to this one and differ in more than a number, best first."""
    matcher, own, found = difflib.SequenceMatcher(b=key.casefold()), _NUMBER.sub("", key), []
    swapped = _swapped(key.casefold())
    for other in (other for stem, group in groups.items() if stem != own for other in group):
        matcher.set_seq1(other.casefold())
        ratios = matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio  # cheapest first
        near = all(ratio() >= _LEAST_LIKENESS for ratio in ratios) and _same_words(key, other)
        if near or other.casefold() in swapped:
            found.append((-matcher.ratio(), other))
    return [other for _, other in sorted(found)]


def _swapped(key: str) -> set[str]:
    """All variants of the key with two adjacent letters swapped, which difflib rates too low."""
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


def _entry(stats: KeyStats, features: Mapping[str, FeatureSpec]) -> str:
    """The code of an entry in `features` that reads this key, under a name that is free."""
    name = stats.key
    while name in features:
        name += "_"
    key, dtype = None if name == stats.key else stats.key, KIND_DTYPES[stats.kinds[0]]
    spec = Steps(VarLen(dtype), key=key) if stats.is_feature_list else VarLen(dtype, key=key)
    return f"{name!r}: sl.{spec!r}"
