"""Producers, readers, parsing and batching in shardline.tf1."""

import itertools
from functools import partial

import numpy as np
import pytest

import shardline as sl
from shardline import tf1
from shardline.tf1 import _parsing, _readers
from support import ID, batches, plain, write_file, write_numbered
from support.images import encoded, noise
from support.tf1 import drain, no_runner_left, running  # noqa: F401

PAIR = {"i": sl.Fixed("int64"), "j": sl.Fixed("int64")}


def rows_of(files, features, **arguments):
    queue = tf1.string_input_producer(tf1.match_filenames_once(files), **arguments)
    reader = tf1.TFRecordReader()
    return lambda: tf1.parse_single_example(reader.read(queue)[1], features)


def read_all(reader, *files):
    queue = tf1.string_input_producer(files, 1, shuffle=False)
    with running():
        return drain(lambda: reader.read(queue))


@pytest.fixture
def pairs(tmp_path):
    for i in range(2):
        write_file(tmp_path / f"data-{i}", [{"i": i, "j": j} for j in range(2)])
    return tmp_path / "data-*"


def test_two_shards_are_read_in_order_over_and_over(pairs):
    row = rows_of(pairs, PAIR, shuffle=False)
    with running():
        found = [tuple(row().values()) for _ in range(6)]
    assert found == [(0, 0), (0, 1), (1, 0), (1, 1), (0, 0), (0, 1)]
    with sl.Loader(sl.Dataset(pairs, PAIR), 1, repeat=True, workers=0) as loader:
        assert [(*batch["i"], *batch["j"]) for batch in itertools.islice(loader, 6)] == found


def test_one_epoch_ends_in_out_of_range(pairs):
    row = rows_of(pairs, PAIR, shuffle=False, num_epochs=1)
    with running():
        found = drain(row)
    assert len(found) == 4
    assert found == sl.Dataset(pairs, PAIR).head(9)


def test_batches_of_two_are_the_loaders(pairs):
    next_batch = tf1.batch(rows_of(pairs, PAIR, shuffle=False), 2)
    with running():
        found = [next_batch() for _ in range(3)]
    assert [batch["i"].tolist() for batch in found] == [[0, 0], [1, 1], [0, 0]]
    assert [batch["j"].tolist() for batch in found] == [[0, 1]] * 3
    with sl.Loader(sl.Dataset(pairs, PAIR), 2, repeat=True, workers=0) as loader:
        assert plain(list(itertools.islice(loader, 3))) == plain(found)


@pytest.mark.parametrize(("smaller", "last"), [(True, "keep"), (False, "drop")])
def test_every_spec_gives_the_loaders_batches(tmp_path, smaller, last):
    def more(n):
        image = noise(4, 3, 3) + np.uint8(n)
        lists = {"tokens": list(range(n % 4)), "words": ["é"] * (n % 3), "steps": [n] * 4}
        return lists | {"png": encoded(image), "raw": image.tobytes(), "text": str(n)}

    features = ID | {
        "image": sl.Image(shape=(4, 3), key="png"),
        "raw": sl.Raw("uint8", (4, 9)),
        "text": sl.Fixed("str"),
        "absent": sl.Fixed("float32", 2, default=0.5),
        "tokens": sl.VarLen("int64", pad=0),
        "words": sl.VarLen("str", pad=""),
        "steps": sl.VarLen("int32", pad=-1, length=5),
    }
    write_numbered(tmp_path, [4, 0, 7], "gzip", more)
    row = rows_of(tmp_path, features, shuffle=False, num_epochs=1)
    next_batch = tf1.batch(row, 3, dynamic_pad=True, allow_smaller_final_batch=smaller)
    with running():
        found = drain(next_batch)
    assert plain(found) == plain(batches(sl.Dataset(tmp_path, features), 3, last=last))


@pytest.mark.parametrize(
    "make",
    [
        lambda row, **more: tf1.batch(row, 7, num_threads=3, **more),
        lambda row, **more: tf1.batch_join([row, row], 7, **more),
        lambda row, **more: tf1.shuffle_batch(row, 7, 12, 9, num_threads=3, **more),
        lambda row, **more: tf1.shuffle_batch_join([row, row], 7, 12, 9, **more),
    ],
)
def test_threads_deliver_each_record_once_an_epoch(tmp_path, make):
    row = rows_of(write_numbered(tmp_path, [9, 1, 20]), ID, num_epochs=2)
    next_batch = make(row, allow_smaller_final_batch=True)
    with running():
        found = [batch["id"].tolist() for batch in drain(next_batch)]
    assert list(map(len, found)) == [7] * 8 + [4]
    assert sorted(itertools.chain(*found)) == sorted([*range(30)] * 2)


def test_a_seed_gives_one_order_however_far_the_runner_is_ahead():
    def order(seed, capacity):
        row = tf1.slice_input_producer([np.arange(40)], 1, shuffle=False)
        next_batch = tf1.shuffle_batch(row, 8, capacity, 10, seed=seed)
        with running():
            return np.concatenate(drain(next_batch)).tolist()

    assert order(0, 11) == order(0, 1000) != order(1, 1000)
    assert sorted(order(0, 20)) == list(range(40)) != order(0, 20)
    assert order(None, 20) != order(None, 20)


def test_each_epoch_has_a_permutation_of_its_own():
    def epochs(seed):
        row = tf1.slice_input_producer([np.arange(20), list("abcdefghijklmnopqrst")], 2, seed=seed)
        with running():
            rows = drain(row)
        assert all(ord(letter) - ord("a") == number for number, letter in rows)
        return np.reshape([number for number, _ in rows], (2, 20)).tolist()

    first, second = epochs(3)
    assert first != second and sorted(first) == sorted(second) == list(range(20))
    assert epochs(3) == [first, second] != epochs(4)


def test_enqueue_many_takes_rows_as_examples():
    blocks = iter(np.split(np.arange(9), [4, 4, 5]))
    next_batch = tf1.batch(blocks.__next__, 3, capacity=2, enqueue_many=True)
    with running():
        assert plain(drain(next_batch)) == plain(list(np.arange(9).reshape(3, 3)))


def test_unequal_shapes_name_dynamic_pad():
    next_batch = tf1.batch(iter([{"x": [1]}, {"x": [1, 2]}]).__next__, 2)
    with running(), pytest.raises(ValueError, match=r"'x' has the shapes.*dynamic_pad"):
        next_batch()


def test_readers_give_keys_and_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file("a", [b"x", b"", b"yz\0"])
    (tmp_path / "b").write_bytes(b"<abcd>>")
    keyed = [(b"a:0", b"x"), (b"a:17", b""), (b"a:33", b"yz\0")]
    assert read_all(tf1.TFRecordReader(), "a") == keyed
    assert read_all(tf1.FixedLengthRecordReader(2, 1, 2), "b") == [(b"b:0", b"ab"), (b"b:1", b"cd")]
    assert read_all(tf1.WholeFileReader(), "b", "b") == [(b"b", b"<abcd>>")] * 2


def test_a_name_may_stand_for_a_set_of_shards_or_be_a_url(tmp_path):
    with sl.Writer(tmp_path / "train", 2) as writer:
        writer.write(b"a")
        writer.write(b"b")
    keys = [f"{path}:0".encode() for path in writer.paths]
    assert dict(read_all(tf1.TFRecordReader(), tmp_path / "train")) == {
        keys[0]: b"a",
        keys[1]: b"b",
    }
    assert read_all(tf1.TFRecordReader(), f"local://{writer.paths[1]}")[0][1] == b"b"


def test_a_long_file_is_read_on_after_ctrl_c(tmp_path, monkeypatch):
    payloads, chunks = [b"%d" % n for n in range(600)], _readers.chunks

    def interrupted(*arguments):
        yield next(chunks(*arguments))
        monkeypatch.setattr(_readers, "chunks", chunks)
        raise KeyboardInterrupt

    monkeypatch.setattr(_readers, "chunks", interrupted)
    queue = tf1.string_input_producer([write_file(tmp_path / "a", payloads)], 1)
    reader, found = tf1.TFRecordReader(), []
    with running():
        with pytest.raises(KeyboardInterrupt):
            while True:
                found.extend(reader.read_up_to(queue, 100)[1])
        found += [value for _, value in drain(lambda: reader.read(queue))]
    assert found == payloads and reader.num_records_produced() == 600


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-5] + b"?" + data[-4:], "the payload fails its CRC"),
        (lambda data: data[:17] + b"?" + data[18:], "the header fails its CRC"),
        (lambda data: data[:20], "the file is cut short"),
    ],
)
def test_damage_is_raised_after_the_records_before_it(tmp_path, damage, message):
    path = write_file(tmp_path / "a", [b"x", b"y"])
    path.write_bytes(damage(path.read_bytes()))
    queue, reader = tf1.string_input_producer([path]), tf1.TFRecordReader()
    with running():
        assert reader.read(queue)[1] == b"x"
        with pytest.raises(sl.CorruptRecord, match=f"a: record 1 at byte 17: {message}"):
            reader.read(queue)
        assert reader.read(queue)[1] == b"x"  # of the next epoch


def test_a_partial_fixed_record_is_an_error(tmp_path):
    (tmp_path / "a").write_bytes(b"abcde")
    with pytest.raises(sl.CorruptRecord, match="1 bytes left over"):
        read_all(tf1.FixedLengthRecordReader(2), tmp_path / "a")


def test_endless_epochs_of_no_records_are_an_error(tmp_path):
    row = rows_of(write_numbered(tmp_path, [0, 0, 0]), ID)
    with running(), pytest.raises(sl.Error, match="no file in the queue has a record"):
        row()


def test_parse_errors_name_the_record(tmp_path):
    path = write_file(tmp_path / "a", [b"", {"labels": 1}])
    _, (_, value) = read_all(tf1.TFRecordReader(), path)
    with pytest.raises(sl.SchemaError, match=r"a: record 1 at byte 16: .* Use key='labels'"):
        tf1.parse_single_example(value, {"label": sl.Fixed("int64")})
    with pytest.raises(sl.SchemaError, match=r"a: record 1 at byte 16 has 19 bytes"):
        tf1.decode_raw(value, "int16")
    with pytest.raises(sl.SchemaError, match="the given value: it is not a valid Example"):
        tf1.parse_single_example(value[:-1], ID)


def described(call):
    try:
        row = call()
    except sl.SchemaError as error:
        return str(error)
    assert all(value.flags.writeable for value in row.values() if isinstance(value, np.ndarray))
    return [(name, type(value), plain(value)) for name, value in row.items()]


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("int64", [-1, 2**40, 0, 3]),
        ("float32", [0.1, -2.0, 0.0, 3.0]),
        ("bytes", [b"a\0", b"", b"c", b"d"]),
    ],
)
def test_the_short_way_gives_the_pipeline_rows_and_errors(tmp_path, monkeypatch, dtype, values):
    array = np.array(values, object if dtype == "bytes" else dtype)
    lists = [array[:count] for count in range(5)] + [[7], [0.5], [b"x"]]
    records = list(sl.read(write_file(tmp_path / "a", [{"id": 1, "x": x} for x in lists])))
    only_id = next(sl.read(write_file(tmp_path / "b", [{"id": 1}])))
    unset = b"\n\7\n\5\n\1x\x12\0"
    records += [only_id, only_id + unset, records[2][:-1], records[1] + records[4], b""]
    specs = [
        *(sl.Fixed(dtype, shape, key="x") for shape in [(), 1, 2, (2, 2)]),
        *(sl.Fixed(dtype, shape, values[0], key="x") for shape in [(), (2, 2)]),
        sl.Fixed(dtype, (2, 2), [values[:2], values[2:]], key="x"),
        sl.VarLen(dtype, key="x"),
        sl.VarLen(dtype, pad=values[0], key="x"),
    ]
    pipeline_row, long_ways = _parsing._pipeline_row, []
    monkeypatch.setattr(
        _parsing, "_pipeline_row", lambda *given: long_ways.append(1) or pipeline_row(*given)
    )
    for record, spec in itertools.product(records, specs):
        features = {"value": spec, "id": sl.Fixed("int64"), "x": sl.VarLen(dtype)}
        long_ways.clear()
        found = described(partial(tf1.parse_single_example, record, features))
        assert found == described(partial(pipeline_row, record, features))
        assert bool(long_ways) == isinstance(found, str)


def test_decode_raw_gives_arrays_that_the_caller_owns():
    found = tf1.decode_raw(b"\1\0\2\0", np.int16)
    assert plain(found) == plain(np.int16([1, 2])) and found.flags.writeable
    assert plain(tf1.decode_raw([b"\1\0", b"\0\2"], "uint16", False)) == plain(
        np.uint16([[256], [2]])
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tf1.batch([np.zeros(2), 1], 2), TypeError, "takes one function"),
        (lambda: tf1.batch_join([[1], [2]], 2), TypeError, "takes a list of functions"),
        (lambda: tf1.batch(list, 0), ValueError, "batch_size must be at least 1"),
        (lambda: tf1.string_input_producer("a-*"), ValueError, "match_filenames_once"),
        (lambda: tf1.string_input_producer([]), ValueError, "the list is empty"),
        (lambda: tf1.string_input_producer(["a"], 0), ValueError, "num_epochs must be at least 1"),
        (lambda: tf1.slice_input_producer([[1, 2], [1]]), ValueError, "same number of rows"),
        (lambda: tf1.slice_input_producer([[]]), ValueError, "at least one row"),
        (lambda: tf1.slice_input_producer(np.eye(2)), TypeError, r"single one as \[array\]"),
        (lambda: tf1.match_filenames_once("nothing-*"), FileNotFoundError, "no shard matches"),
        (lambda: tf1.TFRecordReader().read(["a"]), TypeError, "string_input_producer"),
        (lambda: tf1.FixedLengthRecordReader(4, hop_bytes=2), ValueError, "end to end"),
        (lambda: tf1.parse_single_example((b"k", b""), ID), TypeError, "pass the value"),
        (lambda: tf1.parse_single_example(b"", {"id": "int64"}), TypeError, "sl.Fixed"),
        (lambda: tf1.parse_single_example(np.array([b""]), ID), TypeError, "one at a time"),
        (lambda: tf1.start_queue_runners(tf1.Coordinator()), TypeError, "coord="),
    ],
)
def test_a_wrong_call_names_the_remedy_and_adds_no_runner(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert tf1.start_queue_runners() == []
