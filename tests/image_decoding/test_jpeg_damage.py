"""A damaged JPEG is a bad record, and one with a harmless flaw has the clean file's pixels."""

import re
import struct

import numpy as np
import pytest
import simplejpeg
from PIL import Image

import shardline as sl
from shardline import ops
from support import plain
from support.images import dataset_of, decoded, encoded, photograph, whole

DHT, SOS, EOI = b"\xff\xc4", b"\xff\xda", b"\xff\xd9"
PICTURE = Image.frombytes("CMYK", (160, 120), photograph(120, 160)[..., [0, 1, 2, 0]].tobytes())
CLEAN = {
    kind: encoded(PICTURE.convert(mode), "JPEG", quality=92, **options)
    for kind, (mode, options) in {
        "baseline": ("RGB", {}),
        "grey": ("L", {"optimize": True}),
        "restarts": ("RGB", {"restart_marker_rows": 1}),
        "progressive": ("RGB", {"progressive": True}),
        "CMYK": ("CMYK", {}),
        "progressive CMYK": ("CMYK", {"progressive": True}),
        "rare subsampling": ("CMYK", {"subsampling": 2}),
    }.items()
}
CROP = ops.CenterCrop("x", size=(20, 30))
READS = {
    "whole": [sl.Image()],
    "grey": [sl.Image(1)],
    "uint16": [sl.Image(dtype="uint16")],
    "cropped": [sl.Image(), CROP],
    "shrunk": [sl.Image(), ops.Resize("x", size=(12, 16))],
}


def before(marker, data, extra):
    at = data.rindex(marker)
    return data[:at] + extra + data[at:]


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def with_segment(data, *arguments):
    return data[:2] + segment(*arguments) + data[2:]


def stray(data):
    return before(SOS, data.replace(DHT, b"\0ab" + DHT, 1), b"cd")


def last_scan(data, share):
    return int(data.rindex(SOS) * (1 - share) + len(data) * share)


FLAWS = {
    "stray bytes": stray,
    "padding": lambda data: before(EOI, data, bytes(300)),
    "fill bytes": lambda data: before(EOI, data, b"\xff" * 30),
    "a second image behind": lambda data: data + b"trailer" + data[:2000],
    "a thumbnail": lambda data: with_segment(stray(data), 0xE1, CLEAN["grey"]),
    "a new JFIF version": lambda data: with_segment(data, 0xE0, b"JFIF\0\2" + bytes(8)),
    "a broken profile": lambda data: with_segment(data, 0xE2, b"ICC_PROFILE\0\7\1profile"),
    "several": lambda data: before(EOI, stray(data), bytes(50)) + b"trailer",
}


def flawed(kind):
    data = CLEAN[kind]
    yield from (flaw(data) for flaw in FLAWS.values())
    if "progressive" in kind:
        yield before(DHT, data, bytes(50))  # which follows a scan
        return
    end = data.index(SOS) + 2 + data[data.index(SOS) + 3]
    yield data[: end - 3] + bytes(3) + data[end:]  # no range of coefficients, as from some phones
    yield before(EOI, data, b"leftover")
    if kind == "restarts":  # as from a webcam: padded intervals, and no Huffman tables
        padded = re.sub(rb"(?=\xff[\xd0-\xd7])", bytes(3), data)
        yield padded[: data.index(DHT)] + padded[data.index(b"\xff\xdd") :]


@pytest.mark.parametrize("read", ["whole", "grey", "uint16", "cropped"])
@pytest.mark.parametrize("kind", CLEAN)
def test_a_harmless_flaw_changes_no_pixel(tmp_path, kind, read):
    clean, *others = decoded(tmp_path, [CLEAN[kind], *flawed(kind)], *READS[read])
    assert [np.array_equal(image, clean) for image in others] == [True] * len(others)


def damaged(kind):
    data = CLEAN[kind]
    middle, late = last_scan(data, 0.5), last_scan(data, 0.9)
    yield data[:middle] + EOI
    yield data[:late] + EOI
    yield data[:middle] + data[late:]
    yield data[:-2] + data[middle:]
    yield data[:late] + bytes(50_000) + EOI  # zeros that give blocks, and then look like padding
    yield data[:-30] + b"\xff\x00" * 14 + EOI  # no Huffman code is all ones
    yield data[:middle] + b"\xff\xd3" + data[middle:]
    if kind == "restarts":
        yield data.replace(b"\xff\xd5", b"\xff\xd6")
        yield before(b"\xff\xd5", data, data[late - 200 : late])
    if "progressive" in kind:
        starts = [found.start() for found in re.finditer(DHT, data)][2:]
        yield from (data[:start] + EOI for start in starts)
        yield data[: starts[1]] + data[starts[2] :]


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("kind", CLEAN)
def test_damage_makes_a_bad_record_even_behind_a_harmless_flaw(tmp_path, kind, read):
    flaws = [bytes, stray, FLAWS["a new JFIF version"], FLAWS["a broken profile"]]
    files = [CLEAN[kind], *(flaw(data) for data in damaged(kind) for flaw in flaws)]
    dataset = dataset_of(tmp_path, files, *READS[read])
    assert whole(dataset, skip_errors=len(files))["id"].tolist() == [0]
    with pytest.raises(sl.SchemaError, match=r"record 1 .*is damaged \(.+\). Replace it"):
        whole(dataset)


@pytest.mark.parametrize("kind", ["baseline", "grey", "restarts", "CMYK"])
def test_a_crop_is_refused_exactly_where_the_whole_image_is(tmp_path, kind):
    data, rng, files = CLEAN[kind], np.random.default_rng(0), []
    for size in [1, 4, 100] * 25:
        # What damage to the last blocks leaves over can pass for stray bytes.
        at = int(rng.integers(data.index(SOS) + 20, len(data) - 500))
        files += [data[:at] + new + data[at + size :] for new in (bytes(size), rng.bytes(size))]
    fused, apart = (
        whole(dataset_of(tmp_path, files, sl.Image(), *first, CROP), skip_errors=len(files))
        for first in ([], [ops.Cast("x", dtype="uint8")])
    )
    assert plain(fused) == plain(apart)
    assert 0 < len(fused["id"]) < len(files)
    for number in fused["id"]:
        simplejpeg.decode_jpeg(files[number])  # which raises at any warning


def test_a_lossless_jpeg_is_decoded_at_its_full_size(tmp_path):
    # Grey of 128 throughout: each pixel has the one-bit code for no difference.
    frame = segment(0xC3, struct.pack(">BHHB", 8, 120, 160, 1) + b"\1\x11\0")
    table, scan = segment(0xC4, b"\0\1" + bytes(16)), segment(0xDA, b"\1\1\0\1\0\0")
    data = b"\xff\xd8" + frame + table + scan + bytes(120 * 160 // 8) + EOI
    for read in ("whole", "grey", "shrunk"):
        assert (decoded(tmp_path, [data], *READS[read])[0] == 128).all()
    assert (decoded(tmp_path, [data], sl.Image(1), *READS["shrunk"][1:]) == 128).all()
    with pytest.raises(sl.SchemaError, match="is damaged"):
        decoded(tmp_path, [data[:1000] + EOI], sl.Image())
