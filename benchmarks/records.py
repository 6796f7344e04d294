"""What the workloads' records hold: each function yields one dataset's distinct records."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Record = dict[str, bytes | ArrayLike]

FASHION_IMAGES = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")
FASHION_LABELS = FASHION_IMAGES.with_name("train-labels-idx1-ubyte.gz")
MNIST_PIXELS = 28 * 28

DENSE_KEYS = tuple(f"f{number}" for number in range(13))
CATEGORY_KEYS = tuple(f"c{number}" for number in range(26))

VOCABULARY = 50_257


def mnist() -> Iterator[Record]:
    """Fashion-MNIST's 60,000 training images, as raw bytes."""
    images = _read_idx(FASHION_IMAGES).reshape(-1, MNIST_PIXELS)
    for image, label in zip(images, _read_idx(FASHION_LABELS), strict=True):
        yield {"image_raw": image.tobytes(), "label": label, "pixels": MNIST_PIXELS}


def tabular() -> Iterator[Record]:
    """Random rows shaped like a click log: 40 small features, so the cost is in the keys."""
    count = 50_000
    rng = np.random.default_rng(0)
    columns: dict[str, NDArray[Any]] = {"label": np.arange(count) % 2}
    for key in DENSE_KEYS:
        columns[key] = rng.lognormal(size=count)
    # Each column has twice the categories of the last, so varints run from one to five bytes.
    for bits, key in enumerate(CATEGORY_KEYS, start=4):
        columns[key] = rng.integers(1 << bits, size=count)
    for row in range(count):
        yield {key: column[row] for key, column in columns.items()}


def tokens() -> Iterator[Record]:
    """Random texts of 8 to 1,024 tokens, with the skewed frequencies of natural language."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(mean=5.8, sigma=0.7, size=20_000).clip(8, 1024).astype(int)
    for row, length in enumerate(lengths):
        yield {"tokens": rng.zipf(1.1, size=length) % VOCABULARY, "label": row % 2}


def _read_idx(path: Path) -> NDArray[np.uint8]:
    """The values of a gzipped IDX file, whose fourth byte counts the 32-bit sizes that follow."""
    content = gzip.decompress(path.read_bytes())
    return np.frombuffer(content, np.uint8, offset=4 + 4 * content[3])
