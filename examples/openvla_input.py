"""OpenVLA's input from a mix of RLDS datasets: a frame, an instruction and normalized actions."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import click
import numpy as np

import shardline as sl
from shardline import ops

TRAIN, HELD_OUT = "train[:95%]", "train[95%:]"
ACTION_SIZE = 7  # six relative dimensions (position and rotation), and then the gripper


@dataclass(frozen=True)
class Source:
    """An RLDS folder, its weight in the mix, and its own keys for what the model needs."""

    folder: str
    weight: float
    image: str
    instruction: str
    actions: tuple[str, ...]  # the parts of an action, in order


def parse_source(argument: str) -> Source:
    """Reads FOLDER[,NAME=VALUE...]. A key that isn't given is looked for under its usual names."""
    folder, *settings = argument.split(",")
    given = {name: value for name, _, value in (setting.partition("=") for setting in settings)}
    if unknown := given.keys() - {"weight", "image", "instruction", "action"}:
        raise click.ClickException(f"{min(unknown)!r} is not weight, image, instruction or action.")
    declared = sl.Dataset(folder, split="train").features
    steps = [key for key, spec in declared.items() if isinstance(spec, sl.Steps)]
    if not steps:
        raise click.ClickException(f"{folder} has no steps. Name the TFDS folder of RLDS episodes.")

    def keys(name: str, *usual: str) -> list[str]:
        found = [key for key in steps if key.rpartition("/")[2] in usual][:1]
        found = given[name].split("+") if name in given else found
        if not found or not set(found) <= set(steps):
            raise click.ClickException(f"{folder} needs ,{name}=KEY with one of {steps}.")
        return found

    return Source(
        folder,
        click.FLOAT(given.get("weight", 1)),
        keys("image", "image", "image_0")[0],
        keys("instruction", "language_instruction", "natural_language_instruction")[0],
        tuple(keys("action", "action")),
    )


def action_statistics(source: Source, workers: int | None) -> dict[str, Any]:
    """Of the training episodes. Keep them with the model, to scale its actions back."""
    parts = sl.Dataset(source.folder, split=TRAIN).statistics(source.actions, workers=workers)
    joined = {
        name: np.concatenate([np.ravel(parts[key][name]) for key in source.actions])
        for name in ("min", "max", "q01", "q99")
    }
    if (size := len(joined["min"])) != ACTION_SIZE:
        raise click.ClickException(
            f"an action of {source.folder} has {size} numbers, not {ACTION_SIZE}. "
            "Name its parts, with the gripper last: ,action=KEY+KEY+KEY"
        )
    return joined


def rows(
    source: Source, statistics: dict[str, Any], split: str, chunk: int, size: int
) -> sl.Dataset:
    """One row for each step, with the same columns for every source."""
    declared = sl.Dataset(source.folder, split=split).features
    # Only these features are read, so no other camera is held or decoded.
    features = {
        "image": sl.Steps(sl.Image(), key=source.image),
        "instruction": sl.Steps(sl.Fixed("str", errors="surrogateescape"), key=source.instruction),
        **{key: declared[key] for key in source.actions},
    }
    low, span = statistics["q01"], statistics["q99"] - statistics["q01"] + 1e-8
    moves = statistics["min"] < statistics["max"]

    def normalize(row: dict[str, Any]) -> dict[str, Any]:
        raw = np.hstack([row[key].reshape(chunk, -1) for key in source.actions])
        valid = row[f"{source.actions[0]}/valid"]
        # Past the episode's end, the relative dimensions are 0 and the gripper stays as it was.
        action = np.where(valid[:, None] & moves, np.clip(2 * (raw - low) / span - 1, -1, 1), 0)
        action[:, -1] = raw[:, -1]
        kept = {"image": row["image"], "instruction": row["instruction"]}
        return kept | {"action": action.astype(np.float32), "action/valid": valid}

    area = 0.9 if split == TRAIN else 1
    transform: list[Any] = [
        sl.Windows(dict.fromkeys(source.actions, range(chunk))),
        # These run after the shuffle, so the buffer holds encoded frames.
        ops.Resize("image", size=(size, size)),
        ops.RandomResizedCrop("image", size=size, scale=(area, area), ratio=(1, 1)),
        normalize,
    ]
    return sl.Dataset(source.folder, features, split=split, transform=transform)


@click.command(context_settings={"show_default": True})
@click.argument("folders", metavar="FOLDER...", nargs=-1, required=True)
@click.option("--chunk", default=8, type=click.IntRange(1), help="Actions in a row.")
@click.option("--size", default=224, type=click.IntRange(1), help="A frame's height and width.")
@click.option("--shuffle", default=100_000, type=click.IntRange(1), help="Rows in the buffer.")
@click.option("--batch-size", default=32, type=click.IntRange(1), help="Rows in a batch.")
@click.option("--steps", default=10, type=click.IntRange(1), help="Batches to read.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(
    folders: Sequence[str],
    chunk: int,
    size: int,
    shuffle: int,
    batch_size: int,
    steps: int,
    workers: int | None,
) -> None:
    """Read training batches, and the held-out rows, from RLDS datasets that TFDS made.

    Each FOLDER is a path or URL. Its weight and keys may follow, as in
    "kuka,weight=2,image=KEY,instruction=KEY,action=KEY+KEY". An action's parts are joined in order.
    """
    sources = [parse_source(folder) for folder in folders]
    measured = [(source, action_statistics(source, workers)) for source in sources]
    mix = sl.Mix([(rows(each, own, TRAIN, chunk, size), each.weight) for each, own in measured])

    trained = np.zeros(len(sources), int)
    with sl.Loader(mix, batch_size, shuffle=shuffle, repeat=True, workers=workers) as loader:
        for batch in islice(loader, steps):
            trained += np.bincount(batch["_source"], minlength=len(sources))
    for name, column in batch.items():
        print(f"{name!r}: {column.dtype} {column.shape}")

    for (source, own), count in zip(measured, trained, strict=True):
        held_out = rows(source, own, HELD_OUT, chunk, size)
        with sl.Loader(held_out, batch_size, workers=workers) as loader:
            checked = sum(len(batch["action"]) for batch in loader)
        print(f"{source.folder}: {count:,} training rows read, {checked:,} rows held out")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
