"""Reads a TIFF's tags to detect layouts of which Pillow would silently drop bands or pages.

A *band* is a channel. `image` is always an opened Pillow image, and `data` is its file's bytes.
"""

import io
import re
import struct
import warnings
from typing import Any

from ..extras import require

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF

_SUBFILE, _WIDTH, _BITS, _PHOTOMETRIC, _DESCRIPTION, _BANDS = 254, 256, 258, 262, 270, 277
_PLANAR, _EXTRA_SAMPLES, _SAMPLE_FORMAT, _SLICES = 284, 338, 339, 32997
_THUMBNAIL_OR_MASK = 1 | 4
_RGB, _SHORT, _SIGNED = 2, 3, 2
_UNSPECIFIED, _PREMULTIPLIED, _ALPHA = 0, 1, 2
_COLOURS = {_RGB: 3, 5: 4, 6: 3, 8: 3}  # bands of RGB, CMYK, YCbCr and Lab


def bits(image: Any) -> int:
    """The number of bits per sample, in the widest band."""
    return int(max(image.tag_v2.get(_BITS, (1,))))


def is_signed(image: Any) -> bool:
    return _SIGNED in image.tag_v2.get(_SAMPLE_FORMAT, ())


def is_inverted(image: Any) -> bool:
    """Whether 0 is white, so that Pillow inverts grey values of up to 8 bits."""
    return bool(image.tag_v2.get(_PHOTOMETRIC, 0) == 0)


def has_fourth_band(image: Any) -> bool:
    """Whether it is RGB and one more band that is not alpha, such as near infrared."""
    tags = image.tag_v2
    layout = tags.get(_PHOTOMETRIC), tags.get(_BANDS), tags.get(_EXTRA_SAMPLES)
    return layout == (_RGB, 4, (_UNSPECIFIED,))


def with_band_as_alpha(image: Any, data: Any) -> bytes:
    """The file with its fourth band declared as alpha, which Pillow reads as it is stored."""
    file, start = bytes(data), image.tag_v2.offset
    entry = ("<" if file[:2] == b"II" else ">") + ("HHQH" if b"+" in file[:4] else "HHIH")
    old, new = (struct.pack(entry, _EXTRA_SAMPLES, _SHORT, 1, n) for n in (_UNSPECIFIED, _ALPHA))
    return file[:start] + file[start:].replace(old, new, 1)


def unreadable(image: Any, data: Any) -> str | None:
    """Describe what Pillow would drop or misread in this TIFF, or return None."""
    tags = image.tag_v2
    bands, extra = tags.get(_BANDS, 1), tags.get(_EXTRA_SAMPLES, ())
    colours = _COLOURS.get(tags.get(_PHOTOMETRIC), 1)
    if _is_stack(tags, data):
        return "several pages"
    if bands > colours + 1 or (bands > colours and _UNSPECIFIED in extra):
        return f"{bands} bands"
    if bands > 1 and tags.get(_PLANAR, 1) != 1 and (bits(image) > 8 or colours == 1):
        return f"{bands} planes of {bits(image)} bits"
    if bands > 1 and bits(image) > 8 and (colours != 3 or _PREMULTIPLIED in extra):
        return f"{bits(image)}-bit colour that is not plain RGB or RGBA"
    return None


def _is_stack(tags: Any, data: Any) -> bool:
    """Whether the TIFF has several pages or slices, not counting thumbnails and masks."""
    # ImageJ may give only the first page a directory.
    counted = re.match(r"(?s)ImageJ=.*\nimages=(?!1\n)", str(tags.get(_DESCRIPTION)))
    if counted or tags.get(_SLICES, 1) != 1:
        return True
    file, seen, at = io.BytesIO(data), {0, tags.offset}, tags.next
    header = file.read(16 if b"+" in bytes(data[:4]) else 8)
    while at not in seen and at < len(data):
        seen.add(file.seek(at))
        page = require("PIL.TiffImagePlugin", "image").ImageFileDirectory_v2(header)
        with warnings.catch_warnings(action="ignore"):  # a broken link warns, but is not a page
            page.load(file)
        if _WIDTH in page and not page.get(_SUBFILE, 0) & _THUMBNAIL_OR_MASK:
            return True
        at = page.next
    return False
