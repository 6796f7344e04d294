"""Writes TIFF, PNG and PPM files in layouts that Pillow can't write."""

import struct
import zlib

import numpy as np

from .images import png_of

GREY, RGB, CMYK = 1, 2, 5
UNSPECIFIED, PREMULTIPLIED, ALPHA = 0, 1, 2


def tiff(pixels, photometric=RGB, extra=(), planar=False, order="<", deflate=False):
    """Pillow writes few of these layouts."""
    height, width, bands = pixels.shape
    stored = pixels.astype(pixels.dtype.newbyteorder(order))
    strips = [plane.tobytes() for plane in (stored.transpose(2, 0, 1) if planar else [stored])]
    strips = [zlib.compress(strip) if deflate else strip for strip in strips]
    sizes = list(map(len, strips))
    tags = {
        256: [width],
        257: [height],
        258: [8 * pixels.itemsize] * bands,
        259: [8 if deflate else 1],
        262: [photometric],
        273: np.cumsum([8, *sizes[:-1]]),
        277: [bands],
        279: sizes,
        284: [1 + planar],
        338: extra,
        339: [1 + "uif".index(pixels.dtype.kind)] * bands,
    }
    body, entries = b"".join(strips), []
    for tag, values in tags.items():
        packed = struct.pack(f"{order}{len(values)}H", *values)
        if len(values) > 2:
            body, packed = body + packed, struct.pack(f"{order}I", 8 + len(body))
        if len(values):
            entries.append(struct.pack(f"{order}HHI4s", tag, 3, len(values), packed))
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


def png(pixels):
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels)
    return png_of(*pixels.shape[1::-1], 16, [0, 4, 2, 6][pixels.shape[2] - 1], lines)


def ppm(pixels, top=65535):
    height, width, bands = pixels.shape
    header = b"P%d\n%d %d\n%d\n" % (5 if bands == 1 else 6, width, height, top)
    return header + pixels.astype(">u2").tobytes()


def plain_ppm(pixels):
    return b"P3 7 5 65535 " + " ".join(map(str, pixels.ravel())).encode()
