"""The classic CIFAR-10 pipeline: records of a fixed size, read as they are and distorted."""

import sys
from pathlib import Path

import click

import shardline as sl
from network import Network
from shardline import ops

# Each record draws anew in each epoch. The values are still those of bytes, from 0 to 255.
DISTORTIONS = [
    ops.RandomFlip("image"),
    ops.RandomBrightness("image", max_delta=63),
    ops.RandomContrast("image", lower=0.2, upper=1.8),
]


def cifar(files: Path, distort: bool) -> sl.Dataset:
    """A record is a byte for the label, and then a red, a green and a blue plane of 32 by 32."""
    return sl.Dataset.from_fixed(
        files,
        record_bytes=3073,
        features={"label": sl.Raw("uint8", ()), "image": sl.Raw("uint8", (3, 32, 32), offset=1)},
        transform=[
            ops.Transpose("image", axes=(1, 2, 0)),  # to height, width, channels
            *(DISTORTIONS if distort else []),
            ops.Standardize("image"),
        ],
    )


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--epochs", default=5, type=click.IntRange(1), help="Passes over the data.")
@click.option("--batch-size", default=128, type=click.IntRange(1), help="Rows in a batch.")
@click.option("--rate", default=0.01, help="The learning rate.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(folder: Path, epochs: int, batch_size: int, rate: float, workers: int | None) -> None:
    """Train on the binary version of CIFAR-10: FOLDER has data_batch_*.bin and test_batch.bin."""
    if not (folder / "test_batch.bin").exists():
        raise click.ClickException(
            f"{folder} has no test_batch.bin. Unpack cifar-10-binary.tar.gz, not the Python "
            "version, and name its folder cifar-10-batches-bin."
        )
    train = cifar(folder / "data_batch_*.bin", distort=True)
    test = cifar(folder / "test_batch.bin", distort=False)
    network = Network(32 * 32 * 3, rate, seed=0)

    with (
        sl.Loader(train, batch_size, shuffle=20_000, workers=workers) as train_loader,
        sl.Loader(test, batch_size=1_000, workers=0) as test_loader,
    ):
        for epoch in range(1, epochs + 1):
            for batch in train_loader:
                network.learn(batch)
            print(f"epoch {epoch}: test accuracy {network.accuracy(test_loader):.2%}")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
