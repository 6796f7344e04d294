"""ops.Hash. The expected numbers come from tf.strings.to_hash_bucket_fast."""

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from shardline_loader.native import _core
from support import batches, plain, write_file
from support.images import encoded, noise
from support.transforms import any_chunks, check_resume

TEXT = bytes((n * n * 7 + n * 131 + 200) % 256 for n in range(1000))
# Each end of each range of sizes that has its own formula, with 2**63 - 1 buckets.
BY_SIZE = {
    0: 1936946117179621456,
    1: 2268169945864592063,
    2: 2783188508741872059,
    3: 4675185675677010227,
    4: 3014348419566532020,
    7: 6830992546629548702,
    8: 992884581253590103,
    16: 8955878309306802521,
    17: 9035470057483794959,
    32: 3113203669975925087,
    33: 9147382268289759254,
    64: 6274838526618947192,
    65: 1229558297218500135,
    128: 6450443136727805043,
    129: 4502023117805203137,
    1000: 7864701254631169709,
}
EMPTY, A, B, CAT, ACCENT, UNKNOWN, BYTE_FF = 263, 939, 822, 96, 25, 65, 103  # of 1,000 buckets

HASH = ops.Hash("x", buckets=1000)
# An earlier function keeps the hashing out of the parsing stage.
both_paths = pytest.mark.parametrize(
    "first", [[], [sl.Batched(lambda columns: columns)]], ids=["fused", "objects"]
)


def written(folder, values):
    records = [{"id": n} | ({} if x is None else {"x": x}) for n, x in enumerate(values)]
    return write_file(folder / "shard", records)


def listed(column):
    return [each.tolist() for each in column]


def hashed(path, spec, transform, **arguments):
    (batch,) = batches(sl.Dataset(path, {"x": spec}, transform=transform), 100, **arguments)
    return batch["x"]


@both_paths
def test_every_size_of_string(tmp_path, first):
    path = written(tmp_path, [TEXT[:size] for size in BY_SIZE])
    found = hashed(path, sl.Fixed("bytes"), [*first, ops.Hash("x", buckets=2**63 - 1)])
    assert found.dtype == np.int64
    assert found.tolist() == list(BY_SIZE.values())


@both_paths
@pytest.mark.parametrize("as_dict", [False, True])
def test_each_column_may_have_its_own_buckets(tmp_path, first, as_dict):
    counts = dict(zip("abcdef", [1, 3, 1000, 2**20, 2**32 + 15, 2**62 + 1], strict=True))
    op = ops.Hash(counts, buckets=dict(reversed(counts.items())) if as_dict else [*counts.values()])
    features = dict.fromkeys(counts, sl.Fixed("bytes", key="x"))
    (row,) = sl.Dataset(written(tmp_path, [TEXT[:9]]), features, transform=[*first, op]).head()
    assert list(row.values()) == [0, 0, 23, 1031919, 3158544986, 1033054001401151213]


LISTS = [["a", "b", "cat", "é"], None, ["é", ""]]


@both_paths
@pytest.mark.parametrize("dtype", ["bytes", "str"])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [[A, B, CAT, ACCENT], [], [ACCENT, EMPTY]]),
        ({"shape": 2}, [[[A, B], [CAT, ACCENT]], [], [[ACCENT, EMPTY]]]),
        ({"pad": "?"}, [[A, B, CAT, ACCENT], [UNKNOWN] * 4, [ACCENT, EMPTY, UNKNOWN, UNKNOWN]]),
        (
            {"pad": "?", "length": 3, "truncate": True, "side": "left"},
            [[B, CAT, ACCENT], [UNKNOWN] * 3, [UNKNOWN, ACCENT, EMPTY]],
        ),
    ],
)
def test_lists_keep_their_container(tmp_path, first, dtype, arguments, expected):
    found = hashed(written(tmp_path, LISTS), sl.VarLen(dtype, **arguments), [*first, HASH])
    assert isinstance(found, np.ndarray if "pad" in arguments else sl.Ragged)
    assert listed(found) == expected


@both_paths
def test_defaults_are_hashed(tmp_path, first):
    path = written(tmp_path, [["a", "b"], None])
    one = hashed(path, sl.Fixed("str", (2, 1), default="?"), [*first, HASH])
    each = hashed(path, sl.Fixed("bytes", 2, default=["cat", ""]), [*first, HASH])
    assert one.tolist() == [[[A], [B]], [[UNKNOWN], [UNKNOWN]]]
    assert each.tolist() == [[A, B], [CAT, EMPTY]]


@both_paths
@pytest.mark.parametrize("stored", [b"b", b"\xff"])
def test_single_strings_of_both_dtypes_with_some_missing(tmp_path, first, stored):
    path = write_file(tmp_path / "shard", [{"y": "é"}, {"x": stored}, {"x": "a", "y": "cat"}])
    features = {"y": sl.Fixed("str", default="?"), "x": sl.Fixed("bytes", 1, default="cat")}
    dataset = sl.Dataset(path, features, transform=[*first, ops.Hash(features, buckets=1000)])
    (batch,) = batches(dataset, 3)
    assert batch["x"].tolist() == [[CAT], [B if stored == b"b" else BYTE_FF], [A]]
    assert batch["y"].tolist() == [ACCENT, UNKNOWN, CAT]


@both_paths
def test_escaped_bytes_are_hashed_as_they_are_stored(tmp_path, first):
    spec = sl.Fixed("str", errors="surrogateescape")
    assert hashed(written(tmp_path, [b"\xff"]), spec, [*first, HASH]).tolist() == [BYTE_FF]


@pytest.mark.parametrize(
    ("spec", "bad"),
    [
        (sl.Fixed("str"), b"\xff"),
        (sl.Fixed("bytes"), None),
        (sl.Fixed("bytes"), ["a", "b"]),
        (sl.Fixed("bytes"), 7),
        (sl.VarLen("str", length=1, truncate=True), [b"a", b"\xed\xa0\x80"]),
        (sl.VarLen("bytes", pad="", length=1), ["a", "b"]),
    ],
)
def test_a_bad_record_has_the_error_that_it_has_without_hashing(tmp_path, spec, bad):
    path, messages = written(tmp_path, ["a", bad, "b"]), set()
    for transform in ([], [HASH]):
        with pytest.raises(sl.SchemaError, match="record 1 ") as error:
            hashed(path, spec, transform)
        messages.add(str(error.value))
    assert len(messages) == 1
    assert np.ravel(listed(hashed(path, spec, HASH, skip_errors=1))).tolist() == [A, B]


def test_the_check_of_utf8_agrees_with_python():
    edges = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 ed ef f0 f4 f5 f8 ff")
    rng = np.random.default_rng(0)
    data = np.frombuffer(edges, np.uint8)[rng.integers(len(edges), size=20_000)]
    data = b"seven b" + "é€😀\U0010ffff".encode() + data.tobytes() + b"plain ASCII text"
    spans = [(at, at + size) for size in (1, 2, 3, 4, 9) for at in range(len(data) - size + 1)]
    parts = [data[start:stop] for start, stop in spans]
    expected = [n for n, part in enumerate(parts) if part.decode(errors="ignore").encode() != part]
    bad = np.empty(len(spans), np.int64)
    count = _core.find_bad_utf8(data, np.array(spans), bad)
    assert bad[:count].tolist() == expected


def test_strings_that_hash_uses_first_never_become_objects(tmp_path, monkeypatch):
    path = write_file(tmp_path / "shard", [{"x": "a", "y": ["b", "é"], "n": 1, "m": 2}])
    monkeypatch.delattr(_core, "slice_bytes")
    features = {"x": sl.Fixed("bytes"), "y": sl.VarLen("str")}
    features |= dict.fromkeys("nm", sl.Fixed("int64"))
    transform = [ops.Scale("n"), ops.Stack("m"), HASH, ops.Hash("y", buckets=1000)]
    dataset = sl.Dataset(path, features, transform=transform)
    (batch,) = batches(dataset, 1)
    assert (batch["x"].tolist(), listed(batch["y"])) == ([A], [[B, ACCENT]])
    assert dataset.features == features


def test_an_earlier_transform_sees_the_strings(tmp_path):
    path = write_file(tmp_path / "shard", [{"x": "A", "y": "b"}])
    features = dict.fromkeys("xy", sl.Fixed("str"))
    lower = [lambda row: {"x": row["x"].lower()}, HASH]
    assert sl.Dataset(path, features, transform=lower).head() == [{"x": A}]
    stacked = [ops.Stack(["y"], into="y"), ops.Hash("y", buckets=1000)]
    assert sl.Dataset(path, features, transform=stacked).head()[0]["y"].tolist() == [B]


def test_inferred_features_and_whole_records(tmp_path):
    path = written(tmp_path, ["a", "cat"])
    assert [row["x"] for row in sl.Dataset(path, transform=HASH).head()] == [A, CAT]
    payloads = write_file(tmp_path / "payloads", [b"b", b"\xff"])
    records = sl.Dataset.from_records(payloads, transform=ops.Hash("record", buckets=1000))
    assert [row["record"] for row in records.head()] == [B, BYTE_FF]


def test_arrays():
    words = sl.Ragged(np.array(["a", "é", "b"], object), np.array([0, 2, 3]))
    columns = {"x": np.array([["a"], ["cat"]]), "y": [b"a\0", b""], "z": words}
    op = ops.Hash(["x", "y", "z"], buckets=1000)
    (batch,) = batches(sl.Dataset.from_arrays(columns, transform=op), 2)
    assert list(map(listed, batch.values())) == [[[A], [CAT]], [180, EMPTY], [[A, ACCENT], [B]]]


@any_chunks
def test_words_from_a_function_are_padded_by_outputs(tmp_path, options):
    write_file(tmp_path / "part-0", [{"x": ""}])
    write_file(tmp_path / "part-1", [{"x": "a cat"}, {"x": "b"}])
    dataset = sl.Dataset(
        tmp_path,
        {"x": sl.Fixed("str")},
        transform=[lambda row: {"x": row["x"].split()}, HASH],
        outputs={"x": sl.VarLen("int64", pad=-1)},
    )
    (batch,) = batches(dataset, 3, options=options)
    assert sorted(batch["x"].tolist()) == [[-1, -1], [B, -1], [A, CAT]]


@both_paths
def test_later_ops_leave_the_hashed_padding_alone(tmp_path, first):
    path, spec = written(tmp_path, [["a"]]), sl.VarLen("str", pad="?", length=2)
    found = hashed(path, spec, [*first, HASH, ops.Scale("x", add=1)])
    assert found.tolist() == [[A + 1, UNKNOWN]]


@any_chunks
def test_steps_of_lists_give_arrays_even_beside_a_shard_without_steps(tmp_path, options):
    values = "x/ragged_flat_values"
    write_file(tmp_path / "part-0", [{"id": 0}])
    write_file(tmp_path / "part-1", [{values: ["a", "b", "é"], "x/ragged_row_lengths_0": [2, 1]}])
    dataset = sl.Dataset(tmp_path, {"x": sl.Steps(sl.Steps(sl.Fixed("str")))}, transform=HASH)
    (batch,) = batches(dataset, 2, options=options)
    assert sorted(map(listed, batch["x"])) == [[], [[A, B], [ACCENT]]]


@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_with_windows(tmp_path, order):
    path = write_file(tmp_path / "shard", [{"x": ["a", "b"], "y": "cat", "z": ["é"]}])
    features = {"x": sl.Steps(sl.Fixed("str")), "y": sl.Fixed("str"), "z": sl.VarLen("str")}
    transform = [ops.Hash(features, buckets=1000), sl.Windows({"x": [0, 1]})][::order]
    (batch,) = batches(sl.Dataset(path, features, transform=transform), 2)
    assert [listed(batch[name]) for name in "xyz"] == [[[A, B], [B, B]], [CAT] * 2, [[ACCENT]] * 2]


def test_before_and_after_pack(tmp_path):
    path = write_file(tmp_path / "shard", [{"x": ["a", "b"], "y": "cat"}, {"x": ["é"], "y": "?"}])
    transform = [HASH, sl.Pack("x", length=4), ops.Hash("y", buckets=1000)]
    dataset = sl.Dataset(path, {"x": sl.VarLen("str"), "y": sl.Fixed("str")}, transform=transform)
    (batch,) = batches(dataset, 2)
    assert (listed(batch["x"]), listed(batch["y"])) == ([[A, B, ACCENT, 0]], [[CAT, UNKNOWN]])


def test_after_the_shuffle_and_through_resumes(tmp_path):
    path = written(tmp_path, [["a"] * (n % 3) + [str(n)] for n in range(8)])
    features, late = {"x": sl.VarLen("str", pad="?", length=3)}, sl.AfterShuffle(lambda row: row)
    before, after = (
        check_resume(sl.Dataset(path, features, transform=transform), 4, 2, shuffle=8)
        for transform in ([HASH, late], [late, HASH])
    )
    assert plain(before) == plain(after)
    assert before[0]["x"].dtype == np.int64


def test_a_crop_after_it_still_decodes_only_what_it_needs(tmp_path):
    """The decoder shrinks a JPEG only for a leading resize, which shows in the pixels."""
    path = write_file(tmp_path / "shard", [{"image": encoded(noise(64, 64, 3), "JPEG"), "x": "a"}])
    features, resize = {"image": sl.Image(), "x": sl.Fixed("str")}, ops.Resize("image", size=8)
    alone, after, whole = (
        plain(sl.Dataset(path, features, transform=[*first, resize]).head()[0]["image"])
        for first in ([], [HASH, ops.Stack("x")], [ops.Cast("image", dtype="uint8")])
    )
    assert alone == after != whole


def test_saved_rows_are_read_back_as_numbers(tmp_path):
    path = write_file(tmp_path / "shard", [{"x": "a", "y": ["b"]}, {"x": "b", "y": ["a", "é"]}])
    features = {"x": sl.Fixed("str"), "y": sl.VarLen("bytes", pad="?")}
    dataset = sl.Dataset(path, features, transform=ops.Hash(["x", "y"], buckets=1000))
    sl.save(dataset, tmp_path / "saved", workers=0)
    (batch,) = batches(sl.Dataset(tmp_path / "saved"), 2)
    assert (listed(batch["x"]), listed(batch["y"])) == ([A, B], [[B, UNKNOWN], [A, ACCENT]])


def test_text_that_is_not_unicode_is_a_bad_record():
    def spoil(row):
        return {"x": ["a", "\ud800" if row["id"] == 1 else "b"]}

    dataset = sl.Dataset.from_arrays({"id": [0, 1, 2]}, transform=[spoil, HASH])
    with pytest.raises(sl.TransformError, match=r" 1\b.*'\\ud800' in column 'x'.*lone surrogate"):
        batches(dataset, 3)
    assert batches(dataset, 3, skip_errors=1)[0]["x"].tolist() == [[A, B]] * 2


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (ops.Hash("id", buckets=9), "column 'id' holds numbers"),
        ([HASH, HASH], "column 'x' holds numbers"),
        (ops.Hash(["x", "y"], buckets=9), "finds no column 'y'"),
    ],
)
def test_columns_that_cannot_be_hashed(tmp_path, transform, message):
    with pytest.raises(sl.TransformError, match=message):
        sl.Dataset(written(tmp_path, ["a"]), transform=transform).head()


@pytest.mark.parametrize(
    ("names", "buckets", "message"),
    [
        ([], 9, "takes a column's name"),
        ({"x", "y"}, 9, "takes a column's name"),
        (["x", 1], 9, "takes a column's name"),
        (["x", "x"], 9, "twice"),
        ("x", 0, "at least 1"),
        ("x", 1e6, "whole number"),
        ("x", 2**63, "int64"),
        (["x", "y"], [9], r"1 number\(s\) for 2"),
        (["x", "y"], {"x": 9, "z": 9}, r"numbers for \['x', 'z'\]"),
    ],
)
def test_wrong_arguments(names, buckets, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ops.Hash(names, buckets=buckets)
