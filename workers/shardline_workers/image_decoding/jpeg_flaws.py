"""Tells a JPEG's harmless flaws, such as stray bytes, from damage that loses pixels.

libjpeg warns about both, fills in what is lost, and reports only its first warning. So this module
rewrites the file's marker segments without the harmless flaws, and any warning that remains means
damage. A *scan* is a run of compressed pixel data; a progressive JPEG has several.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.native import _core

from ..extras import require

_DHT, _EOI, _SOS, _JFIF, _ADOBE, _COMMENT = 0xC4, 0xD9, 0xDA, 0xE0, 0xEE, 0xFE
_BASELINE, _ARITHMETIC, _PROGRESSIVE, _LOSSLESS = (0xC0, 0xC1), (0xC9,), (0xC2, 0xCA), (0xC3, 0xCB)
_FRAMES = {*_BASELINE, *_ARITHMETIC, *_PROGRESSIVE, *_LOSSLESS}
_METADATA = {*range(0xE0, 0xF0), _COMMENT} - {_JFIF, _ADOBE}  # those two give the colour space
_COEFFICIENTS = 64
_ALL_COEFFICIENTS = bytes([0, 63, 0])  # a scan header's first, last, and bits left out
# The end marker, or one with room for its length. Not a stuffed zero, a fill byte or a restart.
_MARKER = re.compile(rb"\xff(?:\xd9|[^\x00\x01\xd0-\xd7\xff](?=..))", re.DOTALL)


class Scans(NamedTuple):
    """What a JPEG's headers say about its scans."""

    complete: bool  # the scans cover every bit of every component; libjpeg doesn't check this
    baseline: bool = False  # one scan, sequential and Huffman coded, which the cropper can check
    lossless: bool = False  # simplejpeg can't convert its colours, and crashes when downscaling it


def _segments(data: Any) -> Iterator[tuple[int, int, int]]:
    """Yield each segment's marker, body start and body end, skipping scans and stray bytes."""
    end = 2
    while found := _MARKER.search(data, end):
        at = found.end()
        if (marker := data[at - 1]) == _EOI:
            return
        end = at + (data[at] << 8 | data[at + 1])
        yield marker, at + 2, end


def scans_of(data: Any) -> Scans:
    """Check the scans from their headers, without decoding them."""
    frame, components = 0, b""
    missing: dict[int, int] = {}  # by component, a bit for each missing coefficient
    for marker, start, end in _segments(data):
        if marker in _FRAMES and not frame:
            frame, components = marker, data[start + 6 : end : 3]
        elif marker == _SOS and len(body := data[start:end]) > 3:
            if frame not in _PROGRESSIVE and body[0] >= len(components):
                return Scans(True, frame in _BASELINE, frame in _LOSSLESS)
            missing = missing or dict.fromkeys(components, 2**_COEFFICIENTS - 1)
            first, last, bits = body[-3:] if frame in _PROGRESSIVE else _ALL_COEFFICIENTS
            if bits & 15:  # a later scan gives the lowest bits
                continue
            for component in missing.keys() & body[1:-3:2]:
                missing[component] &= ~((2 << last) - (1 << first))
            if not any(missing.values()):
                return Scans(True, lossless=frame in _LOSSLESS)
    return Scans(False)


def cleaned(data: Any, unpadded: slice = slice(0)) -> bytes:
    """The JPEG without metadata or stray bytes, and with valid values where libjpeg ignores them.

    Trailing zeros are removed from the scans that `unpadded` selects.
    """
    segments = [(m, bytes(data[start:end]), end) for m, start, end in _segments(data)]
    frame = next(((m, body) for m, body, _ in segments if m in _FRAMES), (0, b""))
    to_unpad = {*[end for marker, _, end in segments if marker == _SOS][unpadded]}
    has_tables = any(marker == _DHT for marker, _, _ in segments)
    parts = [b"\xff\xd8", b"" if has_tables else _standard_tables()]
    for marker, body, end in segments:
        if marker not in _METADATA:
            parts.append(_packed(marker, _valid_body(marker, body, *frame)))
        if marker == _SOS:
            if not (following := _MARKER.search(data, end)):
                return b"".join([*parts, data[end:]])  # cut short, and must stay so
            scan = bytes(data[end : following.start()])
            parts.append(_unpadded(scan) if end in to_unpad else scan)
    return b"".join([*parts, b"\xff\xd9"])


def repairs(data: Any, height: int, width: int) -> Iterator[bytes]:
    """Yield versions of the JPEG to retry, with harmless flaws removed and no data made up."""
    clean = cleaned(data)
    if checked := checked_baseline(clean, height, width):
        yield checked
    else:
        # In other JPEGs a scan's end is unknown, and its trailing zeros may be data, so try both.
        yield from dict.fromkeys(
            [clean, cleaned(data, slice(-1, None)), cleaned(data, slice(None))]
        )


def checked_baseline(data: Any, height: int, width: int) -> bytes | None:
    """Validate a baseline JPEG and remove its scan's padding. None if damaged or not baseline."""
    cropped = _core.crop_jpeg(data, 0, 0, width, height)
    return cropped[0] if cropped else None


def _valid_body(marker: int, body: bytes, frame: int, frame_body: bytes) -> bytes:
    if marker == _JFIF and body.startswith(b"JFIF\0") and len(body) > 5:
        return body[:5] + b"\1" + body[6:]  # the major version
    if marker == _ADOBE and body.startswith(b"Adobe") and any(body[11:12]):
        return body[:11] + (b"\2" if frame_body[5:6] == b"\4" else b"\1")  # YCCK or YCbCr
    if marker == _SOS and frame in (*_BASELINE, *_ARITHMETIC):
        return body[:-3] + _ALL_COEFFICIENTS
    return body


def _unpadded(scan: bytes) -> bytes:
    scan = scan.rstrip(b"\xff").rstrip(b"\0")
    return scan + b"\0" if scan.endswith(b"\xff") else scan  # that zero was stuffing


def _packed(marker: int, body: bytes) -> bytes:
    return bytes([0xFF, marker]) + (2 + len(body)).to_bytes(2) + body


@cache
def _standard_tables() -> bytes:
    """The standard Huffman tables, which Motion JPEG frames leave out."""
    sample = require("simplejpeg", "image").encode_jpeg(np.zeros((1, 1, 3), np.uint8))
    return b"".join(
        _packed(m, sample[start:end]) for m, start, end in _segments(sample) if m == _DHT
    )
