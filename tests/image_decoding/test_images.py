"""sl.Image, against Pillow."""

import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import shardline as sl
from shardline import ops
from support import plain
from support.images import (
    by_pillow,
    dataset_of,
    decoded,
    distance,
    encoded,
    noise,
    photograph,
    png_of,
    whole,
)

PHOTO = photograph(90, 120)
PICTURE = Image.fromarray(PHOTO)
RGBA = np.dstack([PHOTO, noise(90, 120)])
JPEG, PNG = encoded(PHOTO, "JPEG", quality=92), encoded(PHOTO)
SCAN = JPEG.index(b"\xff\xda")


def turned(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(PHOTO, format, exif=exif)


KINDS = {
    "JPEG": JPEG,
    "grey JPEG": encoded(PICTURE.convert("L"), "JPEG"),
    "CMYK JPEG": encoded(PICTURE.convert("CMYK"), "JPEG"),
    "progressive JPEG": encoded(PHOTO, "JPEG", progressive=True),
    "JPEG with a trailer": JPEG + b"trailer",
    "JPEG with bytes between segments": JPEG[:SCAN] + b"abc" + JPEG[SCAN:],
    "JPEG with bytes before its end": JPEG[:-2] + bytes(40) + JPEG[-2:],
    "PNG": PNG,
    "grey PNG": encoded(PICTURE.convert("L")),
    "grey PNG with alpha": encoded(RGBA[..., 2:]),
    "RGBA PNG": encoded(RGBA),
    "palette PNG": encoded(PICTURE.quantize(16)),
    "palette PNG with alpha": encoded(PICTURE.quantize(16), transparency=bytes(range(0, 256, 16))),
    "1-bit PNG": encoded(PICTURE.convert("1")),
    "GIF with a clear colour": encoded(PICTURE.quantize(16), "GIF", transparency=3),
    **{format: encoded(PHOTO, format) for format in ("BMP", "WEBP", "TIFF", "PPM")},
}


@pytest.mark.parametrize("shape", [None, (90, 120)])
@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB"), (4, "RGBA")])
def test_every_kind_in_one_column(tmp_path, channels, mode, shape):
    found = decoded(tmp_path, KINDS.values(), sl.Image(channels, shape))
    assert found.dtype == (np.uint8 if shape else object)
    for (kind, data), image in zip(KINDS.items(), found, strict=True):
        expected = np.atleast_3d(Image.fromarray(by_pillow(data, "RGBA")).convert(mode))
        error = distance(image, expected)
        assert image.dtype == np.uint8
        if channels == 1 and "JPEG" in kind:  # its own luma, and not that of clipped RGB
            assert error.mean() < 0.1, kind
        else:
            assert not error.any(), kind


def test_a_crop_of_every_kind(tmp_path):
    found = decoded(tmp_path, KINDS.values(), sl.Image(), ops.CenterCrop("x", size=(10, 20)))
    assert plain(found) == plain(
        decoded(tmp_path, KINDS.values(), sl.Image(3, (90, 120)))[:, 40:50, 50:70]
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_is_ignored(tmp_path, format):
    found, upright = decoded(tmp_path, [turned(format), encoded(PHOTO, format)], sl.Image())
    assert plain(found) == plain(upright)


def test_sixteen_bits(tmp_path):
    deep = noise(5, 7, dtype="uint16")
    files = [encoded(deep), encoded((deep >> 8).astype(np.uint8))]
    wide = decoded(tmp_path, files, sl.Image(1, (5, 7), dtype="uint16"))
    assert plain(wide[..., 0]) == plain(np.stack([deep, (deep >> 8) * 257]))
    (rgba, _) = decoded(tmp_path, files, sl.Image(4, dtype="uint16"))
    assert plain(rgba) == plain(np.dstack([deep, deep, deep, np.full_like(deep, 65535)]))
    assert (decoded(tmp_path, files, sl.Image(3, (5, 7))) == deep[..., None] >> 8).all()


def test_floats_in_four_channels(tmp_path):
    depth = np.linspace(-3, 1e9, 35, dtype="<f4").reshape(5, 7, 1)
    spec = sl.Image(1, dtype="float32")
    assert plain(decoded(tmp_path, [encoded(depth.view(np.uint8))], spec)[0]) == plain(depth)
    with pytest.raises(sl.SchemaError, match="holds no float32"):
        decoded(tmp_path, [PNG], spec)


def test_a_tiff_of_floats_or_wide_integers_is_never_clipped(tmp_path):
    floats = np.array([[0.25, -7.5]], "float32")
    files = [encoded(floats, "TIFF")]
    assert plain(decoded(tmp_path, files, sl.Image(1, dtype="float32"))[0][..., 0]) == plain(floats)
    with pytest.raises(sl.SchemaError, match=r"holds floats.*dtype='float32'"):
        decoded(tmp_path, files, sl.Image())
    for value in (-1, 2**16):
        files = [encoded(np.array([[0, value]], "int32"), "TIFF")]
        with pytest.raises(sl.SchemaError, match="values outside 0 to 65,535"):
            decoded(tmp_path, files, sl.Image(1, dtype="uint16"))


BAD = {
    "empty": (b"", "is in no known format"),
    "text": (b"a note\x1b[2J", r"is in no known format: it starts with b'a note\\x1b\[2J'.*sl.Raw"),
    "PostScript": (encoded(PHOTO, "EPS"), "is in no known format"),
    "half a JPEG": (JPEG[: len(JPEG) // 2], "is damaged"),
    "a JPEG without its end": (JPEG[:-2], "is damaged"),
    "a JPEG that ends early": (JPEG[: SCAN + 200] + JPEG[-2:], "is damaged"),
    "half a CMYK JPEG": (KINDS["CMYK JPEG"][:2000], "is damaged"),
    "half a PNG": (PNG[: len(PNG) // 2], "is damaged"),
    "too large": (encoded(noise(101, 120)), "has 120 by 101 pixels.*limit is 12,000.*max_image_pi"),
}


@pytest.mark.parametrize(
    "transform", [[], [ops.RandomResizedCrop("x", size=8)], [ops.RandomFlip("x")]]
)
@pytest.mark.parametrize("kind", BAD)
def test_a_bad_image_is_named_and_can_be_skipped(tmp_path, kind, transform):
    (data, problem), options = BAD[kind], sl.Options(max_image_pixels=12_000)
    good = whole(dataset_of(tmp_path, [JPEG, JPEG, PNG], sl.Image(), *transform))
    dataset = dataset_of(tmp_path, [JPEG, data, PNG], sl.Image(), *transform)
    with pytest.raises(sl.SchemaError, match=f"shard: record 1 at .*the image in 'x' {problem}"):
        whole(dataset, options=options)
    rest = whole(dataset, options=options, skip_errors=1)
    assert plain(rest) == plain({name: column[::2] for name, column in good.items()})


def test_mutated_files_are_decoded_or_skipped(tmp_path):
    rng, files = np.random.default_rng(0), []
    for data in KINDS.values():
        for _ in range(12):
            mutated = bytearray(data)
            mutated[rng.integers(min(len(data), rng.choice([40, 200, 10**6])))] = rng.integers(256)
            files.append(bytes(mutated))
    dataset = dataset_of(tmp_path, files, sl.Image(), ops.RandomResizedCrop("x", size=8))
    batch = whole(dataset, skip_errors=len(files), options=sl.Options(max_image_pixels=10**5))
    assert len(files) / 3 < len(batch["x"]) < len(files)


@pytest.mark.parametrize("transform", [[], [ops.Resize("x", size=8)]])
def test_another_shape_is_refused_with_the_spec_to_write(tmp_path, transform):
    with pytest.raises(sl.SchemaError, match=r"record 1 .*\(4, 5\), not \(90, 120\).*sl.Image\(\)"):
        decoded(tmp_path, [JPEG, encoded(noise(4, 5))], sl.Image(3, (90, 120, 3)), *transform)


def child(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


UNDER_A_CAP = """
import logging, resource, sys
import PIL.Image, psutil, simplejpeg
import shardline as sl
from shardline import ops

logging.basicConfig(stream=sys.stdout, format="%(message)s")
for transform in ([ops.Resize("x", size=256)], []):
    dataset = sl.Dataset(sys.argv[1], {"x": sl.Image()}, transform=transform)
    with sl.Loader(dataset, 9, workers=0, skip_errors=9) as loader:
        cap = psutil.Process().memory_info().vms + 150 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
        print([image.shape for batch in loader for image in batch["x"]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_huge_images_are_refused_under_a_memory_cap(tmp_path):
    at = JPEG.index(b"\xff\xc0") + 5
    files = [
        JPEG[:at] + struct.pack(">HH", 60_000, 60_000) + JPEG[at + 4 :],
        png_of(10_000, 10_000, 8, 6, bytes(100)),
        png_of(10**6, 10**6, 8, 6, bytes(100)),
        encoded(noise(1, 60_000)),
        JPEG,
    ]
    dataset_of(tmp_path, files, sl.Image())
    lines = child(UNDER_A_CAP, tmp_path / "shard")
    assert [line for line in lines if line[0] == "["] == [
        "[(256, 341, 3)]",
        "[(1, 60000, 3), (90, 120, 3)]",
    ]
    refusals = [line for line in lines if line[0] != "["]
    assert len(refusals) == 7 and all("max_image_pixels" in line for line in refusals)


WITHOUT = """
import sys
sys.modules[sys.argv[2]] = None
import shardline as sl
try:
    list(sl.Loader(sl.Dataset(sys.argv[1], {"x": sl.Image()}), 2, workers=0, skip_errors=9))
except sl.Error as error:
    print(error)
"""


@pytest.mark.parametrize("module", ["PIL", "simplejpeg"])
def test_a_missing_library_is_named_with_its_install_command(tmp_path, module):
    dataset_of(tmp_path, [KINDS["CMYK JPEG"]], sl.Image())
    (line,) = child(WITHOUT, tmp_path / "shard", module)
    assert module in line and "pip install" in line and "[image]" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"channels": 5}, "1, 2, 3, 4 or None"),
        ({"channels": 3.0}, "whole number"),
        ({"shape": 5}, "height, width"),
        ({"shape": (5, 5, 1)}, "with channels=3"),
        ({"shape": (5, None)}, "positive whole"),
        ({"dtype": "int8"}, "uint8, uint16"),
        ({"dtype": "float32"}, "with channels=1"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sl.Image(**arguments)
