"""Prints what a transform that imports torch for itself draws. Arguments: shards, workers."""

import json
import sys

import shardline as sl


def draw(row):
    import torch

    return {"draw": torch.rand(()).item()}


if __name__ == "__main__":
    dataset = sl.Dataset(sys.argv[1], transform=draw)
    with sl.Loader(dataset, 50, workers=int(sys.argv[2])) as loader:
        print(json.dumps([value for batch in loader for value in batch["draw"].tolist()]))
