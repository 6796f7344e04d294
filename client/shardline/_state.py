"""The saved state: its format, and the check that it is this loader's."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from shardline_loader.errors import Refused, printable
from shardline_loader.manifest import Access
from shardline_loader.position import Count, Position

VERSION = 1


class Files(Struct, frozen=True, forbid_unknown_fields=True):
    count: Count
    bytes: Count
    fingerprint: str

    def __str__(self) -> str:
        files = "file" if self.count == 1 else "files"
        return f"{self.count:,} {files} of {self.bytes:,} bytes with fingerprint {self.fingerprint}"


class Part(Struct, frozen=True, forbid_unknown_fields=True):
    """One dataset. `window` is its buffer's size, which shuffle=True leaves to the loader.

    The position is one in the order that `access` gives, so whoever restores it reads that way.
    """

    files: Files
    share: float
    window: Count
    position: Position
    access: Access = "ranges"


class State(Struct, frozen=True, forbid_unknown_fields=True):
    """`owner` is a rank and world size, if no other may use it. `mixed` counts a Mix's rows."""

    version: Annotated[int, Meta(ge=1)]
    seed: int
    shuffle: bool | Count
    repeat: bool
    owner: tuple[Count, Count] | None
    mixed: Count
    parts: list[Part]


def to_dict(state: State) -> dict[str, Any]:
    """Exactly what a trip through JSON gives back."""
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(state))
    return plain


def from_dict(plain: Any) -> State:
    version = plain.get("version") if isinstance(plain, Mapping) else None
    if isinstance(version, int) and version > VERSION:
        raise Refused(
            f"the state has format version {version}, and this Shardline reads up to {VERSION}. "
            "Upgrade it."
        )
    try:
        state = msgspec.convert(plain, State)
    except msgspec.ValidationError as error:
        raise _no_state(str(error)) from None
    for part in state.parts:
        if not _is_consistent(part.position, state.owner):
            raise _no_state(f"its position contradicts itself: {part.position}")
    return state


def _is_consistent(position: Position, owner: tuple[int, int] | None) -> bool:
    history, bookmark = position.history, position.bookmark
    if any(leg.first_rank >= leg.world_size for leg in history):
        return False
    # A position that has an owner never passes to another world size.
    if owner and [leg.world_size for leg in history] not in ([], [owner[1]]):
        return False
    # A bookmark is a second account of the rows handed over, and a change of world size drops it.
    return not bookmark or (
        len(history) == 1 and history[0].rows == bookmark.rows_before + bookmark.emitted
    )


def _no_state(reason: str) -> Refused:
    return Refused(
        f"this is no state from Loader.state_dict(): {printable(reason)}. "
        "Pass what that returned, unchanged."
    )


def require_match(saved: State, own: State) -> None:
    """Batch size, `last` and world size may differ: no row is lost or repeated by that."""
    _same("seed", saved.seed, own.seed)
    _same("shuffle", repr(saved.shuffle), repr(own.shuffle))
    _same("repeat", saved.repeat, own.repeat)
    _same("the number of datasets", len(saved.parts), len(own.parts))
    for theirs, ours in zip(saved.parts, own.parts, strict=True):
        _same("the data", theirs.files, ours.files)
        _same("a dataset's share of the Mix", round(theirs.share, 12), round(ours.share, 12))
    _same("the use of Filter or FlatMap", saved.owner is not None, own.owner is not None)
    if saved.owner and own.owner and saved.owner != own.owner:
        raise Refused(
            "the state is that of rank {} of {}, and this is rank {} of {}. With Filter or FlatMap "
            "each rank saves and restores its own.".format(*saved.owner, *own.owner)
        )


def _same(what: str, saved: object, own: object) -> None:
    if saved != own:
        raise Refused(
            f"the state is for another loader: {what} is {printable(str(saved))} there, "
            f"and {own} here. Make them the same, or start afresh with set_epoch()."
        )
