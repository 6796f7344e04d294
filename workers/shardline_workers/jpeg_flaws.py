"""Tells a JPEG's harmless flaws from damage, by its marker segments.

libjpeg warns of both, fills in what is lost, and reports only its first warning. So the harmless
flaws are removed here, and any warning that remains means damage.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.native import _core

from .extras import require

_DHT, _EOI, _SOS, _JFIF, _ADOBE, _COMMENT = 0xC4, 0xD9, 0xDA, 0xE0, 0xEE, 0xFE
_BASELINE, _ARITHMETIC, _PROGRESSIVE, _LOSSLESS = (0xC0, 0xC1), (0xC9,), (0xC2, 0xCA), (0xC3, 0xCB)
_FRAMES = (*_BASELINE, *_ARITHMETIC, *_PROGRESSIVE, *_LOSSLESS)
_METADATA = {*range(0xE0, 0xF0), _COMMENT} - {_JFIF, _ADOBE}  # those two give the colour space
_COEFFICIENTS = 64
# Not a stuffed zero, a fill byte, or a marker that has no segment, such as a restart.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")


class _Segment(NamedTuple):
    marker: int
    body: Any  # what follows its length
    end: int


def _segments(data: Any) -> Iterator[_Segment]:
    """Up to the end marker, passing over scans and stray bytes as libjpeg does."""
    at = 2
    while found := _MARKER.search(data, at):
        at = found.end()
        if (marker := data[at - 1]) == _EOI:
            return
        end = at + max(2, int.from_bytes(data[at : at + 2]))
        yield _Segment(marker, data[at + 2 : end], end)
        at = end


def has_all_scans(data: Any) -> bool:
    """Whether the scans give every bit of every component, which libjpeg does not check."""
    missing: dict[int, int] = {}  # by component, a bit for each coefficient
    progressive = False
    for marker, body, _ in _segments(data):
        if marker in _FRAMES:
            missing = dict.fromkeys(body[6::3], 2**_COEFFICIENTS - 1)
            progressive = marker in _PROGRESSIVE
        elif marker == _SOS and len(body) > 3:
            first, last, bits = body[-3:] if progressive else (0, _COEFFICIENTS - 1, 0)
            if bits & 15:  # a later scan gives the lowest bits
                continue
            if not progressive and body[0] >= len(missing):
                return True
            for component in missing.keys() & body[1:-3:2]:
                missing[component] &= ~((2 << last) - (1 << first))
            if not any(missing.values()):
                return True
    return False


def is_baseline(data: Any) -> bool:
    """Whether it is sequential and Huffman coded in one scan, which the cropper can check."""
    markers = [marker for marker, *_ in _segments(data) if marker in (*_FRAMES, _SOS)]
    return len(markers) == 2 and markers[0] in _BASELINE


def is_lossless(data: Any) -> bool:
    """libjpeg can't shrink or convert such an image, and simplejpeg overruns its buffer trying."""
    frames = (marker for marker, *_ in _segments(data) if marker in _FRAMES)
    return next(frames, None) in _LOSSLESS


def tidied(data: Any, unpadded: slice = slice(0)) -> bytes:
    """Without metadata and stray bytes, and with valid values in the fields that libjpeg ignores.

    The scans that `unpadded` selects lose the zeros at their ends.
    """
    segments = [segment for segment in _segments(data) if segment.marker not in _METADATA]
    markers = [segment.marker for segment in segments]
    frame = next((segment for segment in segments if segment.marker in _FRAMES), None)
    scan_ends = {segment.end for segment in [s for s in segments if s.marker == _SOS][unpadded]}
    parts = [b"\xff\xd8", b"" if _DHT in markers else _standard_tables()]
    for segment in segments:
        parts.append(_packed(segment.marker, _valid_body(segment, frame)))
        if segment.marker == _SOS:
            if not (following := _MARKER.search(data, segment.end)):
                return b"".join([*parts, data[segment.end :]])  # cut short, and must stay so
            scan = bytes(data[segment.end : following.start()])
            parts.append(_unpadded(scan) if segment.end in scan_ends else scan)
    return b"".join([*parts, b"\xff\xd9"])


def repairs(data: Any, height: int, width: int) -> Iterator[bytes]:
    """Versions that may lack the harmless flaws, with nothing made up for what is lost."""
    tidy = tidied(data)
    if checked := checked_baseline(tidy, height, width):
        yield checked
    else:
        # Where other scans end is unknown, and their own last bytes may be zeros too.
        yield from dict.fromkeys([tidy, tidied(data, slice(-1, None)), tidied(data, slice(None))])


def checked_baseline(data: Any, height: int, width: int) -> bytes | None:
    """Without the padding in its scan, or None if it is damaged or not baseline."""
    cropped = _core.crop_jpeg(data, 0, 0, width, height)
    return cropped[0] if cropped else None


def _valid_body(segment: _Segment, frame: _Segment | None) -> bytes:
    body = bytes(segment.body)
    if segment.marker == _JFIF and body.startswith(b"JFIF\0") and len(body) > 5:
        return body[:5] + b"\1" + body[6:]  # the major version
    if frame and segment.marker == _ADOBE and body.startswith(b"Adobe") and any(body[11:12]):
        return body[:11] + (b"\2" if frame.body[5:6] == b"\4" else b"\1")  # YCCK or YCbCr
    if frame and segment.marker == _SOS and frame.marker in (*_BASELINE, *_ARITHMETIC):
        return body[:-3] + bytes([0, _COEFFICIENTS - 1, 0])
    return body


def _unpadded(scan: bytes) -> bytes:
    scan = scan.rstrip(b"\xff").rstrip(b"\0")
    return scan + b"\0" if scan.endswith(b"\xff") else scan  # that zero was stuffing


def _packed(marker: int, body: bytes) -> bytes:
    return bytes([0xFF, marker]) + (2 + len(body)).to_bytes(2) + body


@cache
def _standard_tables() -> bytes:
    """Frames of Motion JPEG leave out these Huffman tables."""
    sample = require("simplejpeg", "image").encode_jpeg(np.zeros((1, 1, 3), np.uint8))
    return b"".join(_packed(_DHT, body) for marker, body, _ in _segments(sample) if marker == _DHT)
