"""Masks move with their image, and ops that would separate the two are refused."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from shardline import ops
from support import batches, plain, write_file
from support.images import encoded, noise, whole
from support.transforms import check_resume

FILL = 255
FEATURES = {"id": sl.Fixed("int64"), "x": sl.Image(), "m": sl.Mask()}
SIZES = [(24, 31), (40, 22), (25, 25)]

sizes = st.tuples(st.integers(4, 40), st.integers(4, 40))
filters = st.sampled_from(["bilinear", "bicubic", "nearest"])
axes = st.sampled_from(["horizontal", "vertical"])
any_op = st.one_of(
    st.builds(partial, st.just(ops.Resize), size=sizes | st.integers(8, 30), interpolation=filters),
    st.builds(partial, st.just(ops.RandomResizedCrop), size=sizes, interpolation=filters),
    st.builds(partial, st.just(ops.RandomFlip), axis=axes, p=st.sampled_from([0.5, 1])),
    st.builds(partial, st.just(ops.CenterCrop), size=sizes, mask_fill=st.just(FILL)),
    st.builds(
        partial,
        st.just(ops.RandomCrop),
        size=st.integers(4, 14),
        padding=st.just(5),
        mask_fill=st.just(FILL),
    ),
)
CHAIN = [
    partial(ops.Resize, size=20),
    partial(ops.RandomFlip, axis="vertical"),
    partial(ops.RandomCrop, size=18, padding=3, mask_fill=FILL),
    partial(ops.RandomResizedCrop, size=(9, 12)),
    partial(ops.RandomFlip),
]


def chain(makers, masks="m"):
    return [make("x", masks=masks) for make in makers]


def classes(*shape, seed=0):
    return noise(*shape, seed=seed) % 5 * 40 + 10


def pair(number, size):
    return {"id": number, "x": encoded(noise(*size, 3)), "m": encoded(classes(*size))}


def pairs(folder, transform, records=None, features=FEATURES):
    records = records or [pair(*each) for each in enumerate(SIZES)]
    return sl.Dataset(write_file(folder / "shard", records), features, transform=transform)


def arrays(transform, **columns):
    return whole(sl.Dataset.from_arrays(columns, transform=transform))


@settings(max_examples=60)
@given(st.lists(any_op, min_size=1, max_size=4), st.sampled_from(["varying", "declared", "arrays"]))
def test_a_mask_keeps_its_classes_and_lines_up(tmp_path_factory, makers, form):
    """The image is a picture of the mask, so nearest-neighbour resizing must keep them equal."""
    masks = [classes(*size, seed=n) for n, size in enumerate(SIZES)]
    masks = masks if form == "varying" else [classes(*SIZES[0], seed=n) for n in range(3)]
    images = [np.dstack([mask] * 3) for mask in masks]
    shape = None if form == "varying" else SIZES[0]

    def load(makers):
        if form == "arrays":
            return arrays(chain(makers), x=np.stack(images), m=np.stack(masks))
        records = [{"x": encoded(x), "m": encoded(m)} for x, m in zip(images, masks, strict=True)]
        features = {"x": sl.Image(3, shape), "m": sl.Mask(shape=shape)}
        return whole(pairs(tmp_path_factory.mktemp("masks"), chain(makers), records, features))

    nearest = {"interpolation": "nearest"}
    found = load(makers)
    exact = load([partial(m, **nearest) if "interpolation" in m.keywords else m for m in makers])
    assert plain(found["m"]) == plain(exact["m"])
    assert (found["m"].dtype == object) == (found["x"].dtype == object)
    for mask, source, image in zip(found["m"], masks, exact["x"], strict=True):
        assert mask.dtype == np.uint8 and set(mask.flat) <= {*source.flat, FILL}
        assert np.array_equal(np.where(mask == FILL, 0, mask), image[..., 0])


@pytest.mark.parametrize("size", [(13, 17), (70, 50)])
def test_a_mask_has_the_pixel_under_the_centre_of_each_smooth_one(size):
    places = np.tile(np.dstack(np.mgrid[:40, :30]), (8, 1, 1, 1))
    resize = partial(ops.RandomResizedCrop, size=size, antialias=False)
    batch = arrays(chain([resize, ops.RandomFlip]), x=places.astype("float32"), m=places)
    assert batch["m"].dtype == np.int64 and np.abs(batch["x"] - batch["m"]).max() < 0.51


def test_masks_leave_the_image_and_its_draws_alone(tmp_path):
    with_masks, without = (whole(pairs(tmp_path, chain(CHAIN, masks))) for masks in ("m", []))
    assert plain(with_masks["x"]) == plain(without["x"])
    assert [mask.shape for mask in without["m"]] == SIZES


def test_several_masks_keep_their_dtypes_and_have_their_own_fill():
    fills = {"a": 255, "b": -(2**60) - 1, "c": False}
    crop = ops.CenterCrop("x", size=(1, 3), masks=list(fills), mask_fill=fills)
    masks = {"a": np.uint8([[[7]]]), "b": [[[2**60 + 1]]], "c": [[[True]]]}
    batch = arrays([ops.Resize("x", size=1, masks=list(fills)), crop], x=[[[9]]], **masks)
    assert batch["x"].tolist() == [[[0, 9, 0]]]
    for name, fill in fills.items():
        assert batch[name].dtype == np.asarray(masks[name]).dtype
        assert batch[name].tolist() == [[[fill, masks[name][0][0][0], fill]]]


@pytest.mark.parametrize("shape", [(3, 24, 31), (3, 24, 31, 1), (3, 24, 31, 2)])
def test_the_masks_of_a_clip(shape):
    clips, masks = noise(4, 3, 24, 31, 3), classes(4, *shape)
    found = arrays(
        chain(CHAIN, ["m", "still"]),
        x=clips,
        m=masks,
        still=masks[:, 0, ..., 0] if len(shape) > 3 else masks[:, 0],
    )
    for frame in range(3):
        alone = arrays(chain(CHAIN), x=clips[:, frame], m=masks[:, frame])
        assert plain(found["m"][:, frame]) == plain(alone["m"])
    assert np.array_equal(found["still"], found["m"][:, 0].reshape(4, 9, 12, -1)[..., 0])


@pytest.mark.parametrize("makers", [CHAIN, CHAIN[:2]])
@pytest.mark.parametrize("shape", [None, (24, 31)])
@pytest.mark.parametrize("frames", [True, False])
@pytest.mark.parametrize("options", [{}, {"options": sl.Options(prefetch_bytes=1)}])
def test_ragged_masks_for_frames_or_for_objects(tmp_path, makers, shape, frames, options):
    counts, image = [0, 2, 0, 1, 3], encoded(noise(24, 31, 3))
    masks = classes(3, 24, 31)
    records = [
        {"id": number, "x": [image] * n if frames else image, "m": list(map(encoded, masks[:n]))}
        for number, n in enumerate(counts)
    ]
    records = [{key: own for key, own in record.items() if own != []} for record in records]
    features = FEATURES | {"m": sl.Steps(sl.Mask(shape=shape))}
    features |= {"x": sl.Steps(sl.Image())} if frames else {}
    batch = whole(pairs(tmp_path, chain(makers), records, features), shuffle=2, **options)
    for step, mask in enumerate(masks):
        same = [{"id": n, "x": image, "m": encoded(mask)} for n in range(len(counts))]
        expected = whole(pairs(tmp_path, chain(makers), same))["m"]
        for number, found in zip(batch["id"], batch["m"], strict=True):
            assert len(found) == counts[number]
            assert step >= len(found) or np.array_equal(found[step], expected[number])


def test_padded_masks_keep_their_padding_past_a_function(tmp_path):
    features = FEATURES | {"m": sl.VarLen("int64", (2, 3), pad=-1, length=2)}
    records = [pair(0, (2, 3)) | {"m": np.arange(6)}]
    transform = [lambda row: row, ops.CenterCrop("x", size=(1, 5), masks="m", mask_fill=9)]
    (found,) = whole(pairs(tmp_path, transform, records, features))["m"]
    assert found.tolist() == [[[9, 0, 1, 2, 9]], [[-1] * 5]]


def test_a_function_may_make_masks_of_any_size_before_an_op_that_gives_one(tmp_path):
    def make(row):
        return row | {"m": classes(*row["x"].shape[:2])}

    made, passed = (whole(pairs(tmp_path, [f, *chain(CHAIN)])) for f in (make, lambda row: row))
    assert made["m"].shape == (3, 9, 12) and plain(made) == plain(passed)


def test_masks_are_decoded_after_the_shuffle_with_the_same_results(tmp_path):
    blocks = [np.kron(classes(4, 5, seed=n), np.ones((30, 30), "uint8")) for n in range(12)]
    records = [{"id": n, "x": encoded(m), "m": encoded(m)} for n, m in enumerate(blocks)]
    transform = chain([partial(ops.RandomResizedCrop, size=100), ops.RandomFlip])
    late = pairs(tmp_path, transform, records)
    early = pairs(tmp_path, [*transform, sl.Batched(lambda columns: columns)], records)
    found = check_resume(late, 4, 3, shuffle=8)
    assert plain(found) == plain(batches(early, 4, shuffle=8))
    assert plain(found) == plain(batches(late, 4, shuffle=8, workers=1))
    options = sl.Options(max_buffer_bytes=8 * 10_000)
    assert plain(found) == plain(batches(late, 4, shuffle=8, options=options))
    with pytest.raises((ValueError, sl.Error), match="max_buffer_bytes"):  # decoded rows don't fit
        batches(early, 4, shuffle=8, options=options)


@pytest.mark.parametrize("make", CHAIN, ids=lambda make: repr(make("x")))
@pytest.mark.parametrize("size", [(24, 30), (3, 2), (50, 60)])
def test_a_mask_of_another_size_is_a_bad_record(tmp_path, make, size):
    records = [pair(*each) for each in enumerate(SIZES)]
    good = whole(pairs(tmp_path, chain([make]), records))
    records[0]["m"] = encoded(classes(*size))
    dataset = pairs(tmp_path, chain([make]), records)
    with pytest.raises(sl.TransformError, match=r"record 0 .*its image has \(24, 31\)"):
        whole(dataset)
    assert plain(whole(dataset, skip_errors=1)) == plain({n: c[1:] for n, c in good.items()})


@pytest.mark.parametrize("name", ["x", "m"])
def test_a_damaged_file_costs_only_its_record(tmp_path, name):
    records = [pair(*each) for each in enumerate(SIZES)]
    records[0][name] = b"?"
    dataset = pairs(tmp_path, chain(CHAIN), records)
    with pytest.raises(sl.SchemaError, match=f"record 0 .*'{name}' is in no known format"):
        whole(dataset)
    assert whole(dataset, skip_errors=1)["id"].tolist() == [1, 2]


@pytest.mark.parametrize("frames", [0, 1, 3])
def test_each_frame_needs_one_mask(tmp_path, frames):
    one = pair(0, SIZES[0])
    records = [{"m": [one["m"]] * 2, "x": [one["x"]] * n or None} for n in (frames, 2)]
    features = {"x": sl.Steps(sl.Image()), "m": sl.Steps(sl.Mask())}
    dataset = pairs(tmp_path, chain(CHAIN), records, features)
    with pytest.raises(sl.TransformError, match=f"record 0 .*{frames} frames and 2 masks"):
        whole(dataset)
    assert whole(dataset, skip_errors=1)["m"].values.shape == (2, 9, 12)


def test_padding_needs_a_class(tmp_path):
    for op in (ops.CenterCrop("x", size=24, masks="m"), ops.CenterCrop("m", size=24)):
        with pytest.raises(sl.TransformError, match=r"record 1 .*Give it mask_fill="):
            whole(pairs(tmp_path, op))
        assert whole(pairs(tmp_path, op), skip_errors=1)["id"].tolist() == [0, 2]
    with pytest.raises(sl.TransformError, match="uint8, which can't hold -1"):
        whole(pairs(tmp_path, ops.CenterCrop("x", size=4, masks="m", mask_fill=-1)))


@pytest.mark.parametrize("first", [[], [lambda row: row]])
@pytest.mark.parametrize("features", [{"mask": sl.Mask()}, None])
@pytest.mark.parametrize(
    "make", [ops.Resize, partial(ops.RandomResizedCrop, interpolation="bicubic")]
)
def test_an_op_on_a_mask_itself_does_not_blend(tmp_path, first, features, make):
    transform = [*first, make("mask", size=(50, 9)), ops.RandomFlip("mask")]
    records = [{"mask": encoded(classes(*size))} for size in SIZES]
    found = whole(pairs(tmp_path, transform, records, features))["mask"]
    assert found.shape == (3, 50, 9) and set(found.flat) == {10, 50, 90, 130, 170}


def test_a_column_in_masks_is_a_mask_for_other_ops_too():
    transform = [ops.RandomFlip("x", masks="m"), ops.Resize("m", size=(7, 7))]
    found = arrays(transform, x=noise(2, 24, 31, 3), m=classes(2, 24, 31))["m"]
    assert set(found.flat) == {10, 50, 90, 130, 170}
    with pytest.raises(sl.TransformError, match="can't tell the height and width"):
        arrays(transform, x=noise(2, 5, 24, 31, 3), m=classes(2, 5, 24, 31))


def flip(name="x", **more):
    return ops.RandomFlip(name, **more)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ([ops.Resize("x", size=8, masks="m"), flip()], "disagree about masks="),
        ([ops.Resize("x", size=8), flip(masks="m")], "disagree about masks="),
        ([flip(masks="m"), lambda row: row, ops.CenterCrop("x", size=8)], "disagree about masks="),
        ([flip(masks=["m", "n"]), flip(masks="m")], "disagree about masks="),
        ([flip(masks="m", boxes="b"), flip(masks="m")], "disagree about boxes="),
        ([flip()], "away from the mask 'm'"),
        ([flip(), flip("m")], "away from the mask 'm'"),
        ([flip(masks="m"), flip("m")], "away from its image"),
        ([flip(masks="m"), flip("y"), flip("y_mask")], "away from the mask 'y_mask'"),
        ([ops.RandomCrop("x", size=8, padding=1, masks="m")], "Give it mask_fill="),
        ([ops.RandomCrop("m", size=8, padding=1)], "Give it mask_fill="),
    ],
)
def test_ops_that_would_misalign_raise_at_once(transform, message):
    with pytest.raises(ValueError, match=message):
        sl.Dataset("absent", FEATURES, transform=transform)


@pytest.mark.parametrize(
    "transform",
    [
        [flip(masks=["m", "n"]), flip(masks=["n", "m"]), flip("other")],
        [flip(masks="m", boxes="b"), ops.Resize("x", size=8, masks=[], boxes=[])],
        [flip(masks="m"), lambda row: row, flip(masks="renamed")],
        [ops.Resize("x", size=8), ops.Resize("m", size=8)],
    ],
)
def test_ops_that_are_accepted(transform):
    sl.Dataset("absent", FEATURES, transform=transform)


@pytest.mark.parametrize(
    "arguments",
    [
        {"masks": "x"},
        {"masks": ["m", "m"]},
        {"masks": [["m"]]},
        {"masks": 3},
        {"masks": "b", "boxes": "b"},
        {"mask_fill": {"n": 0}, "masks": "m"},
        {"mask_fill": "edge"},
        {"boxes": ["xmin", "ymin", "xmax", "ymax"]},
        {"boxes": ["box/ymin", "box/ymax", "box/xmin", "box/xmax"]},
        {"boxes": ["y_max", "x_max", "y_min", "x_min"]},
        {"boxes": ["x1", "y1", "x2", "y2"]},
        {"boxes": ["boxLeft", "boxTop", "boxRight", "boxBottom"]},
        {"boxes": ["y", "x", "height", "width"]},
        {"boxes": "boxes_xyxy"},
    ],
    ids=repr,
)
def test_wrong_arguments(arguments):
    with pytest.raises((ValueError, TypeError), match=next(iter(arguments))):
        ops.CenterCrop("x", size=4, **arguments)


@pytest.mark.parametrize(
    "names",
    [
        ["left/bbox/ymin", "left/bbox/xmin", "left/bbox/ymax", "left/bbox/xmax"],
        ["y1", "x1", "y2", "x2"],
        ["top", "left", "bottom", "right"],
        ["a", "b", "c", "d"],
    ],
)
def test_box_names_in_order(names):
    assert flip(boxes=names).boxes == tuple(names)
