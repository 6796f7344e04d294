"""Trains a small click model in PyTorch, on a generated log of numbers and strings."""

import sys
from pathlib import Path
from typing import Any

import click
import numpy as np

import shardline as sl
from shardline import ops

try:
    import torch
    from torch import nn
except ImportError as error:
    sys.exit(f"This example needs PyTorch ({error}). Run: pip install torch")

DENSE = ["price", "rating"]
CATEGORIES = ["user", "item"]
BUCKETS = {"user": 10_000, "item": 10_000, "tags": 1_000}
WIDTH = 8  # of an embedding


def write_clicks(path: Path, count: int, seed: int) -> None:
    """Write ad impressions. A click depends on the price, and on each string's hidden appeal."""
    appeal = np.random.default_rng(0).normal(0, 2, (3, 50))
    rng = np.random.default_rng([1, seed])
    with sl.Writer(path) as writer:
        for _ in range(count):
            user, item = rng.integers(50, size=2)
            tags = rng.integers(50, size=rng.integers(4))
            price, rating = rng.normal(size=2)
            score = appeal[0, user] + appeal[1, item] + appeal[2, tags].sum() - price
            record = {"price": price, "rating": rating, "clicked": int(score > rng.logistic())}
            record |= {"user": f"user-{user}", "item": f"item-{item}"}
            writer.write(record | ({"tags": [f"tag-{tag}" for tag in tags]} if len(tags) else {}))


def clicks(files: Path) -> sl.Dataset:
    return sl.Dataset(
        files,
        features={
            **dict.fromkeys(DENSE, sl.Fixed("float32")),
            **dict.fromkeys(CATEGORIES, sl.Fixed("bytes", default="unknown")),
            "tags": sl.VarLen("bytes"),
            "clicked": sl.Fixed("bool"),
        },
        transform=[ops.Hash(list(BUCKETS), buckets=BUCKETS), ops.Stack(DENSE, into="dense")],
    )


class ClickModel(nn.Module):  # type: ignore[misc]
    """Embeds each string column, and scores the embeddings together with the numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleDict(
            {name: nn.Embedding(BUCKETS[name], WIDTH) for name in CATEGORIES}
        )
        # A Ragged's offsets end with the number of values, which include_last_offset expects.
        self.tags = nn.EmbeddingBag(BUCKETS["tags"], WIDTH, mode="sum", include_last_offset=True)
        for table in (*self.tables.values(), self.tags):
            nn.init.normal_(table.weight, std=0.01)
        inputs = len(DENSE) + WIDTH * len(BUCKETS)
        self.top = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        categories = [table(batch[name]) for name, table in self.tables.items()]
        tags = self.tags(batch["tags"].values, batch["tags"].offsets)
        return self.top(torch.cat([batch["dense"], *categories, tags], dim=1)).squeeze(1)


def accuracy(model: ClickModel, loader: sl.Loader) -> float:
    with torch.no_grad():
        right = torch.cat([(model(batch) > 0) == batch["clicked"] for batch in loader])
    return float(right.float().mean())


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--records", default=50_000, type=click.IntRange(1), help="How many to generate.")
@click.option("--epochs", default=3, type=click.IntRange(1), help="Passes over the data.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(folder: Path, records: int, epochs: int, workers: int | None) -> None:
    """Write shards of a click log to FOLDER, unless it has them, and train on them."""
    for seed, (name, count) in enumerate({"train": records, "test": 1000}.items()):
        if not any(folder.glob(f"{name}-*")):
            write_clicks(folder / name, count, seed)
    train, test = clicks(folder / "train"), clicks(folder / "test")

    torch.manual_seed(0)
    model = ClickModel()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loss = nn.BCEWithLogitsLoss()

    with (
        sl.Loader(train, 256, shuffle=True, workers=workers, collate=sl.to_torch) as loader,
        sl.Loader(test, 256, workers=0, collate=sl.to_torch) as test_loader,
    ):
        for epoch in range(1, epochs + 1):
            for batch in loader:
                optimizer.zero_grad()
                loss(model(batch), batch["clicked"].float()).backward()
                optimizer.step()
            print(f"epoch {epoch}: test accuracy {accuracy(model, test_loader):.2%}")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
