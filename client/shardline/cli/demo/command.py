"""`shardline demo`: a small training job from end to end, or a pass over the user's own files."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import click
import numpy as np
from threadpoolctl import threadpool_limits

import shardline as sl
from shardline_loader.errors import NoFiles
from shardline_loader.net import Address
from shardline_workers.extras import MissingExtra

from .. import _options
from .._scratch import scratch_folder
from .._terminal import counted, describe_batch, progress
from ..data import find_dataset
from . import _digits
from ._classifier import Classifier

_BATCH_SIZE = 100
_TRAINING, _HELD_OUT, _SHARDS = 30_000, 5_000, 4
_DRAWN_AT_ONCE = 250
_EPOCHS, _SHUFFLE, _FIRST_RATE = 5, 10_000, 0.05
_TIMED_SECONDS = 0.5  # for the loader alone, whose epochs are too short to time singly

# Always a single rank, even if a launcher has set RANK or WORLD_SIZE in the environment.
_loader = functools.partial(sl.Loader, batch_size=_BATCH_SIZE, rank=0, world_size=1)

_NO_RECORDS = "these files hold no records. Check the path, and that writing has ended."


@click.command(short_help="Train a small classifier, or stream your own files.")
@click.argument("files", nargs=-1)
@_options.split
@_options.partial
@_options.number(
    "--workers",
    least=0,
    most=_options.MOST_WORKERS,
    help="Worker processes, or the most of a service's to use; 0 does all in this process.  "
    "[default: one per CPU]",
)
@_options.seconds(
    "--duration", least=0, default=10, help="With FILES, stop this long after the first batch."
)
@_options.address("Use this broker's workers. With none, or '', it starts its own.")
@_options.key_file
@_options.connect_timeout("The wait for a broker and its first worker.", None)
@_options.folder
def demo(
    files: tuple[str, ...],
    split: str | None,
    partial: bool,
    workers: int | None,
    duration: float,
    address: Address | None,
    key_file: Path | None,
    connect_timeout: float | None,
    folder: Path | None,
) -> None:
    """Write pictures of digits as temporary shards, and train a NumPy classifier from them.

    With FILES (paths, folders or patterns of TFRecord shards), stream those instead, and show
    their features, a batch's shapes and the speed. With a service, FILES are its workers' paths,
    and the features are left out.

    \b
    Examples:
      shardline demo
      shardline demo 'data/train-*' --duration 5
    """
    if split and not files:
        raise click.UsageError("--split needs FILES.")
    service = str(address) if address and workers != 0 else ""
    options = sl.Options(connect_timeout=connect_timeout)
    make_loader = functools.partial(_loader, workers=workers, address=service, auth_key=key_file)
    if files:
        dataset = find_dataset(files, split, partial)
        try:
            if not service:
                _show_features(dataset)
        except MissingExtra as error:
            if error.extra != "image":
                raise
            click.echo("Without the 'image' extra, the demo streams the images as bytes.")
            features = sl.inspect(files, split, count=False, partial=partial).features
            dataset = find_dataset(files, split, partial, features)
            _show_features(dataset)
        _stream(make_loader(dataset, options=options), duration)
        return
    # Use one BLAS thread: several busy-wait for each other, which is slow on a loaded machine.
    with scratch_folder(folder) as scratch, threadpool_limits(1):
        options = replace(options, index_cache=scratch / "index")
        try:
            _train(scratch, functools.partial(make_loader, options=options))
        except NoFiles as error:
            if not service:
                raise
            raise NoFiles(
                f"{error}\nThe workers must see the demo's shards. Name a folder with --folder "
                "that they have at the same path."
            ) from None


def _show_features(dataset: sl.Dataset) -> None:
    if not (features := dataset.features):
        # Feature inference skips corrupt records, which are a likelier cause than empty files.
        # Reading a row raises the more specific error for them.
        dataset.head(1)
        raise sl.Error(_NO_RECORDS)
    click.echo(f"features = {features!r}\n")


def _stream(loader: sl.Loader, seconds: float) -> None:
    """Reads for up to `seconds`, and prints the first batch's shapes and the speed."""
    with loader:
        batches = iter(loader)
        if (first := next(batches, None)) is None:
            raise sl.Error(_NO_RECORDS)
        click.echo(f"The first batch:\n{describe_batch(first)}\n")
        ended = _drain(batches, _rows(first), seconds)
        stats = loader.stats()
    extent = "the whole dataset" if ended else f"stopping after {seconds:g} s"
    rate = stats["rows_per_second"] or stats["rows"] / stats["first_batch_seconds"]
    click.echo(
        f"Streamed {stats['rows']:,} records ({extent}) {_where_read(stats)}.\n"
        f"The first batch took {stats['first_batch_seconds']:.2f} s. Speed: {rate:,.0f} records/s."
    )


def _drain(batches: Iterator[dict[str, Any]], taken: int, seconds: float) -> bool:
    """Takes batches for up to `seconds`. Returns whether the data ended first."""
    deadline = perf_counter() + seconds
    with progress("Streaming") as bar:
        bar.update(taken)
        for batch in batches:
            bar.update(_rows(batch))
            if perf_counter() > deadline:
                return False
    return True


def _train(folder: Path, make_loader: Callable[..., sl.Loader]) -> None:
    """Writes shards of digits in `folder`, trains on them, and prints a line for each epoch."""
    rng = np.random.default_rng(0)
    training = _write(folder / "training", _TRAINING, rng)
    held_out = _write(folder / "held-out", _HELD_OUT, rng)
    click.echo(
        f"Wrote {_TRAINING:,} pictures of digits to train on and {_HELD_OUT:,} to hold out, "
        f"{_digits.SIDE} by {_digits.SIDE} pixels, as {2 * _SHARDS} temporary shards.\n"
    )
    model = Classifier(_digits.SIDE**2, _digits.CLASSES, rng)
    with (
        make_loader(training, shuffle=_SHUFFLE) as loader,
        make_loader(held_out, workers=0, address="") as test_loader,
    ):
        click.echo("epoch   loss  held-out accuracy")
        click.echo(f"{0:5}  {'':5}  {_accuracy(model, test_loader):17.1%}")
        for epoch in range(1, _EPOCHS + 1):
            loss = _train_epoch(model, loader, epoch)
            click.echo(f"{epoch:5}  {loss:5.3f}  {_accuracy(model, test_loader):17.1%}")
        stats = loader.stats()
        click.echo(
            f"\nThe first batch took {stats['first_batch_seconds']:.2f} s.\n"
            f"Training: {stats['rows_per_second']:,.0f} records/s, "
            f"with {1 - stats['wait_share']:.0%} of the time in the classifier."
        )
        click.echo(
            f"The loader alone: {_rate_alone(loader):,.0f} records/s, {_where_read(stats)}.\n"
            "To stream your own shards: shardline demo FILES"
        )


def _rate_alone(loader: sl.Loader) -> float:
    """Records a second over whole epochs, with nothing done to the batches."""
    for _ in loader:  # not timed, since it was read ahead during training
        pass
    rows, began = 0, perf_counter()
    while (seconds := perf_counter() - began) < _TIMED_SECONDS:
        rows += sum(map(_rows, loader))
    return rows / seconds


def _write(path: Path, count: int, rng: np.random.Generator) -> sl.Dataset:
    with sl.Writer(path, shards=_SHARDS) as writer, progress("Drawing", count) as bar:
        for start in range(0, count, _DRAWN_AT_ONCE):
            images, labels = _digits.draw(min(_DRAWN_AT_ONCE, count - start), rng)
            for image, label in zip(images, labels, strict=True):
                writer.write({"image": image.tobytes(), "label": label})
            bar.update(len(labels))
    return sl.Dataset(
        writer.paths,
        {"image": sl.Raw("uint8", (_digits.SIDE**2,)), "label": sl.Fixed("int64")},
        transform=sl.ops.Scale("image", multiply=1 / 64, add=-1),
    )


def _train_epoch(model: Classifier, loader: sl.Loader, epoch: int) -> float:
    """Returns the epoch's mean loss. The learning rate falls linearly from epoch to epoch."""
    rate, losses = _FIRST_RATE * (1 - (epoch - 1) / _EPOCHS), []
    with progress(f"Epoch {epoch}", _TRAINING) as bar:
        for batch in loader:
            losses.append(model.train_step(batch["image"], batch["label"], rate))
            bar.update(_rows(batch))
    return float(np.mean(losses))


def _accuracy(model: Classifier, loader: sl.Loader) -> float:
    correct = [model.predict(batch["image"]) == batch["label"] for batch in loader]
    return float(np.concatenate(correct).mean())


def _rows(batch: dict[str, Any]) -> int:
    return len(next(iter(batch.values())))


def _where_read(stats: dict[str, Any]) -> str:
    if not (workers := stats["workers"]):
        return "in this process"
    return f"through a broker and {counted(workers, 'worker')}"
