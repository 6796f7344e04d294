"""Trains a small segmentation network in PyTorch, on generated pictures of discs and squares."""

import io
import sys
from pathlib import Path

import click
import numpy as np

import shardline as sl
from shardline import ops

try:
    import PIL.Image
    import torch
    from torch import nn
except ImportError as error:
    sys.exit(f"This example needs PyTorch and Pillow ({error}). Run: pip install torch pillow")

COLOURS = np.array([(90, 110, 90), (190, 80, 60), (60, 90, 190)])  # background, disc and square
IGNORED = 255  # the class of padding, which the loss leaves out
SIZE = 32


def encoded(pixels: np.ndarray, kind: str) -> bytes:
    PIL.Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def write_shapes(path: Path, count: int, seed: int) -> None:
    """Write noisy JPEGs of varying size, each with a PNG of its pixels' classes."""
    rng = np.random.default_rng(seed)
    with sl.Writer(path) as writer:
        for _ in range(count):
            size = rng.integers(48, 80, 2).tolist()
            places, mask = np.indices(size).transpose(1, 2, 0), np.zeros(size, int)
            for label, norm in ((1, 2), (2, np.inf)):
                distances = np.linalg.norm(places - rng.random(2) * size, norm, axis=-1)
                mask[distances < rng.uniform(10, 20)] = label
            image = (COLOURS[mask] + rng.normal(0, 25, (*size, 3))).clip(0, 255)
            writer.write({"image": encoded(image, "JPEG"), "mask": encoded(mask, "PNG")})


def shapes(files: Path, augment: bool) -> sl.Dataset:
    # Each geometric op names the mask, and moves it with the image by nearest neighbour.
    augmented = [
        ops.RandomResizedCrop("image", size=SIZE, scale=(0.4, 1), masks="mask"),
        ops.RandomFlip("image", masks="mask"),
        ops.RandomCrop("image", size=SIZE, padding=4, masks="mask", mask_fill=IGNORED),
        ops.ColorJitter("image", brightness=0.2, contrast=0.2, saturation=0.2, hue=0.02),
    ]
    return sl.Dataset(
        files,
        features={"image": sl.Image(), "mask": sl.Mask()},
        transform=[
            *(augmented if augment else [ops.Resize("image", size=(SIZE, SIZE), masks="mask")]),
            ops.Normalize("image", mean=128, std=64),
            ops.Transpose("image", axes=(2, 0, 1)),
        ],
    )


def mean_iou(model: nn.Module, loader: sl.Loader) -> float:
    """The classes' mean intersection over union."""
    classes, both, either = torch.arange(len(COLOURS)), 0, 0
    with torch.no_grad():
        for batch in loader:
            predicted = model(batch["image"]).argmax(1).reshape(-1, 1) == classes
            true = batch["mask"].reshape(-1, 1) == classes
            both, either = both + (predicted & true).sum(0), either + (predicted | true).sum(0)
    return float(torch.mean(both / either))


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--images", default=1000, type=click.IntRange(1), help="How many to generate.")
@click.option("--epochs", default=3, type=click.IntRange(1), help="Passes over the data.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(folder: Path, images: int, epochs: int, workers: int | None) -> None:
    """Write shards of images and masks to FOLDER, unless it has them, and train on them."""
    for seed, (name, count) in enumerate({"train": images, "test": 50}.items()):
        if not any(folder.glob(f"{name}-*")):
            write_shapes(folder / name, count, seed)
    train, test = shapes(folder / "train", augment=True), shapes(folder / "test", augment=False)

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()),
        nn.Conv2d(16, len(COLOURS), 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loss = nn.CrossEntropyLoss(ignore_index=IGNORED)

    with (
        sl.Loader(train, 16, shuffle=True, workers=workers, collate=sl.to_torch) as loader,
        sl.Loader(test, 16, workers=0, collate=sl.to_torch) as test_loader,
    ):
        for epoch in range(1, epochs + 1):
            for batch in loader:
                optimizer.zero_grad()
                loss(model(batch["image"]), batch["mask"].long()).backward()
                optimizer.step()
            print(f"epoch {epoch}: test mean IoU {mean_iou(model, test_loader):.2%}")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
