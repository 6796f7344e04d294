"""Functions whose arrays vary in any axis, and functions that pick frames of undeclared size."""

import io
import re

import numpy as np
import pytest
from PIL import Image

import shardline as sl
from shardline import ops
from shardline_loader.data import PaddedArrays, Refs, objects, pack, unpack
from support import ID, batches, ids, plain, write_file, write_numbered
from support.cluster import Cluster
from support.transforms import any_chunks, check_resume, run

SHAPE = (None, 2, None)
UNPADDED, PADDED = sl.Tensor("float32", SHAPE), sl.Tensor("float32", SHAPE, pad=-1)
either_spec = pytest.mark.parametrize("spec", [UNPADDED, PADDED], ids=["unpadded", "padded"])


def array_of(n):
    shape = (1 + n % 3, 2, n % 5)
    return (n + np.arange(np.prod(shape))).reshape(shape)


def by_row(row):
    return row | {"x": array_of(row["id"])}


def in_list(columns):
    return columns | {"x": list(map(array_of, columns["id"]))}


def in_objects(columns):
    return columns | {"x": objects(in_list(columns)["x"])}


def expected(arrays, pad):
    arrays = [np.asarray(array, np.float32) for array in arrays]
    if pad is None:
        return objects(arrays)
    largest = np.max([array.shape for array in arrays], axis=0)
    widths = ([(0, missing) for missing in largest - array.shape] for array in arrays)
    return np.stack(
        [np.pad(a, w, constant_values=pad) for a, w in zip(arrays, widths, strict=True)]
    )


def check(found, spec, value=array_of):
    assert found
    for batch in found:
        assert plain(batch["x"]) == plain(expected(map(value, batch["id"]), spec.pad))


def suggested(dataset, **arguments):
    with pytest.raises(sl.TransformError) as caught:
        batches(dataset, 4, **arguments)
    return eval(re.search(r"outputs=(\{.*\})", str(caught.value))[1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("numbered"), [14, 9])


def declared(folder, spec, transform=by_row):
    return sl.Dataset(folder, ID, transform=transform, outputs={"x": spec})


@any_chunks
@either_spec
@pytest.mark.parametrize(
    "transform",
    [
        by_row,
        sl.AfterShuffle(by_row),
        sl.Batched(in_list),
        sl.Batched(in_objects),
        [by_row, sl.Batched(dict), dict],
        [by_row, sl.AfterShuffle(dict)],
    ],
)
def test_each_kind_of_function(folder, options, spec, transform):
    found = batches(declared(folder, spec, transform), 4, shuffle=8, last="pad", options=options)
    assert sorted(ids(found)) == list(range(23))
    check(found, spec)


@either_spec
def test_rows_that_happen_to_be_alike_keep_the_container(folder, spec):
    same = sl.Batched(lambda c: c | {"x": np.ones((len(c["id"]), 1, 2, 3))})
    check(batches(declared(folder, spec, same), 4), spec, lambda n: np.ones((1, 2, 3)))


def test_a_batched_function_may_reuse_its_arrays(folder):
    def reusing(columns, rng, held=np.zeros((1, 2, 1))):  # noqa: B008
        held[:] = columns["id"][0] >= 14
        return columns | {"x": [held] * len(columns["id"])}

    found = batches(declared(folder, PADDED, sl.Batched(reusing)), 23)
    check(found, PADDED, lambda n: np.full((1, 2, 1), n >= 14))


@either_spec
def test_on_workers_and_on_a_service(folder, tmp_path, spec):
    dataset = declared(folder, spec, sl.AfterShuffle(by_row))
    check(here := batches(dataset, 4, shuffle=8), spec)
    assert plain(batches(dataset, 4, shuffle=8, workers=1)) == plain(here)  # which assembles
    with Cluster(folder, tmp_path) as cluster:
        cluster.start_host()
        with cluster.loader(dataset, 4, shuffle=8) as loader:
            assert plain(list(loader)) == plain(here)


def test_ops_leave_the_padding_alone(folder):
    transform = [by_row, ops.Scale("x", add=10), ops.Transpose("x", axes=(1, 2, 0))]
    spec = sl.Tensor("float32", (2, None, None), pad=-1)
    found = batches(declared(folder, spec, transform), 4)
    check(found, spec, lambda n: array_of(n).transpose(1, 2, 0) + 10)


@either_spec
def test_buckets_group_by_the_number_of_values(folder, spec):
    found = check_resume(declared(folder, spec), 4, 6, shuffle=100, bucket_by="x")
    check(found, spec)
    sizes = sorted(sorted(array_of(n).size for n in batch["id"]) for batch in found)
    assert sum(max(own) * len(own) for own in sizes) < 1.5 * sum(map(sum, sizes))


def test_a_mix_pads_across_its_datasets(folder):
    other = declared(folder, sl.Tensor("float32", SHAPE, pad=-2))
    mix = sl.Mix([(declared(folder, PADDED), 3), (other, 1)])
    for batch in run(mix, 3, 8, repeat=True):
        pads = [expected(map(array_of, batch["id"]), pad) for pad in (-1, -2)]
        rows = [pads[source][row] for row, source in enumerate(batch["_source"])]
        assert plain(batch["x"]) == plain(np.stack(rows))
    with pytest.raises(sl.SchemaError, match=r"padded float32 of shape \(None, 2, None\) in one"):
        run(sl.Mix([(other, 1), (declared(folder, UNPADDED), 1)]), 3, 1, repeat=True)


@pytest.mark.parametrize("spec", [UNPADDED, PADDED, sl.Tensor("complex64", SHAPE, pad=0)])
def test_saving(folder, tmp_path, spec):
    sl.save(dataset := declared(folder, spec), tmp_path / "saved", workers=0)
    saved = sl.Dataset(tmp_path / "saved")
    assert plain(batches(saved, 4)) == plain(batches(dataset, 4))
    assert len(run(sl.Mix([(saved, 1), (dataset, 1)]), 4, 1, repeat=True)) == 1


def test_transforms_see_a_padded_feature_without_its_padding(folder, tmp_path):
    sl.save(declared(folder, PADDED), tmp_path / "saved", workers=0)
    transform = [ops.Scale("x", add=1), lambda row: row | {"size": row["x"].size}]
    found = batches(sl.Dataset(tmp_path / "saved", transform=transform), 4)
    check(found, PADDED, lambda n: array_of(n) + 1)
    assert found[0]["size"].tolist() == [array_of(n).size for n in range(4)]


def test_a_feature_that_varies_only_in_length_is_padded_too(folder, tmp_path):
    lengths = declared(folder, UNPADDED, lambda row: row | {"x": np.ones((row["id"] % 3, 2, 1))})
    sl.save(lengths[1:3], tmp_path / "saved", workers=0)
    features = ID | {"x": sl.Tensor("float32", (None, 2, 1), pad=-1)}
    check(
        batches(sl.Dataset(tmp_path / "saved", features), 2), PADDED, lambda n: np.ones((n, 2, 1))
    )


@pytest.mark.parametrize(
    ("tensor", "simpler"),
    [
        (sl.Tensor("int8", (None, 2), pad=7), sl.VarLen("int8", (2,), pad=7)),
        (sl.Tensor("int8", (None, 2)), sl.VarLen("int8", (2,))),
        (sl.Tensor("int8", (3, 2)), sl.Fixed("int8", (3, 2))),
    ],
)
def test_a_tensor_gives_the_container_that_it_does_as_a_feature(folder, tensor, simpler):
    def give(row):
        return {"x": np.ones((row["id"] % 3 if None in tensor.shape else 3, 2))}

    one, other = (batches(declared(folder, spec, give), 4) for spec in (tensor, simpler))
    assert plain(one) == plain(other)


@any_chunks
@pytest.mark.parametrize("transform", [by_row, sl.AfterShuffle(by_row), sl.Batched(in_list)])
def test_the_suggested_declaration_works(folder, options, transform):
    outputs = suggested(sl.Dataset(folder, ID, transform=transform), shuffle=8, options=options)
    for batch in batches(sl.Dataset(folder, ID, transform=transform, outputs=outputs), 4):
        assert plain(list(batch["x"])) == plain(list(map(array_of, batch["id"])))


def test_so_does_the_one_for_rows_that_differ_only_between_chunks(folder):
    def give(row):
        return {"x": np.ones((2, 3 + (row["id"] >= 14)), np.uint8)}

    options = sl.Options(prefetch_bytes=1)
    outputs = suggested(sl.Dataset(folder, ID, transform=give), options=options)
    (batch,) = batches(sl.Dataset(folder, ID, transform=give, outputs=outputs), 23)
    assert [row.shape for row in batch["x"]] == [(2, 3)] * 14 + [(2, 4)] * 9


def test_a_declaration_of_only_the_length_is_widened(folder):
    outputs = suggested(declared(folder, sl.VarLen("float32", (2, 1))))
    check(batches(declared(folder, outputs["x"]), 4), UNPADDED)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones((1, 3, 1)), r"holds float64 of shape \(1, 3, 1\), but outputs="),
        (np.ones((1, 2)), r"holds float64 of shape \(1, 2\), but outputs="),
        (np.ones((1, 2, 1), complex), "holds complex128"),
        (np.full((1, 2, 1), 1e39), "float32 can't hold"),
    ],
)
def test_each_row_must_fit(folder, value, message):
    dataset = declared(folder, PADDED, lambda r: {"x": value if r["id"] == 5 else array_of(1)})
    with pytest.raises(sl.TransformError, match=f"record 5 .*{message}"):
        batches(dataset, 4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sl.Tensor("uint8", SHAPE, pad=-1), "single uint8 value"),
        (lambda: sl.Tensor("uint8", SHAPE, pad=[0]), "single uint8 value"),
        (lambda: sl.Tensor("uint8", (2, 2), pad=0), "None for a size that varies"),
        (lambda: sl.Steps(PADDED), "can't have pad="),
        (lambda: declared("x", sl.Tensor("str", SHAPE)), "outputs= can't give"),
    ],
)
def test_impossible_specs(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("shape", [(2, 4), (-2, -3), (2**62, 4)])
def test_a_chunk_whose_shapes_are_wrong_is_refused(shape):
    chunk = pack({"x": PaddedArrays(objects([np.ones((2, 3))]), 0, (None, None))}, 1)
    chunk.data[:16] = np.array(shape, np.int64).view(np.uint8)
    with pytest.raises(sl.ServiceError, match="don't match their shapes"):
        unpack(Refs.of(chunk))


FRAMES = ID | {"x": sl.Steps(sl.Image())}


def video_of(n):
    return np.random.default_rng(n).integers(0, 256, (4 + n, 12 + n % 2, 16 + n, 3), np.uint8)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    def png(frame):
        Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    records = [{"id": n, "x": list(map(png, video_of(n)))} for n in range(6)]
    return write_file(tmp_path_factory.mktemp("videos") / "videos", records)


def first_three(row):
    return row | {"x": row["x"][:3]}


def as_many_as_the_id(row):
    return row | {"x": row["x"][: row["id"]]}


def stacked(row):
    return row | {"x": np.stack(row["x"])[: row["id"]]}


@pytest.mark.parametrize(
    "clip",
    [
        first_three,
        sl.AfterShuffle(first_three),
        lambda row: row | {"x": list(row["x"][:3])},
        sl.Batched(lambda columns: columns | {"x": [row[:3] for row in columns["x"]]}),
    ],
)
def test_frames_are_sliced_and_then_cropped(videos, clip):
    later = [ops.RandomFlip("x"), ops.RandomResizedCrop("x", size=8), ops.Scale("x", add=1)]

    def loaded(features, transform):
        return batches(sl.Dataset(videos, features, transform=transform), 4, shuffle=6)

    found = loaded(FRAMES, [clip, *later])
    assert found[0]["x"].shape == (4, 3, 8, 8, 3)
    assert plain(found) == plain(loaded(ID, [lambda r: r | {"x": video_of(r["id"])[:3]}, *later]))


def test_sliced_frames_may_keep_different_sizes(videos):
    dataset = sl.Dataset(videos, FRAMES, transform=[first_three, ops.Resize("x", size=6)])
    (batch,) = batches(dataset[:3], 3)
    assert batch["x"].shape == (3, 3)
    assert [frame.shape for frame in batch["x"][:, 2]] == [(6, 8, 3), (6, 7, 3), (6, 9, 3)]


def middle(n):
    _, height, width, _ = (video := video_of(n)).shape
    return video[:n, (height - 8) // 2 :, (width - 8) // 2 :][:, :8, :8]


@any_chunks
@pytest.mark.parametrize("clip", [as_many_as_the_id, stacked])
@pytest.mark.parametrize(
    "spec", [sl.VarLen("float32", (8, 8, 3), pad=0), sl.Tensor("float32", (None,) * 4, pad=0)]
)
def test_declared_clips_may_differ_in_length(videos, options, clip, spec):
    transform = [clip, ops.CenterCrop("x", size=8)]
    dataset = sl.Dataset(videos, FRAMES, transform=transform, outputs={"x": spec})
    check(batches(dataset, 3, shuffle=6, options=options), spec, middle)


@pytest.mark.parametrize("clip", [as_many_as_the_id, stacked])
@pytest.mark.parametrize("crop", [[], [ops.CenterCrop("x", size=8)]])
def test_the_declaration_that_is_suggested_for_clips_works(videos, clip, crop):
    outputs = suggested(sl.Dataset(videos, FRAMES, transform=[clip, *crop]))
    rows = sl.Dataset(videos, FRAMES, transform=[clip, *crop], outputs=outputs).head(6)
    assert not len(rows[0]["x"])
    for n in range(1, 6):
        assert plain(rows[n]["x"]) == plain(middle(n) if crop else video_of(n)[:n])
