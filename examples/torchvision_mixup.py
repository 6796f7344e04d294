"""Trains on class folders, with torchvision's transforms and Mixup running on the workers."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import shardline as sl
from shardline import ops

try:
    import torch
    from torchvision.transforms import v2
except ImportError as error:
    sys.exit(f"This example needs torchvision ({error}). Run: pip install torchvision")

from torch_images import convnet

Columns = dict[str, Any]

# Shardline seeds torch's generator for each row and batch, so a run repeats its draws.
AUGMENT = v2.Compose(
    [
        v2.ToImage(),
        v2.TrivialAugmentWide(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(mean=[0.5] * 3, std=[0.25] * 3),
        v2.RandomErasing(p=0.25),
    ]
)


def augment(row: Columns) -> Columns:
    return row | {"image": AUGMENT(row["image"]).numpy()}


def mixup(classes: int) -> Callable[[Columns], Columns]:
    """A function that blends a batch's images in pairs, and their labels into soft targets."""
    blend = v2.MixUp(alpha=0.2, num_classes=classes)

    def mix(batch: Columns) -> Columns:
        images, targets = blend(torch.from_numpy(batch["image"]), torch.from_numpy(batch["label"]))
        return {"image": images.numpy(), "target": targets.numpy()}

    return mix


def augmented(folder: Path, size: int) -> sl.Dataset:
    # The built-in ops come first, so that only the cropped part of a JPEG is decoded.
    return sl.Dataset.from_images(
        folder,
        transform=[
            ops.RandomResizedCrop("image", size=size, interpolation="bicubic"),
            ops.RandomFlip("image"),
            sl.AfterShuffle(augment),
        ],
    )


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--size", default=64, type=click.IntRange(8), help="The side of the crops.")
@click.option("--epochs", default=5, type=click.IntRange(1), help="Passes over the data.")
@click.option("--batch-size", default=64, type=click.IntRange(1), help="Rows in a batch.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(folder: Path, size: int, epochs: int, batch_size: int, workers: int | None) -> None:
    """Train on the images in FOLDER, which has a folder for each class."""
    dataset = augmented(folder, size)
    if not (classes := len(dataset.label_names.get("label", []))):
        raise click.ClickException(f"{folder} needs a folder of images for each class.")

    torch.manual_seed(0)
    model = convnet(3, classes)
    optimizer = torch.optim.Adam(model.parameters())

    with sl.Loader(
        dataset,
        batch_size,
        shuffle=True,
        workers=workers,
        batch_transform=mixup(classes),
        collate=sl.to_torch,
    ) as loader:
        for epoch in range(1, epochs + 1):
            total = 0.0
            for batch in loader:
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["target"])
                loss.backward()
                optimizer.step()
                total += loss.item()
            print(f"epoch {epoch}: training loss {total / len(loader):.3f}")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
