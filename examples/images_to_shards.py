"""Writes labelled images, from class folders or from arrays, as shards for torch_images.py."""

import sys
from pathlib import Path
from zipfile import BadZipFile

import click
import numpy as np

import shardline as sl
from shardline import ops


def to_square(size: int) -> list[ops.Resize | ops.CenterCrop]:
    return [ops.Resize("image", size=size), ops.CenterCrop("image", size=size)]


def from_folders(folder: Path, size: int) -> tuple[sl.Dataset, list[str]]:
    dataset = sl.Dataset.from_images(folder, transform=to_square(size))
    if not dataset.label_names:
        raise click.ClickException(
            f"{folder} needs a folder for each class, such as cat/ and dog/."
        )
    return dataset, dataset.label_names["label"]


def from_arrays(path: Path, size: int) -> tuple[sl.Dataset, list[str]]:
    try:
        with np.load(path) as arrays:
            images, labels = arrays["images"], arrays["labels"]
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError):
        raise click.ClickException(
            f"{path} is not what np.savez(path, images=..., labels=...) writes."
        ) from None
    if images.ndim == 3:
        images = images[..., np.newaxis]
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] > 4:
        raise click.ClickException(
            f"{path} has images of {images.dtype} {images.shape}. They must be uint8, as "
            "(count, height, width) or (count, height, width, channels)."
        )
    if labels.shape != (len(images),):
        raise click.ClickException(f"{path} has labels of {labels.shape}. Give one for each image.")
    classes, numbers = np.unique(labels, return_inverse=True)
    dataset = sl.Dataset.from_arrays({"image": images, "label": numbers}, transform=to_square(size))
    return dataset, [str(name) for name in classes]


@click.command(context_settings={"show_default": True})
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--size", default=32, type=click.IntRange(4), help="The side of the stored squares.")
@click.option("--shards", default=4, type=click.IntRange(1), help="Shards for each split.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(source: Path, folder: Path, size: int, shards: int, workers: int | None) -> None:
    """Write the images of SOURCE to FOLDER: a fifth as the shards test-*, the rest as train-*.

    SOURCE is a folder with a folder for each class, or an .npz file of "images" and "labels".
    """
    dataset, classes = (from_folders if source.is_dir() else from_arrays)(source, size)
    with (
        sl.Loader(dataset, batch_size=100, shuffle=True, workers=workers) as loader,
        sl.Writer(folder / "train", shards=shards) as train,
        sl.Writer(folder / "test", shards=shards) as test,
    ):
        rows = (row for batch in loader for row in zip(batch["image"], batch["label"], strict=True))
        count = 0
        for count, (image, label) in enumerate(rows, start=1):
            # The pixels stay bytes, a quarter of the size of floats, until they are loaded.
            writer = test if count % 5 == 1 else train
            writer.write({"image_raw": image.tobytes(), "shape": image.shape, "label": label})
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in classes))
    print(f"wrote {count:,} images of {len(classes)} classes to {folder}")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
