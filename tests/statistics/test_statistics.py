"""Dataset.statistics equals NumPy, for every kind of column, however many passes it takes."""

import io
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import shardline as sl
from shardline import _statistics, ops
from shardline._stream import assembly
from shardline_workers.statistics import passes
from support import plain, write_file, write_numbered
from support.cluster import PATIENT, Cluster

ACTION = {"action": sl.Steps(sl.Fixed("float32", (3,)))}


def statistics(dataset, name, **arguments):
    return dataset.statistics([name], **{"workers": 0} | arguments)[name]


def check(found, samples):
    samples = np.asarray(samples, np.float64)
    assert list(found) == ["count", "mean", "std", "min", "max", "q01", "q99"]
    assert found["count"] == len(samples)
    assert {np.shape(found[key]) for key in list(found)[1:]} == {samples.shape[1:]}
    exact = [samples.min(0), samples.max(0), *np.percentile(samples, [1, 99], axis=0)]
    np.testing.assert_array_equal([found[key] for key in ("min", "max", "q01", "q99")], exact)
    rounding = 1e-13 * np.abs(samples).max()
    np.testing.assert_allclose(found["mean"], samples.mean(0), rtol=0, atol=rounding)
    np.testing.assert_allclose(found["std"], samples.std(0), rtol=1e-12, atol=rounding)


def actions_of(n):
    return np.random.default_rng(n).normal([0, 5, -900], [1, 1e-3, 40], (n % 7, 3)).astype("f4")


def all_actions(numbers):
    return np.concatenate(list(map(actions_of, numbers)))


def write_episodes(folder, compression=None):
    def more(n):
        return {"action": actions_of(n).ravel(), "image": b"no image", "text": "a"}

    return write_numbered(folder, [600, 0, 300], compression, more)


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    return write_episodes(tmp_path_factory.mktemp("episodes"))


@pytest.fixture
def loaders(monkeypatch):
    """The dataset of each pass."""
    made = []

    def counted(dataset, *positional, **arguments):
        made.append(dataset)
        return sl.Loader(dataset, *positional, **arguments)

    monkeypatch.setattr(_statistics, "Loader", counted)
    return made


@pytest.mark.parametrize(
    "spec",
    [
        ACTION["action"],
        sl.VarLen("float32", (3,)),
        sl.VarLen("float32", (3,), pad=1e6),
        sl.VarLen("float32", (3,), pad=1e6, length=9, side="left"),
    ],
)
def test_all_items_count_and_no_padding(episodes, spec):
    check(statistics(sl.Dataset(episodes, {"action": spec}), "action"), all_actions(range(900)))


def test_nor_does_padding_within_steps(tmp_path):
    def field(number, contents):
        return bytes([number << 3 | 2, len(contents)]) + contents

    steps = b"".join(field(1, field(3, field(1, bytes(step)))) for step in ([1, 2], [], [0, 9, 4]))
    path = write_file(tmp_path / "a", [field(2, field(1, field(1, b"x") + field(2, steps)))])
    dataset = sl.Dataset(path, {"x": sl.Steps(sl.VarLen("int64", pad=0, length=4))})
    check(statistics(dataset, "x"), [1, 2, 0, 9, 4])


def test_other_columns_are_not_decoded_and_transforms_do_not_run(episodes, loaders):
    features = ACTION | {"id": sl.Fixed("int64"), "image": sl.Image()}
    transform = [lambda row: 1 / 0, sl.Pack("action", length=8)]
    dataset = sl.Dataset(episodes, features, transform=transform, outputs={"y": sl.Fixed("str")})
    found = dataset.statistics(["id", "action"], workers=0)
    assert list(found) == ["id", "action"] and len(loaders) == 1
    check(found["id"], range(900))
    check(found["action"], all_actions(range(900)))


def test_the_result_normalizes(episodes):
    found = statistics(sl.Dataset(episodes, ACTION), "action")
    op = ops.Normalize("action", mean=found["mean"], std=found["std"])
    values = np.concatenate([row["action"] for row in sl.Dataset(episodes, ACTION, transform=op)])
    np.testing.assert_allclose([values.mean(0), values.std(0)], [[0] * 3, [1] * 3], atol=2e-3)


def test_subsets(episodes):
    dataset = sl.Dataset(episodes, ACTION | {"id": sl.Fixed("int64")})
    check(statistics(dataset[550:700:3], "action"), all_actions(range(550, 700, 3)))
    part, _ = dataset.random_split([0.1, 0.9])
    check(statistics(part, "action"), all_actions(row["id"] for row in part))


def test_a_slice_of_a_split(tmp_path):
    write_file(tmp_path / "toy-train.tfrecord-00000-of-00001", [{"id": n} for n in range(40)])
    info = {"name": "toy", "splits": [{"name": "train", "shardLengths": ["40"]}]}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    dataset = sl.Dataset(tmp_path, {"id": sl.Fixed("int64")}, split="train[75%:]")
    check(statistics(dataset, "id"), range(30, 40))


def test_inferred_features_bring_no_warning_about_the_other_keys(episodes, caplog):
    check(statistics(sl.Dataset(episodes), "id"), range(900))
    assert not caplog.records


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_same_bits_anywhere(tmp_path, monkeypatch, compression):
    dataset = sl.Dataset(write_episodes(tmp_path / "data", compression), ACTION)
    here = plain(statistics(dataset, "action"))
    assert plain(statistics(dataset, "action", options=sl.Options(prefetch_bytes=1))) == here
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert plain(statistics(dataset, "action", workers=3)) == here


def test_on_a_service_whose_files_the_caller_cannot_see(episodes, tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "MAX_BYTES", 40)
    with Cluster(episodes.parent, tmp_path) as cluster:
        cluster.start_host()
        service = {"address": cluster.address, "auth_key": cluster.key, "workers": None}
        dataset, options = sl.Dataset(episodes.name), sl.Options(**PATIENT)
        check(statistics(dataset, "id", options=options, **service), range(900))
        with pytest.raises(sl.SchemaError, match="finds no column 'di'"):
            statistics(dataset, "di", options=options, **service)


@pytest.mark.parametrize("sizes", [[(4, 5)] * 3, [(4, 5), (2, 7), (3, 3)]])
@pytest.mark.parametrize("steps", [False, True])
def test_images_are_described_by_channel(tmp_path, sizes, steps):
    rng, files = np.random.default_rng(0), [io.BytesIO() for _ in sizes]
    images = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image).save(file, "PNG")
    encoded = [file.getvalue() for file in files]
    path = write_file(tmp_path / "a", [{"x": x} for x in ([encoded] if steps else encoded)])
    spec = sl.Image(shape=sizes[0] if len(set(sizes)) == 1 else None)
    found = statistics(sl.Dataset(path, {"x": sl.Steps(spec) if steps else spec}), "x")
    check(found, np.concatenate([image.reshape(-1, 3) for image in images]))


def test_a_tensor_is_described_along_the_axes_that_vary(tmp_path):
    outputs = {"x": sl.Tensor("float32", (3, None), pad=0)}
    spectrograms = sl.Dataset.from_arrays(
        {"n": np.arange(20)}, transform=lambda row: {"x": actions_of(row["n"]).T}, outputs=outputs
    )
    sl.save(spectrograms, tmp_path / "saved", workers=0)
    check(statistics(sl.Dataset(tmp_path / "saved"), "x"), all_actions(range(20))[..., None])


def test_one_of_several_raw_specs_of_a_key(tmp_path):
    path = write_file(tmp_path / "a", [{"x": bytes([n, 7, 8])} for n in range(9)])
    features = {"a": sl.Raw("uint8", (), key="x"), "b": sl.Raw("uint8", (2,), 1, key="x")}
    check(statistics(sl.Dataset(path, features), "a"), range(9))


@st.composite
def columns(draw):
    dtype = np.dtype(draw(st.sampled_from(["?", "u1", "i2", "i8", "u8", "f2", "f4", "f8"])))
    limit = {"f2": 6e4, "f4": 2.0**100, "f8": 1e100}.get(dtype.str[1:])
    bounds = {"min_value": -limit, "max_value": limit} if limit else {}
    few = draw(arrays.arrays(dtype, 30, elements=bounds, fill=st.nothing()))
    shape = draw(st.sampled_from([1, 2, 101, 700])), *draw(st.sampled_from([(), (2,), (2, 2)]))
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    return rng.choice(few, shape, p=rng.dirichlet([0.3] * len(few)))


@settings(max_examples=40)
@given(columns(), st.sampled_from([1, 100, 300, 2**20]))
def test_any_values_with_any_memory(values, max_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "MAX_BYTES", max_bytes)
        check(statistics(sl.Dataset.from_arrays({"x": values}), "x"), values)


def test_tails_save_further_passes_and_histograms_bound_the_memory(tmp_path, monkeypatch, loaders):
    values = np.random.default_rng(0).normal(size=(2**22, 1)).astype(np.float32)
    path = write_file(tmp_path / "a", [{"x": row.tobytes()} for row in values.reshape(-1, 2**10)])
    dataset = sl.Dataset(path, {"x": sl.Raw("float32", (None, 1))})
    monkeypatch.setattr(passes, "MAX_BYTES", values.nbytes // 25)
    check(statistics(dataset, "x"), values)
    assert len(loaders) == 1
    monkeypatch.setattr(passes, "MAX_BYTES", 2**16)
    monkeypatch.setattr(assembly, "_keep_freed_pages", lambda: None)  # it allocates 16 MiB
    tracemalloc.start()
    try:
        found = statistics(dataset, "x", options=sl.Options(prefetch_bytes=2**16))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    check(found, values)
    assert len(loaders) == 1 + 4 and peak < values.nbytes


def test_a_large_mean_does_not_swamp_the_deviation():
    values = 1e9 + np.random.default_rng(0).normal(size=3000)
    found = statistics(sl.Dataset.from_arrays({"x": values}), "x")
    assert found["std"] == pytest.approx((values - 1e9).std(), rel=1e-7)


def test_a_constant_has_no_deviation():
    found = statistics(sl.Dataset.from_arrays({"x": np.full(700, 0.1)}), "x")
    assert (found["mean"], found["std"]) == (0.1, 0)


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("max_bytes", [50, 2**20])
def test_a_value_that_is_not_finite_makes_a_bad_record(monkeypatch, bad, max_bytes):
    monkeypatch.setattr(passes, "MAX_BYTES", max_bytes)
    x = np.arange(300.0)
    dataset = sl.Dataset.from_arrays({"x": np.where(x == 7, bad, x), "y": -x})
    with pytest.raises(sl.SchemaError, match=r"row 7 .*'x' has a NaN or an infinity"):
        statistics(dataset, "x")
    found = dataset.statistics(["x", "y"], workers=0, skip_errors=1)
    check(found["x"], np.delete(x, 7))
    check(found["y"], np.delete(-x, 7))


def test_files_that_change_between_passes(tmp_path, monkeypatch):
    def rewriting(*positional, **arguments):
        write_numbered(tmp_path, [next(sizes)])
        return sl.Loader(*positional, **arguments)

    sizes = iter([500, 400])
    monkeypatch.setattr(_statistics, "Loader", rewriting)
    monkeypatch.setattr(passes, "MAX_BYTES", 1)
    with pytest.raises(sl.Error, match="'id' changed between two passes"):
        statistics(sl.Dataset(tmp_path, {"id": sl.Fixed("int64")}), "id")


@pytest.mark.parametrize("records", [slice(0, 1), slice(0, 0)])
def test_no_values(episodes, records):
    with pytest.raises(sl.Error, match="'action' has no values"):
        statistics(sl.Dataset(episodes, ACTION)[records], "action")


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ("actoin", sl.SchemaError, r"no column 'actoin'.*\['action', 'text'\]"),
        (["action", "text"], sl.SchemaError, "'text' holds str"),
        ([], TypeError, "takes a column's name"),
        (None, TypeError, "takes a column's name"),
    ],
)
def test_wrong_columns_raise_before_any_file_is_read(names, error, message):
    with pytest.raises(error, match=message):
        sl.Dataset("missing", ACTION | {"text": sl.Fixed("str")}).statistics(names)
