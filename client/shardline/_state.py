"""Encodes and decodes a loader's saved state, and checks that a state fits the loader.

Checkpoint libraries such as torch.distributed.checkpoint and Orbax restore only the keys that a
fresh loader's state has, and store each key once for all ranks. So the state is JSON text under one
fixed key. Where each rank has a state of its own, the key names the rank:

    {"version": 3, "state": TEXT}
    {"version": 3, "state": "per rank", "rank_3_of_8": TEXT}

Version 1 was the `State` itself, as nested dicts and lists. Version 2 had today's keys. In both,
`access` and `files` had other meanings, which `Catalog.upgraded` translates.
"""

from collections.abc import Mapping
from numbers import Integral
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from shardline_loader.errors import Refused, printable
from shardline_loader.plan import Count, Grouping, Position
from shardline_loader.shards import Access

VERSION = 3

_SHARED = "state"
# The shared key's value when states are per rank. It reveals a restore that left out this rank's
# key, which would otherwise pass for a valid state at the start.
_PER_RANK, _PER_RANK_AT_START = "per rank", "per rank, at the start"

_Fraction = Annotated[float, Meta(ge=0, le=1)]


class Files(Struct, frozen=True, forbid_unknown_fields=True):
    """Identifies a dataset's files, so that a state is not restored onto other data."""

    count: Count
    bytes: Count
    fingerprint: str

    def __str__(self) -> str:
        files = "file" if self.count == 1 else "files"
        return f"{self.count:,} {files} of {self.bytes:,} bytes with fingerprint {self.fingerprint}"


class Part(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The saved state of one dataset.

    `window` is its shuffle buffer's size in rows, saved because shuffle=True picks it. `access` is
    how its shards were read. That affects the order, so a loader that restores the state reads them
    the same way.
    """

    files: Files
    weight: _Fraction = msgspec.field(name="share")  # its fraction of a Mix's rows
    window: Count
    position: Position
    access: Access = msgspec.field(default_factory=lambda: "ranges")  # so it is never omitted
    rows: str = ""  # the subsets, Pack and Windows that decide its rows
    grouping: Grouping | None = None  # that of the position's current segment
    # After a Mix's weights have changed: the weight that `window` was chosen for, if another,
    # and the window size that the ranges were cut for.
    window_weight: _Fraction | None = None
    range_window: Count | None = None


class State(Struct, frozen=True, forbid_unknown_fields=True):
    """Everything that is saved: the settings that decide the order, and each dataset's Part."""

    version: Annotated[int, Meta(ge=1)]
    seed: int
    shuffle: bool | Count
    repeat: bool
    owner: tuple[Count, Count] | None  # a rank and world size, if no other may use this state
    mixed: Count  # the rows that each rank has taken from a Mix, or from endless buckets
    parts: list[Part]
    sorted_files: bool = True  # or else a list of files is read in the order given

    @property
    def at_start(self) -> bool:
        return all(part.position == Position(0) for part in self.parts)


def _key_of(owner: tuple[int, int]) -> str:
    return "rank_{}_of_{}".format(*owner)


def to_dict(state: State) -> dict[str, Any]:
    """Encode a state as `Loader.state_dict()` returns it."""
    text = msgspec.json.encode(state).decode()
    if state.owner is None:
        return {"version": VERSION, _SHARED: text}
    shared = _PER_RANK_AT_START if state.at_start else _PER_RANK
    return {"version": VERSION, _SHARED: shared, _key_of(state.owner): text}


def from_dict(plain: Any, owner: tuple[int, int] | None) -> State:
    """Decode and validate a saved state of any supported version.

    `owner` is this process's rank and world size, if the loader has a Filter or FlatMap.
    """
    version = plain.get("version") if isinstance(plain, Mapping) else None
    if isinstance(version, Integral) and int(version) > VERSION:
        raise Refused(
            f"the state has format version {version}, and this Shardline reads up to {VERSION}. "
            "Upgrade it."
        )
    try:
        is_text = isinstance(version, Integral) and int(version) >= 2
        state = _from_text(plain, owner) if is_text else _from_version_1(plain)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _no_state(str(error)) from None
    for part in state.parts:
        if not _is_consistent(part.position, state) or _has_impossible_arc(part):
            raise _no_state(f"its position contradicts itself: {part.position}")
    return state


def _from_version_1(plain: Any) -> State:
    if isinstance(plain, Mapping) and plain.get("version") == 1 and _SHARED in plain:
        raise Refused(
            "the checkpoint is from Shardline 0.1, whose state has other keys, and only those of a "
            "new state were restored from it. Read the loader's part of the checkpoint whole, as "
            "the changelog shows, and pass that."
        )
    return msgspec.convert(plain, State)


def _from_text(plain: Mapping[str, Any], owner: tuple[int, int] | None) -> State:
    texts = msgspec.convert({k: v for k, v in plain.items() if k != "version"}, dict[str, str])
    if (shared := texts.pop(_SHARED, "")) not in (_PER_RANK, _PER_RANK_AT_START):
        return msgspec.json.decode(shared, type=State)
    if owner is None:
        raise _other_loader("the use of Filter or FlatMap", True, False)
    if (text := texts.pop(_key_of(owner), None)) is not None:
        state = msgspec.json.decode(text, type=State)
        if shared == _PER_RANK_AT_START or not state.at_start:
            return state
    raise _other_rank(", ".join(sorted(texts)[:4]).replace("_", " ") or "another rank", owner)


def _is_consistent(position: Position, state: State) -> bool:
    history, bookmark, owner = position.history, position.bookmark, state.owner
    if any(segment.first_rank >= segment.world_size for segment in history):
        return False
    groupings = [*(part.grouping for part in state.parts), *(each.grouping for each in history)]
    if not all(
        each.arc[0] <= each.arc[1] < 2**64 and (each.bucket_by is None) == (not state.shuffle)
        for each in filter(None, groupings)
    ):
        return False
    if not state.shuffle and any(segment.window for segment in history):
        return False
    in_mix = len(state.parts) > 1
    if any(
        segment.ahead and (len(segment.ahead) != segment.world_size or not in_mix)
        for segment in history
    ):
        return False
    # A per-rank position is only ever read at one world size.
    if owner and [segment.world_size for segment in history] not in ([], [owner[1]]):
        return False
    # A bookmark must agree with the count of delivered rows, and never survives a resize.
    return not bookmark or (
        len(history) == 1
        and not history[0].ahead
        and history[0].rows == bookmark.rows_before + bookmark.emitted
    )


def _has_impossible_arc(part: Part) -> bool:
    """Whether rows came from so small a share of a Mix that a search for them would never end."""
    begun = (each.grouping or part.grouping for each in part.position.history if each.begun)
    return any(each.arc[1] - each.arc[0] < 2**32 for each in filter(None, begun))


def _no_state(reason: str) -> Refused:
    return Refused(
        f"this is no state from Loader.state_dict(): {printable(reason)}. "
        "Pass what that returned, unchanged."
    )


def require_match(saved: State, own: State) -> None:
    """Raise unless a saved state fits this loader, whose state is `own`.

    Batch size, `last`, world size and a Mix's weights may differ, and a Mix may have more datasets,
    since that loses or repeats no row.
    """
    _same("seed", saved.seed, own.seed)
    _same("shuffle", repr(saved.shuffle), repr(own.shuffle))
    _same("repeat", saved.repeat, own.repeat)
    if not 0 < len(saved.parts) <= len(own.parts):
        note = " To stop reading a dataset of a Mix, give it a weight of 0."
        raise _other_loader("the number of datasets", len(saved.parts), len(own.parts), note)
    for theirs, ours in zip(saved.parts, own.parts, strict=False):
        if theirs.files != ours.files:
            why = _why_other_data(saved)
            if theirs.files.bytes == ours.files.bytes and theirs.access == "streams":
                why += " For Parquet files, the choice of columns counts."
            raise _other_loader("the data", theirs.files, ours.files, why)
        _same("the use of subsets, Pack and Windows", theirs.rows or "none", ours.rows or "none")
    _same("the use of Filter or FlatMap", saved.owner is not None, own.owner is not None)
    if saved.owner and own.owner and saved.owner != own.owner:
        raise _other_rank("rank {} of {}".format(*saved.owner), own.owner)


def _why_other_data(saved: State) -> str:
    if saved.version == 1:
        return (
            " The state is from Shardline 0.1, which passed over shards with names like "
            "'_0.tfrecord', read copies and temporary files as shards, and numbered image classes "
            "in the order of text. If that is the difference, the changelog shows how to go on."
        )
    return "" if saved.sorted_files else " Without shuffle, the order of a list of files counts."


def _same(what: str, saved: object, own: object) -> None:
    if saved != own:
        raise _other_loader(what, saved, own)


def _other_loader(what: str, saved: object, own: object, note: str = "") -> Refused:
    return Refused(
        f"the state is for another loader: {what} is {printable(str(saved))} there, "
        f"and {own} here. Make them the same, or start afresh with set_epoch().{note}"
    )


def _other_rank(saved: str, own: tuple[int, int]) -> Refused:
    return Refused(
        f"the state is that of {printable(saved)}, and this is rank {own[0]} of {own[1]}. With "
        "Filter or FlatMap each rank saves and restores its own. For one checkpoint, merge the "
        "ranks' states, as in `state_0 | state_1`."
    )
