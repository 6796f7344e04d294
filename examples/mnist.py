"""The classic MNIST pipeline: shards, a shuffle buffer, batches of 100 and a 784-500-10 network."""

import sys
from itertools import islice
from pathlib import Path

import click

import shardline as sl
from network import Network
from shardline import ops


def mnist(folder: Path, split: str) -> sl.Dataset:
    return sl.Dataset(
        folder / split,
        features={"image": sl.Raw("uint8", (28, 28), key="image_raw"), "label": sl.Fixed("int64")},
        transform=[ops.Scale("image", multiply=1 / 255, add=-0.5)],
    )


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--steps", default=5_000, type=click.IntRange(1), help="Batches to train on.")
@click.option("--batch-size", default=100, type=click.IntRange(1), help="Rows in a batch.")
@click.option(
    "--buffer", default=10_000, type=click.IntRange(0), help="Rows in the shuffle buffer."
)
@click.option("--rate", default=0.01, help="The learning rate.")
@click.option("--seed", default=0, type=click.IntRange(0), help="For the weights and the order.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(
    folder: Path,
    steps: int,
    batch_size: int,
    buffer: int,
    rate: float,
    seed: int,
    workers: int | None,
) -> None:
    """Train on the shards that mnist_to_shards.py wrote to FOLDER."""
    network = Network(28 * 28, rate, seed)

    # With repeat=True the loader is one endless stream, so the steps decide when to stop.
    with sl.Loader(
        mnist(folder, "train"), batch_size, shuffle=buffer, seed=seed, repeat=True, workers=workers
    ) as loader:
        for step, batch in enumerate(islice(loader, steps), start=1):
            loss = network.learn(batch)
            if step % 500 == 0:
                print(f"step {step:,}: loss {loss:.3f}")

    # Without it, a loop is one epoch. For so short a read, workers are not worth starting.
    with sl.Loader(mnist(folder, "test"), batch_size=1_000, workers=0) as loader:
        print(f"test accuracy {network.accuracy(loader):.2%}")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
