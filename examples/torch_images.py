"""Trains a small convolutional network in PyTorch, on mini-batches of images in [-0.5, 0.5]."""

import sys
from pathlib import Path

import click

import shardline as sl
from shardline import ops

try:
    import torch
    from torch import nn
except ImportError as error:
    sys.exit(f"This example needs PyTorch ({error}). Run: pip install torch")


def images(files: Path, shape: tuple[int, ...]) -> sl.Dataset:
    return sl.Dataset(
        files,
        features={"image": sl.Raw("uint8", shape, key="image_raw"), "label": sl.Fixed("int64")},
        transform=[
            ops.Scale("image", multiply=1 / 255, add=-0.5),
            ops.Transpose("image", axes=(2, 0, 1)),  # PyTorch wants the channels first
        ],
    )


def convnet(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.AdaptiveMaxPool2d(4)),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, classes)),
    )


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--epochs", default=5, type=click.IntRange(1), help="Passes over the data.")
@click.option("--batch-size", default=64, type=click.IntRange(1), help="Rows in a batch.")
@click.option("--rate", default=0.001, type=click.FloatRange(0), help="Adam's learning rate.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(folder: Path, epochs: int, batch_size: int, rate: float, workers: int | None) -> None:
    """Train on the shards that images_to_shards.py wrote to FOLDER."""
    if not (folder / "classes.txt").exists():
        raise click.ClickException(f"{folder} has no classes.txt. Run images_to_shards.py first.")
    classes = (folder / "classes.txt").read_text().splitlines()
    (first,) = sl.Dataset(folder / "test", {"shape": sl.Fixed("int64", 3)}).head(1)
    shape = tuple(first["shape"].tolist())
    train, test = images(folder / "train", shape), images(folder / "test", shape)

    torch.manual_seed(0)
    model = convnet(shape[2], len(classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)

    # A Loader takes the place of a DataLoader. to_torch makes tensors without a copy.
    with (
        sl.Loader(train, batch_size, shuffle=True, workers=workers, collate=sl.to_torch) as loader,
        sl.Loader(test, batch_size, workers=0, collate=sl.to_torch) as test_loader,
    ):
        for epoch in range(1, epochs + 1):
            for batch in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
                optimizer.step()

            with torch.no_grad():
                hits = [model(batch["image"]).argmax(1) == batch["label"] for batch in test_loader]
            print(f"epoch {epoch}: test accuracy {torch.cat(hits).float().mean():.2%}")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
