"""Makes a loader first and imports JAX afterwards, as a notebook may."""

import sys

import shardline as sl


def main(shards):
    loader = sl.Loader(shards, 4, workers=0)

    import jax

    print(jax.jit(lambda batch: batch["tokens"].values.sum())(next(iter(loader))))


if __name__ == "__main__":
    main(sys.argv[1])
