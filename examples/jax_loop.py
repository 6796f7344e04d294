"""A training loop in JAX. All batches have one shape, so each function is compiled once."""

import sys
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import click

import shardline as sl
from mnist import mnist

try:
    import jax
    import jax.numpy as jnp
except ImportError as error:
    sys.exit(f"This example needs JAX ({error}). Run: pip install jax")

Layers: TypeAlias = list[tuple[jax.Array, jax.Array]]
Batch: TypeAlias = dict[str, Any]


def new_layers(*sizes: int) -> Layers:
    keys = jax.random.split(jax.random.key(0), len(sizes) - 1)
    return [
        (jax.nn.initializers.he_normal()(key, shape), jnp.zeros(shape[1]))
        for key, shape in zip(keys, pairwise(sizes), strict=True)
    ]


def scores(layers: Layers, images: jax.Array) -> jax.Array:
    (w1, b1), (w2, b2) = layers
    return jax.nn.relu(images.reshape(len(images), -1) @ w1 + b1) @ w2 + b2


def loss(layers: Layers, batch: Batch) -> jax.Array:
    log_chances = jax.nn.log_softmax(scores(layers, batch["image"]))
    return -jnp.take_along_axis(log_chances, batch["label"][:, None], axis=1).mean()


def learn(layers: Layers, batch: Batch, rate: float) -> Any:
    return jax.tree.map(
        lambda old, slope: old - rate * slope, layers, jax.grad(loss)(layers, batch)
    )


def count(layers: Layers, batch: Batch) -> jax.Array:
    """The right answers and the real rows. "_valid" is false where a row is padding."""
    hits = scores(layers, batch["image"]).argmax(axis=1) == batch["label"]
    return jnp.array([(hits & batch["_valid"]).sum(), batch["_valid"].sum()])


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--epochs", default=5, type=click.IntRange(1), help="Passes over the data.")
@click.option("--batch-size", default=128, type=click.IntRange(1), help="Rows in a batch.")
@click.option("--rate", default=0.1, help="The learning rate.")
@click.option("--workers", type=click.IntRange(0), help="Processes; by default one for each CPU.")
def main(folder: Path, epochs: int, batch_size: int, rate: float, workers: int | None) -> None:
    """Train on the shards that mnist_to_shards.py wrote to FOLDER."""
    train, test = mnist(folder, "train"), mnist(folder, "test")
    layers = new_layers(28 * 28, 500, 10)
    jit_learn, jit_count = jax.jit(learn), jax.jit(count)

    # Training can do without its last short batch. A test needs every record, so it pads that.
    with (
        sl.Loader(train, batch_size, shuffle=10_000, last="drop", workers=workers) as train_loader,
        sl.Loader(test, batch_size, last="pad", workers=0) as test_loader,
    ):
        for epoch in range(1, epochs + 1):
            for batch in train_loader:
                layers = jit_learn(layers, batch, rate)  # it takes NumPy's arrays as they are

            right, rows = jnp.stack([jit_count(layers, b) for b in test_loader]).sum(0).tolist()
            print(f"epoch {epoch}: test accuracy {right / rows:.2%} on {rows:,} records")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
