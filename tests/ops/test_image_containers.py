"""The image ops on every kind of column, and the boxes that move with them."""

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from support import batches, plain, write_file
from support.images import dataset_of, decoded, distance, encoded, noise, through, whole

GEOMETRIC = [
    lambda **more: ops.Resize("x", size=(21, 30), **more),
    lambda **more: ops.Resize("x", size=26, antialias=False, **more),
    lambda **more: ops.CenterCrop("x", size=(16, 50), **more),
    lambda **more: ops.RandomCrop("x", size=20, padding=4, **more),
    lambda **more: ops.RandomResizedCrop("x", size=40, **more),
    lambda **more: ops.RandomFlip("x", **more),
    lambda **more: ops.RandomFlip("x", axis="vertical", p=0.7, **more),
    lambda **more: ops.Resize("x", size=(41, 30), interpolation="bicubic", **more),
    lambda **more: ops.RandomResizedCrop("x", size=40, interpolation="nearest", **more),
]
OPS = [
    *(make() for make in GEOMETRIC),
    ops.RandomBrightness("x", max_delta=9),
    ops.RandomContrast("x", lower=0.5, upper=2),
    ops.Standardize("x"),
    ops.ColorJitter("x", brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1),
]
every_op = pytest.mark.parametrize("op", OPS, ids=repr)
SIZES = [(24, 31), (40, 22), (24, 31), (25, 25)]

# With a shuffle this small, each record is a range of its own. Here it is also a chunk of its own.
APART = {"shuffle": 2, "options": sl.Options(prefetch_bytes=1)}
TOGETHER = {"shuffle": 2}


def assert_close(found, expected):
    assert found.dtype == expected.dtype and distance(found, expected).max(initial=0) < 1e-3


def as_row(folder, image, number, *transform):
    """What becomes of this image in a plain array, as the record of this number."""
    return through(folder, np.stack([image] * (number + 1)), *transform)[number]


@every_op
def test_grey_rows_need_no_channel_axis(tmp_path, op):
    rows = noise(5, 24, 31)
    assert_close(through(tmp_path, rows, op), through(tmp_path, rows[..., None], op)[..., 0])


@every_op
@pytest.mark.parametrize("frames", [3, 5])
def test_the_frames_of_a_clip_share_their_draws(tmp_path, op, frames):
    clips = noise(4, frames, 24, 31, 3)
    found = through(tmp_path, clips, op)
    for frame in range(frames):
        assert_close(found[:, frame], through(tmp_path, clips[:, frame], op))


@every_op
@pytest.mark.parametrize("spec", [sl.Image(), sl.Image(1, dtype="uint16")], ids=repr)
@pytest.mark.parametrize(
    "first", [[], [ops.Reshape("id", shape=()), ops.Transpose("x", axes=(0, 1, 2))]]
)
def test_images_of_differing_sizes(tmp_path, op, spec, first):
    images = [noise(*size, spec.channels, dtype=spec.dtype) for size in SIZES]
    found = decoded(tmp_path, [encoded(image.squeeze()) for image in images], spec, *first, op)
    assert (found.dtype != object) == isinstance(getattr(op, "size", None), tuple)
    for number, image in enumerate(images):
        assert_close(found[number], as_row(tmp_path, image, number, *first, op))


@pytest.mark.parametrize("chunks", [APART, TOGETHER])
def test_a_row_function_may_give_any_size_before_an_op_that_gives_one(tmp_path, chunks):
    def make(row):
        return row | {"x": noise(*SIZES[row["id"]], 3, dtype="float32")}

    transform = ops.RandomFlip("x"), ops.Resize("x", size=12), ops.CenterCrop("x", size=10)
    batch = whole(dataset_of(tmp_path, [0] * 4, sl.Fixed("int64"), make, *transform), **chunks)
    for number, found in zip(batch["id"], batch["x"], strict=True):
        image = make({"id": number})["x"]
        assert_close(found, as_row(tmp_path, image, number, lambda row: row, *transform))


@every_op
@pytest.mark.parametrize("shape", [None, (24, 31)])
def test_ragged_frames(tmp_path, op, shape):
    episodes = [noise(steps, 24, 31, 3, seed=steps) for steps in (0, 2, 0, 1, 3)]
    files = [list(map(encoded, frames)) or None for frames in episodes]
    found = decoded(tmp_path, files, sl.Steps(sl.Image(3, shape)), op)
    assert found.lengths.tolist() == [0, 2, 0, 1, 3]
    for number in (1, 3, 4):
        assert_close(np.stack(list(found[number])), as_row(tmp_path, episodes[number], number, op))


@every_op
@pytest.mark.parametrize("pad", [None, 7])
def test_ragged_grey_frames_are_each_an_image(tmp_path, op, pad):
    frames = noise(2, 24, 31)
    found = decoded(tmp_path, [None, frames], sl.VarLen("uint8", (24, 31), pad), op)
    assert_close(found[1], as_row(tmp_path, frames[..., None], 1, op)[..., 0])
    assert len(found[0]) == 0 if pad is None else (found[0] == pad).all()


def test_a_ragged_row_of_numbers_is_standardized_as_one(tmp_path):
    found = decoded(tmp_path, [[1, 3], None, [5, 5]], sl.VarLen("int64"), ops.Standardize("x"))
    assert [row.tolist() for row in found] == [[-1, 1], [], [0, 0]]


@pytest.mark.parametrize("shape", [None, (24, 31)])
@pytest.mark.parametrize(
    "transform",
    [
        *([op] for op in OPS),
        [ops.Resize("x", size=12), ops.CenterCrop("x", size=10)],
        [ops.Reshape("x", shape=(31, 24, 3))],
        [ops.RandomFlip("x"), ops.Standardize("x"), ops.Resize("x", size=(5, 6))],
    ],
    ids=repr,
)
def test_empty_and_bad_rows_in_any_chunk(tmp_path, shape, transform):
    frame = encoded(noise(24, 31, 3))
    files = [None, [frame], [frame, frame[:99]], None, None, [frame] * 2, [b"?"], None]
    dataset = dataset_of(tmp_path, files, sl.Steps(sl.Image(3, shape)), *transform)
    apart, together = (batches(dataset, 2, skip_errors=2, **chunks) for chunks in (APART, TOGETHER))
    assert plain(apart) == plain(together)
    assert sorted(n for batch in apart for n in batch["id"]) == [0, 1, 3, 4, 5, 7]


def test_an_image_too_small_for_a_crop_can_be_skipped(tmp_path):
    files = [encoded(noise(*size, 3)) for size in SIZES]
    dataset = dataset_of(tmp_path, files, sl.Image(), ops.RandomCrop("x", size=24))
    assert whole(dataset, skip_errors=1)["id"].tolist() == [0, 2, 3]


def test_a_declaration_does_not_give_images_one_size(tmp_path):
    path = write_file(tmp_path / "shard", [{"x": encoded(noise(4, 5, 3))}])
    dataset = sl.Dataset(path, {"x": sl.Image()}, outputs={"x": sl.Fixed("uint8", (4, 5, 3))})
    with pytest.raises(sl.TransformError, match="'x' holds arrays that may differ in shape"):
        whole(dataset)


SIDES = ["ymin", "xmin", "ymax", "xmax"]
BOXES = {
    "ragged": {"boxes": sl.VarLen("float32", (4,))},
    "padded": {"boxes": sl.VarLen("float32", (4,), pad=-1, length=4)},
    "four ragged": dict.fromkeys(SIDES, sl.VarLen("float32")),
    "four padded": dict.fromkeys(SIDES, sl.VarLen("float32", pad=-1)),
    "one": {"boxes": sl.Fixed("float32", (4,))},
    "four single": dict.fromkeys(SIDES, sl.Fixed("float32")),
}


def with_rectangles(rng, count):
    """Each is drawn in a channel of its own."""
    size = rng.integers(28, 44, 2)
    image, corners = np.zeros((*size, 3), np.uint8), rng.integers(0, size - 12, (count, 2))
    boxes = np.hstack([corners, corners + rng.integers(5, 13, (count, 2))])
    for channel, (top, left, bottom, right) in enumerate(boxes):
        image[top:bottom, left:right, channel] = 255
    boxes = boxes / np.tile(size, 2)
    return {"x": encoded(image), "boxes": boxes} | dict(zip(SIDES, boxes.T, strict=True))


def detections(folder, records, form, make):
    op = make(boxes="boxes" if "boxes" in BOXES[form] else SIDES)
    features = {"x": sl.Image()} | BOXES[form]
    return sl.Dataset(write_file(folder / "shard", records), features, transform=op)


@pytest.mark.parametrize("make", GEOMETRIC, ids=lambda make: repr(make()))
@pytest.mark.parametrize("form", BOXES)
def test_boxes_stay_on_their_rectangles(tmp_path, form, make):
    rng, seen = np.random.default_rng(0), 0
    counts = [1] * 12 if form in ("one", "four single") else [0, 1, 2, 3] * 3
    batch = whole(detections(tmp_path, [with_rectangles(rng, n) for n in counts], form, make))
    for row, (image, count) in enumerate(zip(batch["x"], counts, strict=True)):
        boxes = np.stack([batch[name][row] for name in BOXES[form]], axis=-1).reshape(-1, 4)
        assert boxes.dtype == np.float32 and len(boxes) >= count and (boxes[count:] == -1).all()
        for channel, box in enumerate(boxes[:count] * np.tile(image.shape[:2], 2)):
            y, x = np.nonzero(image[..., channel] > 127)
            if len(y):
                assert distance(box, [y.min(), x.min(), y.max() + 1, x.max() + 1]).max() <= 1
                seen += 1
            else:
                assert 0 <= (box[2:] - box[:2]).min() < 1
    assert seen >= 5


@pytest.mark.parametrize(
    ("change", "message"),
    [({"xmax": [0.5]}, "differ in length"), ({"xmax": [20.0, 30.0]}, "fractions of the image")],
)
def test_bad_boxes_make_a_bad_record(tmp_path, change, message):
    records = [with_rectangles(np.random.default_rng(n), 2) for n in range(3)]
    good = whole(detections(tmp_path, records, "four padded", GEOMETRIC[4]))
    records[1] |= change
    dataset = detections(tmp_path, records, "four padded", GEOMETRIC[4])
    with pytest.raises(sl.TransformError, match=f"record 1 .*{message}"):
        whole(dataset)
    rest = {name: column[::2] for name, column in good.items()}
    assert plain(whole(dataset, skip_errors=1)) == plain(rest)


@pytest.mark.parametrize(
    ("image", "boxes", "message"),
    [
        (sl.Image(), sl.VarLen("float32"), "needs boxes of four values"),
        (sl.Steps(sl.Image()), sl.VarLen("float32", 4), "ragged column of images"),
    ],
)
def test_boxes_that_cannot_be_moved(tmp_path, image, boxes, message):
    path = write_file(tmp_path / "shard", [with_rectangles(np.random.default_rng(0), 1)])
    transform = ops.RandomFlip("x", boxes="boxes")
    with pytest.raises(sl.TransformError, match=message):
        whole(sl.Dataset(path, {"x": image, "boxes": boxes}, transform=transform))


def test_frames_of_any_size_pass_a_function_on_their_way_to_one_size(tmp_path):
    frames = [encoded(noise(5, 6, 3)), encoded(noise(7, 4, 3))]
    path = write_file(tmp_path / "shard", [{"x": frames}, {"x": frames[:1]}])
    features, resize = {"x": sl.Steps(sl.Image())}, ops.Resize("x", size=(4, 4))
    passed = whole(sl.Dataset(path, features, transform=[lambda row: row, resize]))
    assert passed["x"].values.shape == (3, 4, 4, 3)
    assert plain(passed) == plain(whole(sl.Dataset(path, features, transform=resize)))
