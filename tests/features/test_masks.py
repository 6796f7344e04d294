"""sl.Mask gives the values that a file stores, or refuses the file."""

import numpy as np
import pytest
from PIL import Image

import shardline as sl
from support import write_file
from support.images import dataset_of, decoded, encoded, noise, png_of, whole
from support.inference import features_of

CLASSES = np.uint8([[0, 1, 2], [15, 20, 255]])
INSTANCES = np.uint16([[0, 7, 26], [200, 26001, 65535]])


def with_palette(classes):
    image = Image.fromarray(classes)
    image.putpalette(noise(768).tobytes())
    return image


FILES = {
    "palette": (encoded(with_palette(CLASSES)), CLASSES),
    "transparent palette": (encoded(with_palette(CLASSES), transparency=0), CLASSES),
    "2-bit palette": (encoded(with_palette(CLASSES % 4), bits=2), CLASSES % 4),
    "palette GIF": (encoded(with_palette(CLASSES), "GIF", optimize=False), CLASSES),
    "palette BMP": (encoded(with_palette(CLASSES), "BMP"), CLASSES),
    "palette TIFF": (encoded(with_palette(CLASSES), "TIFF"), CLASSES),
    "grey": (encoded(CLASSES), CLASSES),
    "grey TIFF": (encoded(CLASSES, "TIFF", compression="tiff_lzw"), CLASSES),
    # Pillow inverts the values as it writes them.
    "white is zero": (encoded(255 - CLASSES, "TIFF", tiffinfo={262: 0}), CLASSES),
    "1-bit": (encoded(CLASSES > 2), CLASSES > 2),
    "1-bit TIFF": (encoded(CLASSES > 2, "TIFF"), CLASSES > 2),
    "2-bit grey": (png_of(4, 1, 2, 0, bytes([0, 0b00011011])), [[0, 1, 2, 3]]),
    "4-bit grey": (png_of(2, 1, 4, 0, bytes([0, 0x1F])), [[1, 15]]),
    "16-bit": (encoded(INSTANCES), INSTANCES),
    "16-bit of small values": (encoded(CLASSES.astype("uint16")), CLASSES),
    "16-bit TIFF": (encoded(INSTANCES, "TIFF"), INSTANCES),
    "32-bit TIFF": (encoded(np.int32([[-1, 70000]]), "TIFF"), [[-1, 70000]]),
}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "int64"])
@pytest.mark.parametrize("kind", FILES)
def test_the_stored_values_or_a_dtype_that_holds_them(tmp_path, kind, dtype):
    file, expected = FILES[kind]
    if (np.array(expected).astype(dtype) == expected).all():
        (found,) = decoded(tmp_path, [file], sl.Mask(dtype))
        assert found.dtype == dtype and np.array_equal(found, expected)
    else:
        wider = "int64" if kind == "32-bit TIFF" else "uint16"
        with pytest.raises(sl.SchemaError, match=f"record 0 .*can't hold.*dtype='{wider}'"):
            decoded(tmp_path, [file], sl.Mask(dtype))


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (encoded(CLASSES, "JPEG"), "is a JPEG whose values may have been changed"),
        (encoded(CLASSES, "TIFF", compression="jpeg"), "is a TIFF whose values"),
        (b"P5 3 2 20 " + bytes(6), "is a PPM whose values"),
        (encoded(noise(2, 3, 3)), "is no mask: it holds RGB"),
        (encoded(CLASSES.astype("float32"), "TIFF"), "is no mask: it holds floats"),
        (encoded(CLASSES, "TIFF", save_all=True, append_images=[with_palette(CLASSES)]), "pages"),
        (encoded(CLASSES)[:45], "is damaged"),
        (encoded(CLASSES.T), r"has the shape \(3, 2\), not \(2, 3\).* write sl.Mask\(\),"),
    ],
    ids=lambda _: "",
)
def test_bad_masks(tmp_path, file, message):
    dataset = dataset_of(tmp_path, [file, encoded(CLASSES)], sl.Mask(shape=(2, 3)))
    with pytest.raises(sl.SchemaError, match=f"record 0 .*{message}"):
        whole(dataset)
    found = whole(dataset, skip_errors=1)["x"]
    assert found.dtype == np.uint8 and found.tolist() == [CLASSES.tolist()]


@pytest.mark.parametrize("shape", [None, (2, 3)])
def test_masks_in_steps(tmp_path, shape):
    files = [[FILES["palette"][0], encoded(INSTANCES)], None]
    found = decoded(tmp_path, files, sl.Steps(sl.Mask("uint16", shape=shape)))
    assert found.lengths.tolist() == [2, 0]
    assert [mask.tolist() for mask in found[0]] == [CLASSES.tolist(), INSTANCES.tolist()]


@pytest.mark.parametrize("arguments", [{"dtype": "float32"}, {"shape": (2, 3, 1)}, {"shape": 4}])
def test_wrong_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        sl.Mask(**arguments)


@pytest.mark.parametrize(
    ("key", "files", "spec"),
    [
        ("mask", [FILES["palette"][0], encoded(CLASSES)], sl.Mask(shape=(2, 3))),
        ("image/segmentation/class/encoded", [encoded(CLASSES), encoded(CLASSES.T)], sl.Mask()),
        ("instanceIds", [encoded(CLASSES), encoded(INSTANCES)], sl.Mask("uint16", shape=(2, 3))),
        ("masked_image", [encoded(CLASSES)], sl.Image(1, (2, 3))),
        ("mask", [encoded(CLASSES, "JPEG")], sl.Image(1, (2, 3))),
        ("mask", [encoded(noise(2, 3, 3))], sl.Image(3, (2, 3))),
    ],
    ids=lambda _: "",
)
def test_masks_are_inferred_from_the_key_and_the_files(tmp_path, key, files, spec):
    path = write_file(tmp_path / "shard", [{key: file} for file in files])
    assert features_of(path) == {key: spec}
    assert sl.Dataset(path).head(1)[0][key].ndim == (2 if isinstance(spec, sl.Mask) else 3)


def test_a_palette_under_another_key_gets_a_note(tmp_path):
    summary = sl.inspect(write_file(tmp_path / "shard", [{"y": FILES["palette"][0]}]))
    assert summary.features == {"y": sl.Image(3, (2, 3))}
    assert any("sl.Mask() gives their class numbers" in note for note in summary.notes)
