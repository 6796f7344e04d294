"""What the workloads' records hold: each function yields one dataset's distinct records."""

import gzip
import io
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

# An Example's features, or the bytes of a fixed-length record.
Record = dict[str, bytes | ArrayLike] | bytes

FASHION_IMAGES = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")
FASHION_LABELS = FASHION_IMAGES.with_name("train-labels-idx1-ubyte.gz")
MNIST_PIXELS = 28 * 28

PHOTOS = Path("/usr/share/backgrounds/mate/nature")
CIFAR_PLANES = (3, 32, 32)
CIFAR_RECORD_BYTES = 1 + 3 * 32 * 32
JPEG_KEY, JPEG_LABEL_KEY = "image/encoded", "image/class/label"
SMALL_SIDE = 256

DENSE_KEYS = tuple(f"f{number}" for number in range(13))
CATEGORY_KEYS = tuple(f"c{number}" for number in range(26))

VOCABULARY = 50_257


def mnist() -> Iterator[Record]:
    """Fashion-MNIST's 60,000 training images, as raw bytes."""
    images = _read_idx(FASHION_IMAGES).reshape(-1, MNIST_PIXELS)
    for image, label in zip(images, _read_idx(FASHION_LABELS), strict=True):
        yield {"image_raw": image.tobytes(), "label": label, "pixels": MNIST_PIXELS}


def cifar() -> Iterator[Record]:
    """Crops of photographs in CIFAR-10's binary format: a label byte, then a plane per colour."""
    _, height, width = CIFAR_PLANES
    photos = [photo.reduce(8) for photo in _photos()]
    crops = _crops(photos, width, height, np.random.default_rng(0))
    for row, pixels in enumerate(islice(crops, 10_000)):
        yield bytes([row % 10]) + pixels.transpose(2, 0, 1).tobytes()


def jpeg() -> Iterator[dict[str, Any]]:
    """Crops of photographs like ImageNet's: 500 by 375 pixels, in about 110 KB."""
    rng = np.random.default_rng(0)
    for row, pixels in enumerate(islice(_crops(_photos(), 500, 375, rng), 1_024)):
        file = _noisy_jpeg(pixels, rng, quality=96, subsampling="4:4:4" if row % 4 else "4:2:0")
        yield {JPEG_KEY: file, JPEG_LABEL_KEY: row % 1_000}


def small_jpeg() -> Iterator[Record]:
    """The records of `jpeg`, as `ops.Resize(size=256)` and `ops.Encode(quality=90)` store them.

    Pillow does the work, so that the files are independent of Shardline.
    """
    for record in jpeg():
        picture = Image.open(io.BytesIO(record[JPEG_KEY]))
        width, height = (side * SMALL_SIDE // min(picture.size) for side in picture.size)
        small = picture.resize((width, height), Image.Resampling.BILINEAR)
        small.save(stored := io.BytesIO(), "JPEG", quality=90, subsampling="4:2:0")
        yield record | {JPEG_KEY: stored.getvalue()}


def frames(side: int) -> Iterator[bytes]:
    """Endless square crops of photographs, with the defaults of TensorFlow's JPEG encoder."""
    rng = np.random.default_rng(0)
    for pixels in _crops(_photos(), side, side, rng):
        yield _noisy_jpeg(pixels, rng, quality=95, subsampling="4:2:0")


def tabular() -> Iterator[dict[str, Any]]:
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


def strings() -> Iterator[Record]:
    """The rows of `tabular` with each category as eight hexadecimal digits, as in Criteo's logs."""
    for row in tabular():
        yield row | {key: b"%08x" % row[key] for key in CATEGORY_KEYS}


def tokens() -> Iterator[Record]:
    """Random texts of 8 to 1,024 tokens, with the skewed frequencies of natural language."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(mean=5.8, sigma=0.7, size=20_000).clip(8, 1024).astype(int)
    for row, length in enumerate(lengths):
        yield {"tokens": rng.zipf(1.1, size=length) % VOCABULARY, "label": row % 2}


def _noisy_jpeg(
    pixels: NDArray[np.uint8], rng: np.random.Generator, *, quality: int, subsampling: str
) -> bytes:
    # Wallpapers are smooth, so without noise they would be too small and too quick to decode.
    noise = rng.normal(scale=6, size=(*pixels.shape[:2], 1))
    picture = Image.fromarray(np.clip(pixels + noise, 0, 255).astype(np.uint8))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality, subsampling=subsampling)
    return file.getvalue()


def _photos() -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in sorted(PHOTOS.glob("*.jpg"))]


def _crops(
    photos: list[Image.Image], width: int, height: int, rng: np.random.Generator
) -> Iterator[NDArray[np.uint8]]:
    """Endless pictures of one size, each from 40 to 80% of the width of the next photograph."""
    for photo in cycle(photos):
        across = int(rng.uniform(0.4, 0.8) * photo.width)
        down = min(across * height // width, photo.height)
        left = int(rng.integers(photo.width - across, endpoint=True))
        top = int(rng.integers(photo.height - down, endpoint=True))
        box = (left, top, left + across, top + down)
        yield np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR, box))


def _read_idx(path: Path) -> NDArray[np.uint8]:
    """The values of a gzipped IDX file, whose fourth byte counts the 32-bit sizes that follow."""
    content = gzip.decompress(path.read_bytes())
    return np.frombuffer(content, np.uint8, offset=4 + 4 * content[3])
