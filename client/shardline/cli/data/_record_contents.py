"""What a single record holds, without any feature specs."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self, TypeAlias

from shardline_loader.errors import SchemaError
from shardline_workers.parsing import protos

List: TypeAlias = tuple[int, Sequence[Any]]  # its kind, which is 0 if unset, and its values


class Contents(NamedTuple):
    """An Example's features, or a SequenceExample's context and feature lists. Keys are sorted."""

    lists: dict[str, List]
    steps: dict[str, list[List]]

    def only(self, keys: Collection[str]) -> Self:
        return type(self)(
            {key: stored for key, stored in self.lists.items() if key in keys},
            {key: steps for key, steps in self.steps.items() if key in keys},
        )


def contents_of(payload: bytes) -> Contents | None:
    """None for a record without features, or with too many to look into.

    Other messages can parse as an Example by chance. They then leave fields over, which would
    not be shown, or have their whole contents in place of keys.
    """
    try:
        lists, steps = protos.lists_of(payload), protos.steps_of(payload)
    except SchemaError:
        return None
    if lists is None or not (lists or steps):
        return None
    valued = any(kind for kind, _ in chain(lists.values(), *steps.values()))
    if not valued and not "".join([*lists, *steps]).isprintable():
        return None
    if not protos.is_all_features(payload):
        return None
    return Contents(dict(sorted(lists.items())), dict(sorted(steps.items())))
