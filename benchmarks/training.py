"""The command `python -m benchmarks.training`: how much of a model's speed each loader keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import click

from benchmarks.errors import BenchmarkError
from benchmarks.launch import run_program
from benchmarks.machine import describe_machine
from benchmarks.options import POSITIVE_SECONDS, ListCommand, runs_option
from benchmarks.output import markdown_table, progress
from benchmarks.work_folder import open_work_folder, warm_page_cache, work_option
from benchmarks.workloads import WORKLOADS
from shardline._cpus import usable_cpus

RESIDENT, LOADERS = "resident", ("Shardline", "DataLoader")
# For starting PyTorch and the loader, and for the steps that outlast a run's seconds.
_SLACK_S = 600

# Steps a second: by source of the batches, one for each run.
Rates = Mapping[str, Sequence[float]]
Fingerprints = Sequence[Mapping[str, str]]


@dataclass(frozen=True)
class Sizes:
    """How much to run on one kind of device."""

    batch_sizes: Mapping[str, int]  # by model
    warm_up_s: float
    seconds: float
    checked_batches: int


# Each model's workload.
_MODELS = {"resnet50": WORKLOADS["jpeg-normalized"], "recommender": WORKLOADS["tabular"]}
_BATCH_SIZES = {model: workload.batch_size for model, workload in _MODELS.items()}
_SIZES = {
    "cuda": Sizes(_BATCH_SIZES, warm_up_s=5, seconds=20, checked_batches=16),
    "cpu": Sizes(_BATCH_SIZES | {"resnet50": 8}, warm_up_s=2, seconds=6, checked_batches=8),
}


@click.command(cls=ListCommand)
@click.option(
    "--model",
    "models",
    type=click.Choice(list(_MODELS)),
    multiple=True,
    default=list(_MODELS),
    help="One or more models to train.  [default: both]",
)
@click.option("--device", type=click.Choice(list(_SIZES)), help="[default: cuda, if there is one]")
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    default=usable_cpus,
    help="Worker processes of each loader.  [default: one per core]",
)
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    help="[default: the workload's, but 8 for resnet50 on the CPU]",
)
@runs_option
@click.option(
    "--seconds",
    type=POSITIVE_SECONDS,
    help="Timed length of a run, after its warm-up.  [default: 20 on CUDA, 6 on the CPU]",
)
@work_option
def main(
    models: tuple[str, ...],
    device: str | None,
    workers: int,
    batch_size: int | None,
    runs: int,
    seconds: float | None,
    work: Path,
) -> None:
    """Train a ResNet-50 and a small recommender, and print a Markdown table of steps a second.

    Each model trains in turns on batches that are already on the device, on Shardline's, and on
    those of PyTorch's DataLoader. Exits with 1 if Shardline's batches on the device differ from its
    NumPy batches.
    """
    device, description = _find_device(device)
    sizes = _SIZES[device]
    seconds = seconds or sizes.seconds
    batch_sizes = {model: batch_size or sizes.batch_sizes[model] for model in models}
    results = {}
    with open_work_folder(work) as folder:
        sets = {model: _MODELS[model].data for model in models}
        shards = {model: data.paths(folder.shards(data)) for model, data in sets.items()}
        for model, paths in shards.items():
            keywords = {
                "name": _MODELS[model].name,
                "paths": list(map(str, paths)),
                "batch_size": batch_sizes[model],
                "workers": workers,
                "device": device,
            }
            warm_page_cache(paths)
            _check(model, keywords | {"count": sizes.checked_batches})
            results[model] = _time(model, keywords, runs, sizes.warm_up_s, seconds)
    click.echo(as_markdown(results, batch_sizes))
    click.echo(
        f"\nMedians of {runs} runs of {seconds:g} s with workers={workers}. Shardline's first "
        f"{sizes.checked_batches} batches on the device equal its NumPy batches, bit for bit.\n"
        f"{description}; {describe_machine()}."
    )


def _find_device(wanted: str | None) -> tuple[str, str]:
    """The device to train on, and a description of it for the report."""
    if missing := [package for package in ("torch", "tfrecord") if not find_spec(package)]:
        raise BenchmarkError(
            f"This benchmark needs {' and '.join(missing)}. Run: pip install {' '.join(missing)}"
        )
    import torch

    if wanted != "cpu" and torch.cuda.is_available():
        return "cuda", f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"
    if wanted == "cuda":
        raise BenchmarkError(f"PyTorch {torch.__version__} finds no GPU. Use --device cpu.")
    return "cpu", f"PyTorch {torch.__version__} on the CPU, whose cores the loaders share"


def _check(model: str, keywords: Mapping[str, object]) -> None:
    progress(f"{model}: comparing the batches on the device with the NumPy batches")
    found = run_program("fingerprint_batches", keywords, deadline_s=_SLACK_S)
    require_same_batches(model, found["numpy"], found["device"])


def require_same_batches(model: str, in_numpy: Fingerprints, on_device: Fingerprints) -> None:
    for number, (expected, found) in enumerate(zip(in_numpy, on_device, strict=True)):
        for name in {**expected, **found}:
            if expected.get(name) != found.get(name):
                raise BenchmarkError(
                    f"{model}: batch {number}, column {name!r} is {found.get(name, 'missing')} on "
                    f"the device, but {expected.get(name, 'missing')} in NumPy. "
                    "This is a bug in Loader(device=...)."
                )


def _time(
    model: str, keywords: dict[str, object], rounds: int, warm_up_s: float, seconds: float
) -> Rates:
    keywords = keywords | {"warm_up_s": warm_up_s, "seconds": seconds}
    deadline_s = warm_up_s + seconds + _SLACK_S
    # The resident run is in the middle, so that it is next to both runs that are compared with it.
    rates: dict[str, list[float]] = {source: [] for source in (LOADERS[0], RESIDENT, LOADERS[1])}
    for number in range(1, rounds + 1):
        for source, own in rates.items():
            run = run_program("time_training", keywords | {"source": source}, deadline_s=deadline_s)
            own.append(run["steps_per_s"])
            progress(f"{model}, run {number} of {rounds}, {source}: {own[-1]:,.2f} steps/s")
    return rates


def as_markdown(results: Mapping[str, Rates], batch_sizes: Mapping[str, int]) -> str:
    rows = []
    for model, rates in results.items():
        resident = median(rates[RESIDENT])
        fed = (median(rates[loader]) for loader in LOADERS)
        cells = [f"{rate:,.2f} ({rate / resident:.1%})" for rate in fed]
        rows.append([model, f"{batch_sizes[model]:,}", f"{resident:,.2f}", *cells])
    table = markdown_table(("Model", "Batch", "Already on the device", *LOADERS), rows, labels=1)
    return f"Steps per second, with each loader's share of the first rate in brackets:\n\n{table}"


if __name__ == "__main__":
    main()
