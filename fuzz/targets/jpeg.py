"""A box of a JPEG has the pixels of the whole image, or both are refused.

An input is four bytes for the box, as shares of the image's sides, and then the JPEG.
"""

import numpy as np
import simplejpeg
from PIL import Image

from shardline_loader.native import _core
from shardline_workers.image_decoding import decoder, jpeg_flaws
from shardline_workers.image_decoding.decoder import Box, ImageDecoder
from shardline_workers.image_decoding.with_pillow import BadImage
from support.images import encoded

from ..inputs import exact

MAX_INPUT_BYTES = 12_000
COVERED = [jpeg_flaws, decoder]
MAX_PIXELS = 2**20  # larger images are not decoded for comparison


def seeds():
    rng = np.random.default_rng(0)
    # From no noise at the left to a lot at the right, for blocks of every length.
    noise = rng.normal(size=(96, 130, 3)) * np.linspace(0, 8, 130)[:, None] ** 2
    pixels = (np.linspace(0, 255, 96)[:, None, None] + noise).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels)
    images = [encoded(image.convert(mode), "JPEG", quality=40) for mode in ("L", "CMYK")]
    images += [simplejpeg.encode_jpeg(pixels, 70, colorsubsampling=s) for s in ("440", "411")]
    images += [
        encoded(image, "JPEG", quality=70, subsampling=subsampling, **options)
        for subsampling in ("4:4:4", "4:2:2", "4:2:0")
        for options in ({}, {"optimize": True}, {"restart_marker_blocks": 5})
    ]
    images.append(encoded(image.resize((400, 400)).convert("L"), "JPEG", quality=10, optimize=True))
    for data in images:
        assert _core.crop_jpeg(data, 0, 0, 1, 1), "a seed must be large enough to be cropped"
        for box in ([0, 0, 40, 40], [100, 150, 60, 30], [255, 255, 0, 0]):
            yield bytes(box) + data
        yield bytes(box) + data[:-2] + bytes(20) + data[-2:]
    yield bytes(box) + encoded(image, "JPEG", quality=40, progressive=True)


def stretch(side, start, length):
    start = side * start // 256
    return start, 1 + (side - start) * length // 256


def pixels_of(jpeg, box=None):
    """None if the image is refused."""
    try:
        image = ImageDecoder(jpeg, 3, "uint8", MAX_PIXELS)
        if box is None:
            return image.decode()
        pixels, part = image.decode_part(box)
    except BadImage:
        return None
    return pixels[int(part.top) :, int(part.left) :][: box.height, : box.width]


def check(data):
    shares, jpeg = data[:4].ljust(4, b"\0"), exact(data[4:])
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(data[4:])
    except (ValueError, KeyError):
        _core.crop_jpeg(jpeg, 0, 0, 1, 1)  # which an ImageDecoder would not call
        height = width = 1
    (x, across), (y, down) = stretch(width, *shares[::2]), stretch(height, *shares[1::2])
    whole, found = pixels_of(jpeg.data), pixels_of(jpeg.data, Box(y, x, down, across))
    assert (found is None) == (whole is None)
    assert whole is None or np.array_equal(found, whole[y:, x:][:down, :across])
