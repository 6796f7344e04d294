"""Users' functions: the columns that pass through them, and what they return."""

import functools

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from support import ID, batches, ids, plain, write_file, write_numbered
from support.transforms import any_chunks, both_kinds

FEATURES = ID | {
    "ragged": sl.VarLen("int64", key="list"),
    "reversed": sl.VarLen("int64"),
    "padded": sl.VarLen("int32", pad=-1, key="list"),
    "to_length": sl.VarLen("int64", pad=-1, length=4, key="list"),
    "pairs": sl.VarLen("float32", (2,)),
    "zeros": sl.Fixed("bytes"),
    "text": sl.Fixed("str"),
    "words": sl.VarLen("str"),
    "padded_words": sl.VarLen("bytes", pad=b"-\0", key="words"),
    "two": sl.Fixed("bytes", (2,)),
    "image": sl.Raw("uint8", (4, 6)),
    "flag": sl.Fixed("bool"),
}


def every_kind(number):
    return {
        "list": np.arange(number % 4),
        "reversed": np.arange(number % 3)[::-1],
        "pairs": np.full(2 * (number % 3), number / 2, np.float32),
        "zeros": b"a" * (number % 2) + b"\0" * (number % 3),
        "text": f"é{number}\0",
        "words": ["ü\0", "b", "c"][: 1 + number % 3],
        "two": [b"x\0", b""],
        "image": bytes(range(number, number + 24)),
        "flag": number % 2,
    }


@pytest.fixture(scope="module", params=[None, "gzip"], ids=["plain", "gzip"])
def rich(request, tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("rich"), [1, 7, 12], request.param, every_kind)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("small"), [6], more=every_kind)


def result(folder, transform, outputs=None, **arguments):
    """The one batch of a small dataset."""
    dataset = sl.Dataset(folder, FEATURES, transform=transform, outputs=outputs)
    (batch,) = batches(dataset, 100, **arguments)
    return batch


def giving(value):
    return lambda row: {"id": row["id"], "x": value(int(row["id"]))}


def giving_batched(value):
    """For ranges of one record, which a small shuffle buffer gives."""
    return sl.Batched(lambda columns: {"id": columns["id"], "x": [value(columns["id"].item())]})


def by_id(batch):
    return [batch["x"][row].tolist() for row in np.argsort(batch["id"])]


@pytest.mark.parametrize("shuffle", [False, 8])
@pytest.mark.parametrize(
    "transform",
    [
        [lambda row: row],
        [lambda row: {**row}, sl.Filter(lambda row: True)],
        [sl.FlatMap(lambda row: [row])],
        [sl.Batched(lambda columns: columns)],
        [dict, sl.Batched(dict), dict],
    ],
)
def test_every_kind_of_column_passes_through_unchanged(rich, transform, shuffle):
    scale = ops.Scale("image", multiply=0.5, add=1)
    expected = batches(sl.Dataset(rich, FEATURES, transform=scale), 6, shuffle=shuffle)
    found = batches(sl.Dataset(rich, FEATURES, transform=[scale, *transform]), 6, shuffle=shuffle)
    assert plain(found) == plain(expected)
    assert list(found[0]) == list(FEATURES)


def test_what_a_row_function_sees(small):
    seen = []
    result(small, lambda row: seen.append(row) or row)
    row = seen[2]
    assert (row["id"], row["zeros"], row["text"]) == (2, b"\0\0", "é2\0")
    assert row["ragged"].tolist() == row["padded"].tolist() == [0, 1]
    assert row["to_length"].tolist() == [0, 1, -1, -1]
    assert row["words"].tolist() == ["ü\0", "b", "c"]
    assert row["pairs"].shape == (2, 2)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (3, "int64", 3),
        (2**63, "uint64", 2**63),
        (0.5, "float64", 0.5),
        (True, "bool", True),
        (np.True_, "bool", True),
        (np.float16(2), "float16", 2),
        ((1, 2), "int64", [1, 2]),
        ([], "float64", []),
        (np.array([1, 256], ">u2"), "uint16", [1, 256]),
        (np.arange(4).reshape(2, 2).T, "int64", [[0, 2], [1, 3]]),
        (b"a\0", "object", b"a\0"),
        (np.bytes_(b"a"), "object", b"a"),
        (np.str_("é"), "object", "é"),
        ([b"a\0", b""], "object", [b"a\0", b""]),
        (["é\0", "b"], "object", ["é\0", "b"]),
        (np.array(["a", "bc"]), "object", ["a", "bc"]),
    ],
)
@pytest.mark.parametrize("give", [giving, giving_batched])
def test_values_that_a_function_may_give(small, give, value, dtype, expected):
    column = result(small, give(lambda _: value), shuffle=8)["x"]
    assert column.dtype == dtype
    assert column.tolist() == [expected] * 6


def test_a_function_may_use_its_dict_and_arrays_again(small):
    kept = {"x": np.zeros(2, np.int64)}

    def refill(row):
        kept["x"][:] = row["id"]
        return kept

    assert result(small, refill)["x"][:, 0].tolist() == list(range(6))


@pytest.mark.parametrize("kind", [lambda f: f, lambda f: sl.FlatMap(lambda row: [f(row)])])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[:1]], ids=["whole", "view"])
def test_a_new_dict_may_hold_an_array_that_is_used_again(small, kind, part):
    kept = np.zeros(2, np.int64)

    def refill(row):
        kept[:] = row["id"]
        return {"x": part(kept)}

    assert result(small, kind(refill))["x"][:, 0].tolist() == list(range(6))


def test_one_array_under_two_names_becomes_two(small):
    def add_one(row):
        row["a"] += 1
        return row

    batch = result(small, [lambda row: dict.fromkeys("ab", np.zeros(1)), add_one])
    assert (batch["a"] - batch["b"]).tolist() == [[1]] * 6


def test_rows_from_one_record_do_not_share_arrays(small):
    def add_one(row):
        row["ragged"] += 1
        return row

    batch = result(small, [sl.FlatMap(lambda row: [row, row]), add_one])
    assert [row.tolist() for row in batch["ragged"]][4:6] == [[1, 2], [1, 2]]


def test_what_passes_between_row_functions_may_be_anything(small):
    transform = [lambda row: {"set": {row["id"], -1}}, lambda row: {"id": max(row["set"])}]
    assert ids([result(small, transform)]) == list(range(6))


@any_chunks
def test_alike_ragged_columns_may_be_swapped_in_some_rows(small, options):
    def pick(row):
        return {"id": row["id"], "x": row["ragged" if row["id"] % 2 else "reversed"]}

    batch = result(small, pick, shuffle=8, options=options)
    assert by_id(batch) == [[], [0], [1, 0], [0, 1, 2], [0], [0]]


def generator(row):
    yield row


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda row: None, "gave None where a dict belongs. Return the row"),
        (lambda row: (row["image"], row["id"]), "gave tuple .* by name"),
        (lambda row: row["id"] > 2, "wrap it in sl.Filter"),
        (generator, "generator gave generator .* sl.FlatMap"),
        (lambda row: {}, r"gives the keys \[\]"),
        (lambda row: {0: 1}, r"gives the keys \[0\]"),
        (giving(lambda _: None), "column 'x' .* In place of None"),
        (giving(lambda _: {"inner": 1}), "column 'x' a dict"),
        (giving(lambda _: [[1], [1, 2]]), "column 'x' .* this list"),
        (giving(lambda _: [1, "a"]), "column 'x' .* this list"),
        (giving(lambda _: 2**70), "column 'x' .* this int"),
        (giving(lambda _: np.timedelta64(1, "s")), "column 'x' .* this timedelta64"),
        (sl.Filter(lambda row: row["image"] > 0), r"gave ndarray .* any\(\) or all\(\)"),
        (sl.Filter(lambda row: row), "gave dict where True or False belongs"),
        (sl.FlatMap(lambda row: row), "gave dict where a list of rows belongs"),
        (sl.FlatMap(lambda row: None), "gave None where a list of rows belongs"),
        (sl.FlatMap(lambda row: [1]), "gave int where a dict belongs"),
        (sl.Batched(lambda columns: columns["id"]), "gave ndarray where a dict belongs"),
        (sl.Batched(lambda columns: {"x": columns["id"][:2]}), "'x' 2 rows for 6 rows"),
        (sl.Batched(lambda columns: {"x": 1}), "'x' a single value for 6 rows"),
        (sl.Batched(lambda _: {"x": sl.Ragged(np.ones(2), np.arange(7))}), "'x' wrong offsets"),
        (sl.Batched(lambda _: {"x": sl.Ragged(np.ones(2), np.arange(3))}), "'x' 2 rows for 6"),
    ],
)
def test_mistakes_are_named(small, transform, message):
    with pytest.raises(sl.TransformError, match=message) as caught:
        result(small, [ops.Cast("flag", dtype="int8"), transform])
    assert "part-00000: record 0 at byte 0: transform[1] " in str(caught.value)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_comes_with_its_record_and_traceback(small, workers):
    def divide(row, by):
        return {"id": 6 // int(by - row["id"])}

    function = functools.partial(divide, by=3)
    with pytest.raises(sl.TransformError) as caught:
        result(small, function, workers=workers)
    assert "part-00000: record 3 at byte" in str(caught.value)
    assert "transform[0] divide raised ZeroDivisionError" in str(caught.value)
    assert ", in divide\n" in str(caught.value)


@pytest.mark.parametrize("transform", [None, 3, "name", {"id": abs}, {abs, dict}, [dict, None]])
def test_what_is_no_transform_is_refused_at_once(small, transform):
    with pytest.raises(TypeError, match="transform= takes a function or an op"):
        sl.Dataset(small, ID, transform=transform)


@pytest.mark.parametrize("kind", [ops.RandomFlip, sl.Filter, sl.Batched])
def test_a_class_in_place_of_a_transform_is_refused_at_once(small, kind):
    with pytest.raises(TypeError, match=f"the class {kind.__name__}. Call it"):
        sl.Dataset(small, ID, transform=[kind])


@any_chunks
@pytest.mark.parametrize("give", [giving, giving_batched])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [([1, 2], [1]), ([1], 1), ([1], []), (1, 1.5), (1, True), (np.float32(1), 1.0), (b"a", 1)],
)
def test_an_undeclared_change_raises_whichever_rows_share_a_chunk(small, options, give, usual, odd):
    for at in (0, 3):
        with pytest.raises(sl.TransformError, match=r"column 'x'.* alike"):
            result(
                small, give(lambda n, at=at: odd if n == at else usual), shuffle=8, options=options
            )


@any_chunks
@pytest.mark.parametrize(
    "transform",
    [
        lambda row: {"x": row["ragged"] if row["id"] else np.arange(2)},
        lambda row: {"x": row["ragged" if row["id"] else "padded"]},
        lambda row: {"x" if row["id"] else "y": 1},
        # With `rng`, each range is a call of its own.
        sl.Batched(lambda c, rng: {"x": c["ragged"] if c["id"][0] else np.ones((1, 2), int)}),
        sl.Batched(lambda cols, rng: {"x" if cols["id"][0] else "y": cols["id"]}),
    ],
)
def test_so_does_a_change_of_container_or_name(small, options, transform):
    with pytest.raises(sl.TransformError, match="'x'"):
        result(small, transform, shuffle=8, options=options)


@pytest.mark.parametrize(
    ("value", "declaration"),
    [
        (lambda n: [7] * n, "sl.VarLen('int64')"),
        (lambda n: ["a"] * (n + 1), "sl.VarLen('str')"),
        (lambda n: np.ones((n, 2), np.float32), "sl.VarLen('float32', (2,))"),
        (lambda n: n / 2 if n else 0, "sl.Fixed('float64')"),
    ],
)
def test_the_suggested_declaration_works(small, value, declaration):
    with pytest.raises(sl.TransformError) as caught:
        result(small, giving(value))
    suggested = eval(str(caught.value).partition("outputs=")[2].rstrip("."))
    assert suggested == {"x": eval(declaration)}
    expected = [np.array(value(n)).tolist() for n in range(6)]
    assert by_id(result(small, giving(value), suggested)) == expected


def test_no_declaration_is_suggested_where_none_would_work(small):
    with pytest.raises(sl.TransformError, match=r"Make them alike\.$"):
        result(small, giving(lambda n: np.ones((2,) * (n + 1))))


@any_chunks
@pytest.mark.parametrize("give", [giving, giving_batched])
@pytest.mark.parametrize(
    ("spec", "value", "expected"),
    [
        (sl.VarLen("int16"), lambda n: [n] * (n % 3), [[], [1], [2, 2]]),
        (sl.VarLen("int64"), lambda n: [n] * 2 if n else 9, [[9], [1, 1], [2, 2]]),
        (sl.VarLen("int8", pad=-1), lambda n: [n] * (n % 3), [[-1, -1], [1, -1], [2, 2]]),
        (sl.VarLen("int8", (), 0, 1, True), lambda n: [n] * n, [[0], [1], [2]]),
        (sl.VarLen("int8", (2,)), lambda n: [[n, 0]] * n, [[], [[1, 0]], [[2, 0]] * 2]),
        (sl.VarLen("bytes"), lambda n: [b"\0"] * n, [[], [b"\0"], [b"\0", b"\0"]]),
        (sl.Fixed("float32"), lambda n: n / 2 if n else 0, [0, 0.5, 1]),
        (sl.Fixed("int64"), lambda n: 2**60 + n if n else 0.0, [0, 2**60 + 1, 2**60 + 2]),
        (sl.VarLen("int64"), lambda n: [2**60 + n if n else 0.0], [[0], [2**60 + 1], [2**60 + 2]]),
    ],
)
def test_declared_outputs(small, options, give, spec, value, expected):
    batch = result(small, give(value), {"x": spec}, shuffle=8, options=options)
    ragged = isinstance(spec, sl.VarLen) and spec.pad is None
    assert isinstance(batch["x"], sl.Ragged) == ragged
    values = batch["x"].values if ragged else batch["x"]
    assert values.dtype == ("object" if spec.dtype == "bytes" else spec.dtype)
    assert by_id(batch)[:3] == expected


@any_chunks
@pytest.mark.parametrize(
    ("spec", "value", "message"),
    [
        (sl.Fixed("int64", (3,)), lambda n: [1, 2], r"shape \(2,\), but outputs="),
        (sl.VarLen("int64", (3,)), lambda n: [[1, 2]], r"shape \(2,\), but outputs="),
        (sl.Fixed("int64"), lambda n: "a", "'x' holds bytes or text"),
        (sl.Fixed("str"), lambda n: b"a" if n == 3 else "a", "record 3 .* holds bytes"),
        (sl.VarLen("bytes"), lambda n: [1] if n == 3 else [b"a"], "'x' .*int64"),
        (sl.Fixed("uint8"), lambda n: 255 + (n == 3), "record 3 .* can't hold 256"),
        (sl.Fixed("float16"), lambda n: 1e6 * (n == 3), "record 3 .* can't hold 1000000"),
        (sl.VarLen("float32"), lambda n: [1e39 * (n == 3)], r"record 3 .* can't hold 1e\+39"),
        (sl.VarLen("int64", length=4), lambda n: [0] * n, "record 5 .* more than length=4"),
    ],
)
def test_results_must_fit_their_declaration(small, options, spec, value, message):
    with pytest.raises(sl.TransformError, match=message):
        result(small, giving(value), {"x": spec}, shuffle=8, options=options)


def test_a_declared_column_must_exist(small):
    with pytest.raises(sl.TransformError, match="outputs= finds no column 'x'"):
        result(small, dict, {"x": sl.Fixed("int64")})


def test_a_declaration_leaves_the_text_alone_that_a_later_transform_tokenises(small):
    tokenise = sl.Batched(lambda columns: {"text": [list(map(ord, t)) for t in columns["text"]]})
    transform = [sl.Filter(lambda row: row["id"] == 4), sl.Batched(dict), tokenise]
    batch = result(small, transform, {"text": sl.VarLen("int32")})
    assert [row.tolist() for row in batch["text"]] == [[ord("é"), ord("4"), 0]]


def test_batched_may_return_a_ragged_column(small):
    def double(columns):
        return {"x": sl.Ragged(columns["ragged"].values * 2, columns["ragged"].offsets)}

    rows = result(small, sl.Batched(double))["x"]
    assert [row.tolist() for row in rows] == [[], [0], [0, 2], [0, 2, 4], [], [0]]


def test_head_gives_the_rows_that_an_unshuffled_loader_starts_with(rich):
    transform = [sl.Filter(lambda row: row["id"] % 2), lambda row, rng: row | {"x": rng.random()}]
    dataset = sl.Dataset(rich, FEATURES, transform=transform)
    (batch,), rows = batches(dataset, 100), dataset.head(7)
    for name in ("id", "x", "zeros", "text", "ragged"):
        assert plain([row[name] for row in rows]) == plain(list(batch[name])[:7])
    assert (len(dataset.head()), len(dataset.head(100)), dataset.head(0)) == (5, 10, [])


def test_head_raises_only_for_a_bad_record_that_it_reaches(small):
    dataset = sl.Dataset(small, ID, transform=lambda row: {"id": 6 // int(3 - row["id"])})
    assert [row["id"] for row in dataset.head(3)] == [2, 3, 6]
    with pytest.raises(sl.TransformError, match="record 3 "):
        dataset.head(4)


@both_kinds
def test_from_records(tmp_path, compression):
    payloads = [b"", b"\0", b"no Example\0\0", b"\xff" * 300]
    path = write_file(tmp_path / "shard", payloads, compression)
    dataset = sl.Dataset.from_records(path)
    assert batches(dataset, 9)[0]["record"].tolist() == payloads
    assert dataset.head() == [{"record": payload} for payload in payloads]
    decoded = sl.Dataset.from_records(
        path,
        transform=lambda row: {"x": np.frombuffer(row["record"], np.uint8)},
        outputs={"x": sl.VarLen("uint8")},
    )
    assert [row.tobytes() for row in batches(decoded, 9)[0]["x"]] == payloads


def test_mixed_dtypes_are_not_promoted_on_their_way_to_a_later_transform(tmp_path):
    transform = [lambda row: {"x": 0.5 if row["id"] else 3}, sl.Batched(dict)]
    outputs = {"x": sl.Fixed("float32")}
    dataset = sl.Dataset(write_numbered(tmp_path, [2]), ID, transform=transform, outputs=outputs)
    with pytest.raises(sl.TransformError, match=r"as float64 .* but as int64"):
        batches(dataset, 2)
