"""Lossless JPEG cropping, against decoding the whole image."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from shardline_loader.native import _core
from support.framed import code_paths
from support.images import encoded

SOF, DHT, SOS = b"\xff\xc0", b"\xff\xc4", b"\xff\xda"
BOX = (40, 50, 30, 20)

either_code = code_paths()


@cache
def encode(width=203, height=157, mode="RGB", **options):
    """Noise over a slope, from none at the left to a lot at the right, for blocks of all kinds."""
    rng = np.random.default_rng(0)
    slope = np.linspace(0, 255, height)[:, None, None] * [1, 0.5, -1, 0.8] + [0, 60, 255, 0]
    noise = rng.normal(size=(height, width, 4)) * np.linspace(0, 9, width)[:, None] ** 2
    pixels = (slope + noise).clip(0, 255).astype(np.uint8)[..., : len(mode)]
    return save(Image.frombytes(mode, (width, height), pixels.tobytes()), **options)


def save(image, quality=92, **options):
    return encoded(image, "JPEG", quality=quality, **options)


def random_boxes(width, height, count):
    """The four corner pixels, then boxes of up to half of each side."""
    rng = np.random.default_rng(1)
    yield from ((x, y, 1, 1) for x in (0, width - 1) for y in (0, height - 1))
    for _ in range(count):
        w, h = (int(rng.integers(1, side // 2 + 1)) for side in (width, height))
        yield int(rng.integers(width - w + 1)), int(rng.integers(height - h + 1)), w, h


def pixels_in(image, x, y, width, height):
    return image[y : y + height, x : x + width]


def decode_box(cropped, x, y, width, height):
    jpeg, left, top = cropped
    return pixels_in(simplejpeg.decode_jpeg(jpeg), x - left, y - top, width, height)


def check_boxes(data, count=40):
    whole = simplejpeg.decode_jpeg(data)
    for box in random_boxes(whole.shape[1], whole.shape[0], count):
        cropped = _core.crop_jpeg(data, *box)
        assert cropped is not None, box
        assert np.array_equal(decode_box(cropped, *box), pixels_in(whole, *box)), box
        height, width, _, _ = simplejpeg.decode_jpeg_header(cropped[0])
        assert width <= box[2] + 64 and height <= box[3] + 32, box


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimize": True},
        {"quality": 100},
        {"quality": 50, "optimize": True},
        {"restart_marker_blocks": 1},
        {"restart_marker_blocks": 7, "optimize": True},
        {"restart_marker_rows": 1},
        {"restart_marker_rows": 3},
    ],
    ids=str,
)
def test_a_box_has_the_pixels_of_the_whole_image(subsampling, options):
    check_boxes(encode(subsampling=subsampling, **options))


@pytest.mark.parametrize("size", [(128, 128), (129, 129), (130, 132), (132, 130), (143, 133)])
def test_partial_mcus_at_the_edges(size):
    check_boxes(encode(*size, subsampling="4:2:0"))


@pytest.mark.parametrize("extra", range(2, 7))
def test_a_box_within_a_narrow_last_column_is_upsampled_alike(extra):
    data, box = encode(128 + extra, subsampling="4:2:0"), (129, 20, extra - 1, 40)
    expected = pixels_in(simplejpeg.decode_jpeg(data), *box)
    assert np.array_equal(decode_box(_core.crop_jpeg(data, *box), *box), expected)


@pytest.mark.parametrize("size", [(2000, 3), (3, 2000), (9, 1000)])
def test_thin_images(size):
    check_boxes(encode(*size, subsampling="4:2:0", quality=100), count=10)


@pytest.mark.parametrize(
    "options",
    [{"mode": "L"}, {"mode": "L", "subsampling": 2}, {"mode": "CMYK"}, {"keep_rgb": True}],
    ids=str,
)
def test_colour_spaces(options):
    check_boxes(encode(**options))


@pytest.mark.parametrize("subsampling", ["440", "411"])
def test_rare_samplings(subsampling):
    pixels = simplejpeg.decode_jpeg(encode(subsampling=0))
    check_boxes(simplejpeg.encode_jpeg(pixels, 92, colorsubsampling=subsampling))


def hill():
    """Neighbouring blocks differ little, even from row to row, but the middle is bright."""
    rng = np.random.default_rng(2)
    pixels = 128 + 110 * np.sin(np.linspace(0, np.pi, 400)) + rng.normal(0, 4, (160, 400))
    return save(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), optimize=True)


def test_a_row_may_start_with_a_difference_that_the_table_lacks():
    check_boxes(hill())


def test_a_code_that_only_a_crops_table_has_is_invalid_in_the_original():
    crop, _, _ = _core.crop_jpeg(hill(), 160, 0, 200, 160)
    assert _core.crop_jpeg(crop, 0, 0, 1, 1) is not None
    # The crop's last table replaces the original's, which comes before it.
    without = crop[: crop.rindex(DHT)] + crop[crop.index(SOS) :]
    assert _core.crop_jpeg(without, 0, 0, 1, 1) is None


@pytest.mark.parametrize(
    ("mode", "options"),
    [("L", {}), ("RGB", {"subsampling": 0, "optimize": True}), ("RGB", {"restart_marker_rows": 9})],
    ids=str,
)
def test_a_large_image_whose_blocks_vary_much_in_length(either_code, mode, options):
    # It is scouted in several rounds, and the flat band has more blocks than a trail holds.
    pixels = np.random.default_rng(4).integers(256, size=(1600, 1400, 3), dtype=np.uint8)
    pixels[300:1300] = 90
    check_boxes(save(Image.fromarray(pixels).convert(mode), quality=60, **options), count=6)


def test_metadata_is_dropped():
    plain = _core.crop_jpeg(encode(), *BOX)
    assert plain is not None
    assert _core.crop_jpeg(encode(comment="a cat", icc_profile=bytes(900)), *BOX) == plain


def test_bytes_after_the_end_are_ignored():
    check_boxes(encode() + b"\xff\x00trailer", count=3)


def changed(data, at, value):
    return data[:at] + bytes([value]) + data[at + 1 :]


def test_other_kinds_of_image_are_declined():
    data = encode()
    frame = data.index(SOF)
    assert _core.crop_jpeg(encode(progressive=True), *BOX) is None
    assert _core.crop_jpeg(changed(data, frame + 1, 0xC9), *BOX) is None  # arithmetic
    assert _core.crop_jpeg(changed(data, frame + 4, 12), *BOX) is None  # 12-bit
    assert _core.crop_jpeg(data[:-2] + data[data.index(SOS) :], *BOX) is None  # two scans
    assert _core.crop_jpeg(b"\x89PNG" + data, *BOX) is None


def test_crops_that_save_nothing_are_declined():
    assert _core.crop_jpeg(encode(), 2, 2, 198, 150) is None
    assert _core.crop_jpeg(encode(24, 24), 0, 0, 4, 4) is None


@pytest.mark.parametrize(
    "box", [(0, 0, 0, 5), (0, 0, 5, 0), (200, 0, 4, 5), (0, 157, 1, 1), (2**32 - 1, 0, 2, 2)]
)
def test_boxes_that_are_empty_or_outside_are_declined(box):
    assert _core.crop_jpeg(encode(), *box) is None


@pytest.mark.parametrize("box", [(-1, 0, 5, 5), (0, 0, 5, 2**32)])
def test_a_box_must_count_pixels(box):
    with pytest.raises(ValueError, match="a box of pixels"):
        _core.crop_jpeg(encode(), *box)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}], ids=str)
def test_an_image_cut_short_is_declined_wherever_the_box_lies(options):
    data = encode(**options)
    for size in [*range(700), *range(700, len(data), 97), len(data) - 2, len(data) - 1]:
        assert _core.crop_jpeg(data[:size], 0, 0, 8, 8) is None, size


def test_a_scan_that_ends_before_the_box_is_declined():
    data = encode()
    assert _core.crop_jpeg(data[: len(data) // 2] + b"\xff\xd9", 0, 150, 5, 5) is None


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 5}], ids=str)
def test_an_invalid_code_is_declined_wherever_the_box_lies(options):
    data, ones = encode(subsampling=0, **options), b"\xff\x00" * 8
    for at in range(len(data) // 20, len(data) - 10, 211):
        damaged = data[:at] + ones + data[at:]
        assert _core.crop_jpeg(damaged, 190, 150, 5, 5) is None, at
        assert _core.crop_jpeg(damaged, *BOX) is None, at


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 5}], ids=str)
def test_the_whole_box_gives_the_original_without_padding(options):
    data = encode(**options)
    padded = re.sub(rb"(?=\xff[\xd0-\xd7\xd9])", bytes(20), data)
    for jpeg in (data, padded, data[:-2] + b"stray" + data[-2:]):
        assert _core.crop_jpeg(jpeg, 0, 0, 203, 157) == (data, 0, 0)
        assert _core.crop_jpeg(jpeg, *BOX) == _core.crop_jpeg(data, *BOX)


def test_a_block_too_many_is_no_padding():
    data = encode(16, 8, mode="L")
    narrower = changed(data, data.index(SOF) + 8, 8)
    assert _core.crop_jpeg(narrower, 0, 0, 8, 8) is None
    flat = save(Image.new("L", (24, 8), 128))  # whose blocks take less than a byte
    assert _core.crop_jpeg(changed(flat, flat.index(SOF) + 8, 8), 0, 0, 8, 8) is None


@pytest.mark.parametrize("block", [0, 1, 100, 200, 300, 398])
@pytest.mark.parametrize("ones", range(44, 52))
def test_a_block_may_fill_up_but_not_run_over(block, ones):
    # In the standard tables: no change of the DC, a coefficient of 1, that after 15 zeros, the end.
    same, one, far_one, end = "00", "001", "11111111111101011", "1010"
    blocks = [same + one * 30 + end] * 400
    blocks[block] = same + one * ones + far_one + (end if ones + 16 < 63 else "")
    bits = "".join(blocks)
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\x00")
    header = encode(160, 160, mode="L")
    data, box = header[: header.index(SOS) + 10] + scan + b"\xff\xd9", (152, 152, 8, 8)
    cropped = _core.crop_jpeg(data, *box)
    if ones + 16 > 63:
        assert cropped is None
    else:
        expected = pixels_in(simplejpeg.decode_jpeg(data), *box)
        assert np.array_equal(decode_box(cropped, *box), expected)


def test_a_restart_out_of_turn_is_declined():
    data = encode(restart_marker_rows=1)
    assert _core.crop_jpeg(data.replace(b"\xff\xd1", b"\xff\xd2"), *BOX) is None


@pytest.mark.parametrize(
    "options", [{"subsampling": 0}, {"optimize": True}, {"restart_marker_blocks": 5}], ids=str
)
def test_a_mutated_image_that_is_cropped_decodes_to_the_same_pixels(options):
    data, rng, compared = encode(**options), np.random.default_rng(3), 0
    for trial in range(500):
        at = int(rng.integers(len(data) if trial % 2 else data.index(SOS) + 14))
        mutated = changed(data, at, int(rng.integers(256)))
        cropped = _core.crop_jpeg(mutated, *BOX)
        if cropped is None:
            continue
        try:
            found = decode_box(cropped, *BOX)
        except ValueError:  # in a table that the cropper only copies
            continue
        assert np.array_equal(found, pixels_in(simplejpeg.decode_jpeg(mutated), *BOX)), at
        compared += 1
    assert compared > 100


def test_threads_do_not_disturb_each_other():
    images = [encode(quality=quality, optimize=True) for quality in (60, 80, 95)] * 50
    expected = [_core.crop_jpeg(data, *BOX) for data in images]
    assert None not in expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda data: _core.crop_jpeg(data, *BOX), images)) == expected
