"""Writes MNIST's or Fashion-MNIST's idx files as shards, which most of the other examples read."""

import math
import sys
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

import shardline as sl


def read_idx(folder: Path, name: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """An idx file, gzipped or not, is a header and then records of one size."""
    paths = sorted(folder.glob(f"{name}?idx?-ubyte*"))
    if not paths:
        raise click.ClickException(
            f"{folder} has no {name}-idx*-ubyte file. Name a folder with the four idx files in "
            "--idx, or on Debian and Ubuntu run: apt install dataset-fashion-mnist"
        )
    dataset = sl.Dataset.from_fixed(
        paths[0],
        record_bytes=math.prod(shape),
        features={"value": sl.Raw("uint8", shape)},
        header_bytes=8 + 4 * len(shape),
    )
    with sl.Loader(dataset, batch_size=10_000, workers=0) as loader:
        batches = [batch["value"] for batch in loader]
    if not batches:
        raise click.ClickException(f"{paths[0]} has no records. Copy it again.")
    return np.concatenate(batches)


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--idx",
    default="/usr/share/datasets/fashion-mnist",
    type=click.Path(path_type=Path),
    help="The folder with the four idx files.",
)
@click.option("--shards", default=4, type=click.IntRange(1), help="Shards for each split.")
@click.option("--sort-by-label", is_flag=True, help="The worst order for a shuffle buffer.")
def main(folder: Path, idx: Path, shards: int, sort_by_label: bool) -> None:
    """Write the idx files to FOLDER, as the shards train-* and test-*."""
    for split, prefix in (("train", "train"), ("test", "t10k")):
        images = read_idx(idx, f"{prefix}-images", (28, 28))
        labels = read_idx(idx, f"{prefix}-labels", ())
        if len(images) != len(labels):
            raise click.ClickException(
                f"{idx} has {len(images):,} {prefix} images but {len(labels):,} labels. "
                "A file is cut short, or belongs to another dataset."
            )
        if sort_by_label:
            order = np.argsort(labels, kind="stable")
            images, labels = images[order], labels[order]

        with sl.Writer(folder / split, shards=shards) as writer:
            for image, label in zip(images, labels, strict=True):
                writer.write({"image_raw": image.tobytes(), "pixels": image.size, "label": label})
        print(f"wrote {len(labels):,} records to {folder / split}-*")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
