"""Images of more than 8 bits, more bands or more pages give their stored values, or are refused."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

import shardline as sl
from shardline import ops
from support import plain
from support.image_files import (
    ALPHA,
    CMYK,
    GREY,
    PREMULTIPLIED,
    RGB,
    UNSPECIFIED,
    plain_ppm,
    png,
    ppm,
    tiff,
)
from support.images import decoded, distance, encoded, noise

DEEP = noise(5, 7, 4, dtype="uint16")
BYTES = noise(5, 7, 4)


def one(folder, data, *arguments, **keywords):
    return decoded(folder, [data], sl.Image(*arguments, **keywords))[0]


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("pixels", "layout"),
    [
        (DEEP[..., :1], {"photometric": GREY}),
        ((DEEP[..., :1] >> 1).astype("int16"), {"photometric": GREY}),
        (DEEP[..., :1].astype("int32"), {"photometric": GREY}),
        (DEEP[..., :1].astype("float32") / -7, {"photometric": GREY}),
        (DEEP[..., :3], {}),
        (DEEP, {"extra": [ALPHA]}),
        (DEEP, {"extra": [UNSPECIFIED]}),
        (BYTES, {"extra": [UNSPECIFIED]}),
        (BYTES[..., :3], {"planar": True}),
    ],
)
def test_a_tiff_gives_its_stored_values(tmp_path, pixels, layout, order, deflate):
    data = tiff(pixels, **layout, order=order, deflate=deflate)
    dtype = "uint16" if pixels.dtype.kind == "i" else pixels.dtype
    assert plain(one(tmp_path, data, pixels.shape[2], dtype=dtype)) == plain(pixels.astype(dtype))


@pytest.mark.parametrize(
    ("data", "channels", "message"),
    [
        (tiff(DEEP[..., :3]), 3, r"16-bit values.*sl.Image\(channels=3, dtype='uint16'\)"),
        (tiff(DEEP[..., :1], GREY), 1, r"16-bit values.*sl.Image\(channels=1, dtype='uint16'\)"),
        (tiff(BYTES, extra=[UNSPECIFIED]), 3, r"fourth band.*sl.Image\(channels=4\)"),
        (tiff(DEEP, extra=[UNSPECIFIED]), 3, r"fourth band.*\(channels=4, dtype='uint16'\)"),
    ],
    ids=["colour", "grey", "four bands", "four deep bands"],
)
def test_a_spec_that_would_lose_data_names_the_one_to_use(tmp_path, data, channels, message):
    with pytest.raises(sl.SchemaError, match=message):
        one(tmp_path, data, channels)


def test_a_fourth_band_in_a_plane_of_its_own(tmp_path):
    data = tiff(BYTES, extra=[UNSPECIFIED], planar=True, deflate=True)
    assert plain(one(tmp_path, data, 4)) == plain(BYTES)


def test_a_tiffs_alpha_is_dropped(tmp_path):
    assert plain(one(tmp_path, tiff(BYTES, extra=[ALPHA]))) == plain(BYTES[..., :3])


def pages(subfile=0):
    first, other = Image.fromarray(BYTES[..., 0]), Image.fromarray(BYTES[..., 1])
    data = encoded(first, "TIFF", save_all=True, append_images=[other], tiffinfo={254: 0})
    head, entry, tail = data.rpartition(struct.pack("<HHII", 254, 4, 1, 0))
    return head + entry[:-4] + struct.pack("<I", subfile) + tail


UNREADABLE = {
    "13 bands": tiff(noise(5, 7, 13, dtype="uint16"), GREY, [UNSPECIFIED] * 12),
    "13 planes": tiff(noise(5, 7, 13, dtype="uint16"), GREY, [UNSPECIFIED] * 12, planar=True),
    "2 bands": tiff(BYTES[..., :2], GREY, [UNSPECIFIED]),
    "5 bands": tiff(noise(5, 7, 5), RGB, [ALPHA, UNSPECIFIED]),
    "grey and alpha planes": tiff(BYTES[..., :2], GREY, [ALPHA], planar=True, deflate=True),
    "16-bit planes": tiff(DEEP[..., :3], planar=True),
    "16-bit CMYK": tiff(DEEP, CMYK),
    "16-bit premultiplied": tiff(DEEP, extra=[PREMULTIPLIED]),
    "negative bytes": tiff(BYTES[..., :1].view("int8"), GREY),
    "negative words": tiff(DEEP[..., :1].view("int16"), GREY),
    "signed colour": tiff(DEEP[..., :3].view("int16")),
    "float colour": tiff(DEEP[..., :3].astype("float32")),
    "pages": pages(),
    "ImageJ's pages": encoded(BYTES[..., 0], "TIFF", description="ImageJ=1.54\nimages=12\n"),
}


@pytest.mark.parametrize("spec", [sl.Image(), sl.Image(4, dtype="uint16")], ids=repr)
@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_tiff_is_never_read_in_part(tmp_path, kind, spec):
    with pytest.raises(sl.SchemaError, match=r"Decode it in a transform.*Fixed.*from_arrays"):
        decoded(tmp_path, [UNREADABLE[kind]], spec)


def test_a_transform_can_decode_what_is_refused(tmp_path):
    def second_page(file):
        with Image.open(file) as image:
            image.seek(1)
            return {"x": np.array(image)}

    (path := tmp_path / "stack.tif").write_bytes(pages())
    by_path = sl.Dataset.from_arrays({"x": [str(path)]}, transform=lambda r: second_page(r["x"]))
    stored = decoded(
        tmp_path, [pages()], sl.Fixed("bytes"), lambda row: second_page(io.BytesIO(row["x"]))
    )
    assert plain(by_path.head(1)[0]["x"]) == plain(stored[0]) == plain(BYTES[..., 1])


def test_a_thumbnail_is_no_page(tmp_path):
    assert plain(one(tmp_path, pages(subfile=1), 1)) == plain(BYTES[..., :1])


WRITERS = [(png, 1), (png, 2), (png, 3), (png, 4), (ppm, 1), (ppm, 3), (plain_ppm, 3)]


@pytest.mark.parametrize(("write", "bands"), WRITERS)
def test_sixteen_bits_in_other_formats(tmp_path, write, bands):
    data = write(DEEP[..., :bands])
    colour = DEEP[..., [0, 0, 0] if bands < 3 else [0, 1, 2]]
    alpha = np.full((5, 7), 65535, "uint16") if bands % 2 else DEEP[..., bands - 1]
    assert plain(one(tmp_path, data, 4, dtype="uint16")) == plain(np.dstack([colour, alpha]))
    assert plain(one(tmp_path, data, 3, dtype="uint16")) == plain(colour)
    grey = one(tmp_path, data, 1, dtype="uint16")
    assert distance(grey[..., 0], colour @ [0.299, 0.587, 0.114]).max() < 1
    assert distance(one(tmp_path, data), colour >> 8).max() <= (write is not png)
    (cropped,) = decoded(tmp_path, [data], sl.Image(dtype="uint16"), ops.CenterCrop("x", size=3))
    assert plain(cropped) == plain(colour[1:4, 2:5])


@pytest.mark.parametrize("bits", [12, 7])
@pytest.mark.parametrize(("write", "bands"), WRITERS)
def test_fewer_bits_in_sixteen_never_turn_black(tmp_path, write, bands, bits):
    pixels = DEEP[..., :bands] >> 16 - bits
    if bands % 2 == 0:
        pixels[..., -1] = 65535
    with pytest.raises(sl.SchemaError, match=r"reach only .*\(channels=3, dtype='uint16'\)"):
        one(tmp_path, write(pixels))
    assert plain(one(tmp_path, write(pixels), dtype="uint16")[..., 0]) == plain(pixels[..., 0])
    assert not one(tmp_path, write(pixels * 0)).any()


def test_a_ppm_is_scaled_by_its_own_maximum(tmp_path):
    pixels = DEEP[..., :3] >> 4
    for dtype, white in (("uint8", 255), ("uint16", 65535)):
        found = one(tmp_path, ppm(pixels, 4095), dtype=dtype)
        assert distance(found, pixels / 4095 * white).max() <= 0.5


def test_sixteen_bit_channels_hold_no_floats(tmp_path):
    with pytest.raises(sl.SchemaError, match="holds no float32"):
        one(tmp_path, png(DEEP), 1, dtype="float32")
