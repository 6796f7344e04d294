"""What a single record holds, without any feature specs."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from shardline_loader.errors import SchemaError
from shardline_workers import protos

List: TypeAlias = tuple[int, Sequence[Any]]  # its kind, which is 0 if unset, and its values


class Contents(NamedTuple):
    """An Example's features, or a SequenceExample's context and feature lists. Keys are sorted."""

    lists: dict[str, List]
    steps: dict[str, list[List]]

    def only(self, keys: Collection[str]) -> Self:
        return type(self)(*({k: v for k, v in part.items() if k in keys} for part in self))


def contents_of(payload: bytes) -> Contents | None:
    """None for a record without features, or with too many to look into.

    Other messages can parse as an Example by chance. They then leave fields over, which would
    not be shown.
    """
    try:
        lists, steps = protos.lists_of(payload), protos.steps_of(payload)
    except SchemaError:
        return None
    if not (lists or steps) or (message := protos.parsed("SequenceExample", payload)) is None:
        return None
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        return None
    return Contents(dict(sorted((lists or {}).items())), dict(sorted(steps.items())))
