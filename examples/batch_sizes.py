"""Trains the network of mnist.py at several batch sizes, and plots how its accuracy grows."""

import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

import shardline as sl
from mnist import mnist
from network import Batch, Network

try:
    from matplotlib.figure import Figure
except ImportError as error:
    sys.exit(f"This example needs Matplotlib ({error}). Run: pip install matplotlib")

TESTS_PER_EPOCH = 5


class Point(NamedTuple):
    epochs: float
    seconds: float
    accuracy: float


def train(network: Network, loader: sl.Loader, epochs: int, test: list[Batch]) -> Iterator[Point]:
    """The clock counts loading and learning, and stands still during a test."""
    steps = len(loader)  # this starts the workers too, before the clock does
    tested = {math.ceil(steps * n / TESTS_PER_EPOCH) for n in range(1, TESTS_PER_EPOCH + 1)}
    seconds, since = 0.0, time.perf_counter()
    for epoch in range(epochs):
        for step, batch in enumerate(loader, start=1):
            network.learn(batch)
            if step in tested:
                seconds += time.perf_counter() - since
                yield Point(epoch + step / steps, seconds, network.accuracy(test))
                since = time.perf_counter()


def plot(curves: dict[int, list[Point]]) -> Figure:
    figure = Figure(figsize=(10, 4), dpi=120, layout="constrained")
    by_epochs, by_time = figure.subplots(1, 2, sharey=True)
    for size, points in curves.items():
        percent = [100 * point.accuracy for point in points]
        by_epochs.plot([point.epochs for point in points], percent, ".-", label=f"{size:,}")
        by_time.plot([point.seconds for point in points], percent, ".-")
    by_epochs.set(xlabel="Epochs", ylabel="Test accuracy (%)")
    by_time.set(xlabel="Seconds of training")
    for axes in (by_epochs, by_time):
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
    figure.legend(title="Batch size", loc="outside right upper")
    return figure


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--size",
    "sizes",
    default=[10, 30, 100, 300, 1_000],
    type=click.IntRange(1),
    multiple=True,
    help="A batch size. Give it once for each.",
)
@click.option("--epochs", default=2, type=click.IntRange(1), help="For each size.")
@click.option("--rate", default=0.01, help="The learning rate, the same for all sizes.")
@click.option(
    "--output",
    default="batch_sizes.png",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The plot: a .png, .svg or .pdf file.",
)
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(
    folder: Path, sizes: list[int], epochs: int, rate: float, output: Path, workers: int | None
) -> None:
    """Compare batch sizes on the shards that mnist_to_shards.py wrote to FOLDER."""
    if output.suffix not in (".png", ".svg", ".pdf") or not output.parent.is_dir():
        raise click.UsageError("--output must be a .png, .svg or .pdf in a folder that exists.")
    with sl.Loader(mnist(folder, "test"), batch_size=1_000, workers=0) as loader:
        test = list(loader)  # batches are the caller's to keep

    curves = {}
    for size in sizes:
        with sl.Loader(mnist(folder, "train"), size, shuffle=10_000, workers=workers) as loader:
            curves[size] = list(train(Network(28 * 28, rate, seed=0), loader, epochs, test))
        last = curves[size][-1]
        print(f"batch size {size:,}: test accuracy {last.accuracy:.2%} in {last.seconds:.1f} s")
    plot(curves).savefig(output)
    print(f"wrote {output}")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
