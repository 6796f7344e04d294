"""Pictures, and a short way to send values through ops."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

import shardline as sl
from support import batches, write_file


def noise(*shape, dtype="uint8", seed=0):
    top = 2**16 if dtype == "uint16" else 256
    return np.random.default_rng(seed).integers(top, size=shape).astype(dtype)


def photograph(height, width, seed=0):
    """Like a photograph in what filters care about: a 1/f spectrum, sharp edges and grain."""
    rng = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 1 / 200
    spectra = np.fft.rfft2(rng.normal(size=(4, height, width))) / frequency
    light, *tints = (field / field.std() for field in np.fft.irfft2(spectra, (height, width)))
    pixels = 128 + 35 * light[..., None] + 10 * np.stack(tints, axis=-1)
    y, x = np.ogrid[:height, :width]
    for top, left, radius in rng.random((12, 3)) * (height, width, min(height, width) / 4):
        pixels[np.hypot(y - top, x - left) < radius] += rng.normal(0, 35) + rng.normal(0, 15, 3)
    return pixels.clip(0, 255).astype(np.uint8)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, format, **options)
    return file.getvalue()


def png_of(width, height, depth, colour, lines):
    def part(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    parts = map(part, [header, b"IDAT" + zlib.compress(lines), b"IEND"])
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def by_pillow(data, mode="RGB"):
    return np.atleast_3d(np.array(Image.open(io.BytesIO(data)).convert(mode)))


def dataset_of(folder, values, spec, *transform):
    """The columns are "x", and "id" for each record's number."""
    records = [{"id": number, "x": value} for number, value in enumerate(values)]
    features = {"id": sl.Fixed("int64"), "x": spec}
    return sl.Dataset(write_file(folder / "shard", records), features, transform=transform)


def array_dataset(folder, rows, *transform):
    spec = sl.Raw(rows.dtype, rows.shape[1:])
    return dataset_of(folder, [row.tobytes() for row in rows], spec, *transform)


def whole(dataset, **arguments):
    (batch,) = batches(dataset, 10_000, **arguments)
    return batch


def through(folder, rows, *transform):
    return whole(array_dataset(folder, rows, *transform))["x"]


def decoded(folder, files, spec, *transform):
    return whole(dataset_of(folder, files, spec, *transform))["x"]


def distance(one, other):
    assert np.shape(one) == np.shape(other)
    return np.abs(np.asarray(one, np.float64) - other)
