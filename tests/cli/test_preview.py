"""`shardline preview`."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from shardline.cli.data._preview_content import label_of
from shardline_workers.parsing.native_parser import INT64
from support import CORPUS, needs_corpus, write_file
from support.commands import HOSTILE, run

SIDE, GAP = 32, 6
PIXELS = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
PIXELS[0, 0], PIXELS[0, 1] = 0, 255
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def preview(tmp_path):
    """Gives the sheet without its top and left margins, or else the error."""

    def draw(records, *options, code=0):
        path, sheet = write_file(tmp_path / "shard", records), tmp_path / "sheet.png"
        result = run("preview", path, "-o", sheet, "--size", SIDE, *options, code=code)
        if code:
            return result.stderr
        with Image.open(sheet) as image:
            return np.array(image)[GAP:, GAP:]

    return draw


@pytest.mark.parametrize(
    ("record", "options", "expected"),
    [
        ({"a": list(range(64)), "z": png(PIXELS)}, [], PIXELS),
        (png(PIXELS), [], PIXELS),
        (png(GREY[..., 0].astype("uint16") * 16), [], GREY),
        ({"frames": [png(PIXELS), png(GREY)]}, [], PIXELS),
        ({"a": png(PIXELS), "b": png(GREY)}, ["--image", "b"], GREY),
        ({"image_name": "x" * 64, "image_raw": PIXELS.tobytes()}, [], PIXELS),
        ({"data": GREY[..., 0].tobytes()}, ["--image", "data"], GREY),
        ({"image/data": GREY[..., 0] / 255 - 0.5}, [], GREY),
        ({"embedding": np.ones(64), "pixels": PIXELS}, [], PIXELS),
        ({"img": PIXELS.astype("f4").tobytes()}, ["--dtype", "float32"], PIXELS),
        ({"img": PIXELS.transpose(2, 0, 1).tobytes()}, ["--channels-first"], PIXELS),
        ({"data": PIXELS[:20].tobytes()}, ["--shape", "20x32x3"], PIXELS[:20]),
        ({"data": PIXELS[:8].tobytes(), "height": 8, "width": 32}, [], PIXELS[:8]),
        ({"x": PIXELS[:8].tobytes(), "image_height": 8, "image_width": 32}, [], PIXELS[:8]),
    ],
    ids=lambda _: "",
)
def test_the_sheet_has_the_pixels(preview, record, options, expected):
    assert np.array_equal(preview([record], *options)[SIDE - len(expected) : SIDE, :SIDE], expected)


def test_count_and_skip(preview):
    records = [{"image": bytes([shade]) * 64} for shade in range(10)]
    sheet = preview(records, "--skip", 2, "-n", 3)
    assert sheet[:: SIDE + 18 + GAP, :: SIDE + GAP, 0].tolist() == [[2, 3], [4, 255]]


def test_captions(preview):
    def caption(labels, *options):
        return preview([{"image": png(PIXELS)} | labels], *options)[SIDE:].tobytes()

    assert set(caption({})) == {255}
    assert caption({"label": 1}) == caption({"label": "1"}) != caption({"label": 2})
    assert caption({"label": 1, "label_name": "cat"}) == caption({"label": "cat"})
    assert caption({"label": 1, "digit": 2}, "--label", "digit") == caption({"label": 2})
    assert caption({"label": HOSTILE * 99}) != caption({})
    assert label_of((INT64, [1, 0, 1, -1, 2]), ["cat", "dog"]) == "dog, cat, -1, 2"


def test_a_tfds_folder_gives_the_labels_names(preview, tmp_path):
    folder, image = tmp_path / "pets", png(PIXELS)
    write_file(folder / "pets-train.tfrecord-00000-of-00001", [{"image": image, "label": 1}])
    info = {"name": "pets", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    classes = "tensorflow_datasets.core.features."
    label = {"type": classes + "class_label_feature.ClassLabel", "content": {"num_classes": 2}}
    features = {"type": classes + "features_dict.FeaturesDict", "content": {"label": label}}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "label.labels.txt").write_text("cat\ndog\n")
    run("preview", folder, "--split", "train", "--size", SIDE, "-o", tmp_path / "pets.png")
    preview([{"image": image, "label": "dog"}])
    assert (tmp_path / "pets.png").read_bytes() == (tmp_path / "sheet.png").read_bytes()


def test_boxes_of_both_conventions(preview):
    black, (top, left, bottom, right) = png(PIXELS * 0), np.array([2, 5, 20, 30]) / (SIDE - 1)
    sides = {"b/xmin": left, "b/ymin": top, "b/xmax": right, "b/ymax": bottom}
    for boxes in (sides, {"objects/bbox": [top, left, bottom, right]}):
        rows, columns = np.nonzero(preview([{"image": black} | boxes])[:SIDE, :SIDE, 0])
        assert (rows.min(), columns.min(), rows.max(), columns.max()) == (2, 5, 20, 30)


def test_values_that_are_not_finite(preview):
    record = {"image": [np.nan, np.inf, 0.0, 1.0], "bbox": [np.nan, np.inf, 0.0, -1.0]}
    sheet = preview([record], "--image", "image")
    assert sheet[SIDE - 1, [0, SIDE - 1], 0].tolist() == [0, 255]


@pytest.mark.parametrize(
    ("records", "options", "code", "message"),
    [
        ([], [], 1, "hold no records"),
        ([{HOSTILE: 1}], [], 1, "has no image under its keys"),
        ([{"embedding": np.ones(256)}], [], 1, "could be raw pixels: 'embedding'. Name one"),
        ([b"\xff" * 256], [], 1, "could be raw pixels: 'record'"),
        ([{"image/object/bbox/xmin": np.ones(100)}], [], 1, "has no image"),
        ([{"rgb_mean": np.ones(12)}], [], 1, "give --image, --shape and --dtype"),
        ([{"image": png(PIXELS)}], ["--label", "x"], 1, "no key 'x'. Choose one of 'image'"),
        ([{"image": png(PIXELS), "n": 1}], ["--mask", "n"], 1, "'n' is a list of numbers"),
        ([{"image": png(PIXELS)[:-500]}], [], 1, "is damaged"),
        ([{"x": bytes(7)}], ["--image", "x", "--shape", "2x2"], 1, "7 values don't fit"),
        ([], ["--shape", "28"], 2, "such as 28x28"),
        ([], ["-o", "sheet.jpg"], 2, "must end in .png"),
        ([], ["-n", 10**6], 2, "Lower --count"),
    ],
)
def test_mistakes(preview, tmp_path, records, options, code, message):
    assert message in preview(records, *options, code=code)
    assert not (tmp_path / "sheet.png").exists()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"image": png(PIXELS)[:-500]}, "the image in 'image' is damaged"),
        ({"image": b"???"}, "the image in 'image' is in no known format"),
        ({"id": 1}, "the image in 'image' is missing"),
        ({"image": png(PIXELS), "mask": png(PIXELS[:9, :, 0])}, "the mask in 'mask' has the shape"),
    ],
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_bad_image_is_marked_and_the_rest_are_drawn(tmp_path, bad, message, place):
    records = [{"image": png(PIXELS)}]
    records.insert(place, bad)
    path, output = write_file(tmp_path / "shard", records), tmp_path / "sheet.png"
    result = run("preview", path, "-o", output, "--size", SIDE)
    assert f"record {place}: {message}" in result.stdout and "Marked 1 as bad." in result.stdout
    with Image.open(output) as sheet:
        cells = [np.array(sheet)[GAP:, GAP + n * (SIDE + GAP) :][:SIDE, :SIDE] for n in (0, 1)]
    assert cells.pop(place)[SIDE // 2, SIDE // 2].tolist() == [255, 40, 40]
    assert np.array_equal(cells[0], PIXELS)


@pytest.mark.parametrize(
    ("key", "options"), [("label", []), ("image_mask", []), ("a", ["--mask", "a"])]
)
@pytest.mark.parametrize("others", [{"z": png(PIXELS * 0)}, {}])
def test_each_class_of_a_mask_is_tinted(preview, key, options, others):
    classes = np.tile(np.repeat(np.uint16([0, 1, 2, 26001]), SIDE // 4), (SIDE, 1))
    sheet = preview([{key: png(classes)} | others], *options)
    colours = [np.unique(sheet[:SIDE, :SIDE][classes == n], axis=0) for n in np.unique(classes)]
    assert [len(found) for found in colours] == [1] * 4
    assert not colours[0].any() and len(np.unique(colours, axis=0)) == 4
    assert (sheet[SIDE:] == 255).all()  # a mask is no caption


def test_the_background_of_a_mask_leaves_the_image_alone(preview):
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[20:] = 3
    sheet = preview([{"mask": png(mask), "photo": png(PIXELS)}])[:SIDE, :SIDE]
    assert np.array_equal((sheet != PIXELS).any(axis=2), mask > 0)


def test_the_input_is_not_overwritten(tmp_path):
    path = write_file(tmp_path / "shard.png", [{"image": png(PIXELS)}])
    assert "part of the input" in run("preview", path, "-o", path, code=2).stderr


@needs_corpus
@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        (["tensorflow__tfx/mnist.tfrecord"], "'image_floats', labelled by 'image_class'"),
        (["tniyer2*/pieces.tfrecord"], "'image/encoded', labelled by 'image/object/class/text'"),
        (
            ["octo-models__octo/bridge_dataset/1.0.0", "--split=train"],
            "'steps/observation/image_0'",
        ),
    ],
)
def test_real_files(tmp_path, arguments, keys):
    path, *options = arguments
    result = run("preview", CORPUS / path, *options, "-n", 2, "-o", tmp_path / "sheet.png")
    assert f"2 images of {keys}" in result.stdout
