"""Datasets whose files or labels 0.1.0 got wrong. As a script, it records that release's runs."""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import shardline as sl
from support import write_file
from support.recorded_runs import described, first_steps
from support.sources import save_image


def shards(*names):
    for number, name in enumerate(names):
        write_file(f"data/{name}", ({"id": 20 * number + n} for n in range(20)))
    return sl.Dataset("data")


def with_a_copy():
    with sl.Writer("data/train", shards=2) as writer:
        for number in range(40):
            writer.write({"id": number})
    shutil.copy(writer.paths[0], f"{writer.paths[0]}.bak")
    return sl.Dataset("data")


def images(*folders, as_labels=False):
    paths = [Path("images", folder, f"{n}.png") for folder in folders for n in range(12)]
    for shade, path in enumerate(paths):
        save_image(path, shade)
    if as_labels:
        return sl.Dataset.from_images(paths, [path.parent.name for path in paths])
    return sl.Dataset.from_images("images")


# Each writes its files into the working folder.
CHANGED = {
    "shards": {
        "underscore": lambda: shards("0a.tfrecord", "0b.tfrecord", "_0.tfrecord"),
        "copy": with_a_copy,
    },
    "labels": {
        "numbered folders": lambda: images("1", "2", "10"),
        "numbers as text": lambda: images("1", "2", "10", as_labels=True),
        "wrapper": lambda: images("all"),
        "splits": lambda: images("seg_train/sea", "seg_test/sea"),
    },
}


def new_loader(dataset):
    return sl.Loader(dataset, 4, shuffle=8, workers=0)


def checksums(batches):
    return [checksum for _, checksum in described([{"id": b.get("label")} | b for b in batches])]


def record(make):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        loader = new_loader(make())
        first_steps(loop := iter(loader), 1)
        return {"state": loader.state_dict(), "following": checksums(first_steps(loop, 2))}


if __name__ == "__main__":
    makers = CHANGED["shards"] | CHANGED["labels"]
    lines = (f"{json.dumps(name)}: {json.dumps(record(make))}" for name, make in makers.items())
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
