"""Cuts the episodes of an RLDS dataset into windows of consecutive steps, and batches those."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click

import shardline as sl


def windows(folder: str, split: str, keys: Sequence[str], length: int, stride: int) -> sl.Dataset:
    # The specs come from the folder's features.json. Only those that are passed on are decoded.
    declared = sl.Dataset(folder, split=split).features
    steps = {key: spec for key, spec in declared.items() if isinstance(spec, sl.Steps)}
    if not steps:
        raise click.ClickException(f"{folder} has no steps. Name the TFDS folder of RLDS episodes.")
    if unknown := [key for key in keys if key not in steps]:
        raise click.ClickException(f"the steps have no {unknown[0]!r}. Choose from {list(steps)}.")

    def cut(episode: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A record is a whole episode, so no window runs into the next. A short one gives none."""
        count = min(len(values) for values in episode.values())
        for start in range(0, count - length + 1, stride):
            yield {key: values[start : start + length] for key, values in episode.items()}

    features = {key: steps[key] for key in keys or steps}
    return sl.Dataset(folder, features, split=split, transform=sl.FlatMap(cut))


@click.command(context_settings={"show_default": True})
@click.argument("folder")
@click.option("--split", default="train", help="The split to read.")
@click.option(
    "--key",
    "keys",
    multiple=True,
    help="A feature such as steps/action. Give it once for each; by default all are read.",
)
@click.option("--length", default=4, type=click.IntRange(1), help="Steps in a window.")
@click.option("--stride", default=1, type=click.IntRange(1), help="Steps from one to the next.")
@click.option("--batch-size", default=32, type=click.IntRange(1), help="Windows in a batch.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(
    folder: str,
    split: str,
    keys: Sequence[str],
    length: int,
    stride: int,
    batch_size: int,
    workers: int | None,
) -> None:
    """Read one epoch of windows from FOLDER, the path or URL of an RLDS dataset made by TFDS."""
    dataset, count = windows(folder, split, keys, length, stride), 0

    # The buffer holds windows, not episodes, so a batch draws on many episodes.
    with sl.Loader(dataset, batch_size, shuffle=1_000, workers=workers) as loader:
        for batch in loader:
            if count == 0:
                for key, column in batch.items():
                    print(f"{key!r}: {column.dtype} {column.shape}")
            count += len(next(iter(batch.values())))
    print(f"{count:,} windows of {length} steps")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
