"""A dataset of each source, with the ids 0, 1, 2, ... in the column "id"."""

import gzip
import os
from contextlib import contextmanager

import numpy as np
import PIL.Image

import shardline as sl

FIELDS = {"id": sl.Raw("uint8", ()), "rest": sl.Raw("uint8", (4,), 1)}


def save_image(path, value=0, size=(4, 6), kind="PNG"):
    """Of one shade of grey."""
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.full((*size, 3), value, np.uint8)).save(path, kind)
    return path


@contextmanager
def keeping_mtime(path):
    """As `cp -p` would. The ctime moves on, however coarse the clock is."""
    before = path.stat()
    yield
    while (now := path.stat()).st_ctime_ns == before.st_ctime_ns or (
        now.st_mtime_ns != before.st_mtime_ns
    ):
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def fixed_records(numbers):
    return b"".join(bytes([number]) * 5 for number in numbers)


def write_sources(folder, count):
    for name, encode in (("fixed", bytes), ("gzip", gzip.compress)):
        (folder / name).mkdir(parents=True)
        for shard, numbers in enumerate([range(7), range(0), range(7, count)]):
            contents = b"HEAD" + fixed_records(numbers) + b"FT"
            (folder / name / f"part-{shard}").write_bytes(encode(contents))
    for number in range(count):
        save_image(folder / "images" / f"class-{number // 10}" / f"{number:03}.png", number)
    np.save(folder / "ids.npy", np.arange(count))


def shade_as_id(row):
    return {"id": row["image"][0, 0, 0], "label": row["label"]}


def open_source(kind, folder, transform=(), outputs=None):
    more = {"transform": list(transform), "outputs": outputs}
    if kind in ("fixed", "gzip"):
        return sl.Dataset.from_fixed(folder / kind, 5, FIELDS, 4, 2, **more)
    if kind == "images":
        more["transform"].insert(0, shade_as_id)
        return sl.Dataset.from_images(folder / kind, **more)
    numbers = np.load(folder / "ids.npy", mmap_mode="r" if kind == "mapped" else None)
    return sl.Dataset.from_arrays({"id": numbers, "text": list(map(str, numbers))}, **more)
