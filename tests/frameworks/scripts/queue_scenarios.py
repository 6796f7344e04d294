"""Queue-runner programs that run on tf.compat.v1 and on shardline.tf1, and log what they see.

As a script, it runs all of them on TensorFlow, with the files of the given folder, and prints JSON.
"""

import inspect
import json
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np

SCENARIOS = {}


class Backend:
    """`op(f)` is what TensorFlow calls a tensor or op, and we a function. `run` evaluates one."""

    def __init__(self, folder):
        self.folder, self.log = folder, []

    def paths(self, *names):
        return [f"{self.folder}/{name}" for name in names]

    def now(self, function, *arguments, **keywords):
        return self.run(self.op(partial(function, *arguments, **keywords)))

    def see(self, function, *arguments, **keywords):
        """Logs the result, or the kind of error."""
        self.log.append(outcome(self.now, function, *arguments, **keywords))

    def note(self, function, *arguments, **keywords):
        """The same for a call that is no op."""
        self.log.append(outcome(function, *arguments, **keywords))

    def drain(self, op, most=200):
        """What it gives up to its first error, and that error."""
        found = []
        while len(found) < most:
            try:
                found.append(self.run(op))
            except Exception as error:
                return found, kind_of(error)
        return found, None

    @contextmanager
    def running(self):
        coord = self.api.Coordinator()
        threads = self.start(coord)
        try:
            yield coord
        finally:
            coord.request_stop()
            self.note(coord.join, threads)

    def await_size(self, queue, size):
        op, deadline = self.op(queue.size), time.monotonic() + 30
        while self.run(op) != size:
            assert time.monotonic() < deadline
            time.sleep(0.001)


class TensorFlow(Backend):
    def __init__(self, folder, tf, session):
        super().__init__(folder)
        self.tf, self.session, self.run = tf, session, session.run
        self.api = SimpleNamespace(**vars(tf) | vars(tf.train) | vars(tf.errors))

    def op(self, function):
        return function()

    def fixed(self, dtype, shape=(), default=None):
        return self.tf.FixedLenFeature(shape, "string" if dtype == "bytes" else dtype, default)

    def inner(self, op):
        return op

    def start(self, coord):
        self.run(self.tf.local_variables_initializer())
        return self.tf.train.start_queue_runners(self.session, coord)

    def options(self, compression):
        return self.tf.io.TFRecordOptions(compression)


class Shardline(Backend):
    def __init__(self, folder):
        super().__init__(folder)
        import shardline
        from shardline import tf1

        self.api, self.fixed = tf1, shardline.Fixed

    def op(self, function):
        return function

    def run(self, op):
        return op()

    inner = run  # an op's value inside another op

    def start(self, coord):
        return self.api.start_queue_runners(coord=coord)

    def options(self, compression):
        return compression


def kind_of(error):
    """Shardline has its own names for bad data."""
    ours = {"CorruptRecord": "DataLossError", "SchemaError": "InvalidArgumentError"}
    name = type(error).__name__
    return (ours | {"NoFiles": "NotFoundError"}).get(name, name)


def outcome(function, *arguments, **keywords):
    try:
        return plain(function(*arguments, **keywords))
    except Exception as error:
        return {"raised": kind_of(error)}


def plain(value):
    """As JSON, with the dtypes and shapes of arrays."""
    if isinstance(value, np.ndarray):
        return [value.dtype.name, list(value.shape), plain(value.ravel().tolist())]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, bytes):
        return repr(value)
    return value.item() if isinstance(value, np.generic) else value


def scenario(function):
    SCENARIOS[function.__name__] = function


def seeded(count):
    def register(function):
        for seed in range(count):
            SCENARIOS[f"{function.__name__}-{seed}"] = lambda b, seed=seed: function(
                b, random.Random(seed)
            )

    return register


@scenario
def signatures(b):
    """Names, order and defaults. `others` has how many leading arguments may differ in default."""
    readers = ["TFRecordReader", "TFRecordReader.read", "TFRecordReader.read_up_to"]
    methods = ["enqueue", "enqueue_many", "dequeue", "dequeue_many", "dequeue_up_to", "close"]
    same = [
        *("batch", "batch_join", "shuffle_batch", "shuffle_batch_join", "parse_single_example"),
        *("match_filenames_once", "string_input_producer", "slice_input_producer"),
        *("add_queue_runner", "start_queue_runners", "FixedLengthRecordReader", "WholeFileReader"),
        *("Coordinator", "Coordinator.join", "Coordinator.request_stop", *readers),
        *(f"FIFOQueue.{method}" for method in methods),
    ]
    others = {"FIFOQueue": 2, "RandomShuffleQueue": 3, "decode_raw": 2, "QueueRunner": 2}
    for name, free in (dict.fromkeys(same, 0) | others | {"QueueRunner.create_threads": 2}).items():
        owner, _, method = name.partition(".")
        found = getattr(b.api, owner)
        function = getattr(found, method or "__init__") if isinstance(found, type) else found
        free += isinstance(found, type) and not method  # self
        parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name not in ("bytes", "queue_runner_def", "import_scope")
        ]
        b.log.append(
            [name, [p.name for p in parameters], [repr(p.default) for p in parameters[free:]]]
        )


# Queues


@scenario
def increments(b):
    queue = b.api.FIFOQueue(2, "int32")
    b.see(queue.enqueue_many, ([0, 10],))
    for _ in range(5):
        b.log.append(x := int(b.now(queue.dequeue)))
        b.see(queue.enqueue, [x + 1])


@scenario
def components(b):
    named = b.api.FIFOQueue(9, ["float32", "string"], [(2,), ()], ["x", "s"])
    b.see(named.enqueue, {"s": "é", "x": [1, 2]})
    b.see(named.enqueue_many, {"s": [b"a\0", b""], "x": [[0.5, 0], [3, 4]]})
    for wrong in ([[1, 2], "s"], {"x": [1, 2]}, {"s": "a", "x": [1, 2, 3]}, {"s": 1, "x": [1, 2]}):
        b.see(named.enqueue, wrong)
    b.see(named.enqueue_many, {"s": ["a"], "x": [[1, 2], [3, 4]]})
    b.see(named.dequeue)
    b.see(named.dequeue_many, 0)
    b.see(named.dequeue_many, 2)
    free = b.api.FIFOQueue(-1, "int64")
    for value in (1, [[1, 2]], np.eye(2, dtype="int32"), 1.5, "a", {"x": 1}):
        b.see(free.enqueue, value)
    b.see(free.enqueue_many, [1])
    for _ in range(3):
        b.see(free.dequeue)
    exact = b.api.FIFOQueue(1, "float64")
    b.see(exact.enqueue, 0.1)
    b.see(exact.dequeue)


def queue_calls(b, rng, queue, capacity, floor, shown):
    """Random calls, but none that would wait."""
    number, state = 0, b.op(lambda: (queue.size(), queue.is_closed()))
    for _ in range(30):
        (size, closed), n = b.run(state), rng.randrange(5)
        b.log.append([int(size), bool(closed)])
        call = rng.choices(
            ["enqueue", "enqueue_many", "dequeue", "dequeue_many", "dequeue_up_to", "close"],
            [5, 5, 2, 2, 2, 1],
        )[0]
        n = n if "_" in call else 1
        ids = np.arange(number, number := number + n)
        if call == "close":
            b.see(queue.close, cancel_pending_enqueues=rng.random() < 0.5)
        elif call.startswith("enqueue") and (closed or size + n <= capacity):
            values = [ids, np.stack([ids, -ids], 1).astype("float32")]
            b.see(getattr(queue, call), values if "_" in call else [v[0] for v in values])
        elif call.startswith("dequeue") and (closed or size - n >= floor):
            dequeue = partial(getattr(queue, call), *[n] * ("_" in call))
            b.note(lambda dequeue=dequeue: shown(b.now(dequeue)))


@seeded(16)
def fifo_calls(b, rng):
    capacity = rng.randint(1, 9)
    queue = b.api.FIFOQueue(capacity, ["int64", "float32"], [(), (2,)])
    queue_calls(b, rng, queue, capacity, 0, lambda value: value)


@seeded(16)
def shuffle_calls(b, rng):
    """The draws differ, so it logs their shapes, and in the end all that came."""
    capacity, seen = rng.randint(2, 9), []
    floor = rng.randrange(capacity)
    queue = b.api.RandomShuffleQueue(capacity, floor, ["int64", "float32"], [(), (2,)])

    def shown(value):
        assert (value[0] == value[1][..., 0]).all()
        seen.extend(np.ravel(value[0]).tolist())
        return [part.shape for part in value]

    queue_calls(b, rng, queue, capacity, floor, shown)
    b.see(queue.close, True)
    rest, error = b.drain(b.op(queue.dequeue))
    b.log += [sorted(seen + [int(value[0]) for value in rest]), error]


def blocked_enqueue(b, cancel):
    queue = b.api.FIFOQueue(2, "int64", [()])
    enqueue = b.op(lambda: queue.enqueue_many([[0, 1, 2, 3]]))
    close, dequeue = b.op(lambda: queue.close(cancel)), b.op(queue.dequeue)
    with ThreadPoolExecutor(2) as pool:
        enqueued = pool.submit(outcome, b.run, enqueue)
        b.await_size(queue, 2)
        closed = pool.submit(outcome, b.run, close)
        if cancel:
            closed.result()
        b.note(b.drain, dequeue)
    b.log += [enqueued.result(), closed.result()]


SCENARIOS["close_lets_blocked_enqueues_land"] = partial(blocked_enqueue, cancel=False)
SCENARIOS["close_cancels_blocked_enqueues"] = partial(blocked_enqueue, cancel=True)


@scenario
def blocked_dequeues(b):
    """It asks for more than the capacity, takes what comes, and gives it back at the close."""
    for call in ("dequeue_many", "dequeue_up_to"):
        for count in (5, 6):
            queue = b.api.FIFOQueue(2, "int64", [()])
            dequeue = b.op(partial(getattr(queue, call), 6))
            with ThreadPoolExecutor(1) as pool:
                dequeued = pool.submit(outcome, b.run, dequeue)
                b.see(queue.enqueue_many, [np.arange(count)])
                b.await_size(queue, 0)
                b.see(queue.close)
            b.log.append(dequeued.result())
            b.see(queue.size)
            b.see(queue.dequeue_up_to, 9)


@scenario
def closing_lifts_the_floor(b):
    queue = b.api.RandomShuffleQueue(9, 3, "int64", [()])
    b.see(queue.enqueue_many, [np.arange(5)])
    dequeue = b.op(lambda: queue.dequeue_many(4))
    with ThreadPoolExecutor(1) as pool:
        dequeued = pool.submit(b.run, dequeue)
        b.await_size(queue, 3)
        b.log.append(dequeued.done())
        b.see(queue.close)
    b.log.append(sorted([*dequeued.result().tolist(), int(b.now(queue.dequeue))]))


# Coordinators and runners


@seeded(16)
def coordinator_calls(b, rng):
    coord = b.api.Coordinator(rng.choice([None, None, (KeyError,)]))
    queue = b.api.FIFOQueue(1, "int64")
    b.now(queue.close)
    dequeue = b.op(queue.dequeue)
    failures = [partial(b.run, dequeue), partial(int, "x"), partial({}.pop, 0), list]

    def reported(fail, as_tuple):
        try:
            fail()
        except Exception as error:
            coord.request_stop(sys.exc_info() if as_tuple else error)

    def guarded(fail):
        with coord.stop_on_exception():
            fail()

    for _ in range(12):
        fail = rng.choice(failures)
        calls = [
            partial(reported, fail, rng.random() < 0.5),
            partial(guarded, fail),
            coord.request_stop,
            coord.clear_stop,
            coord.join,
            coord.raise_requested_exception,
        ]
        b.note(rng.choices(calls, [3, 3, 1, 3, 2, 2])[0])
        b.log.append([coord.should_stop(), coord.wait_for_stop(0), coord.joined])


@scenario
def stragglers(b):
    release, coord = threading.Event(), b.api.Coordinator()
    thread = threading.Thread(target=release.wait)
    thread.start()
    coord.register_thread(thread)
    coord.request_stop()
    b.note(coord.join, stop_grace_period_secs=0.01)
    b.note(coord.join, [thread], 0.01, ignore_live_threads=True)
    release.set()
    b.note(coord.join, [thread])


@scenario
def a_stop_closes_the_queue(b):
    queue = b.api.FIFOQueue(3, "int64")
    b.api.add_queue_runner(b.api.QueueRunner(queue, [b.op(lambda: queue.enqueue(7))] * 2))
    with b.running():
        b.await_size(queue, 3)
    b.note(b.drain, b.op(queue.dequeue))
    b.see(queue.enqueue, 1)


@scenario
def the_end_travels_down_a_chain(b):
    first, second = b.api.FIFOQueue(9, "int64"), b.api.FIFOQueue(2, "int64")
    b.see(first.enqueue_many, [np.arange(7)])
    b.see(first.close)
    move = b.op(lambda: second.enqueue(first.dequeue() * 2))
    b.api.add_queue_runner(b.api.QueueRunner(second, [move] * 3))
    with b.running() as coord:
        found, error = b.drain(b.op(second.dequeue))
        b.log += [sorted(map(int, found)), error, coord.should_stop()]


@scenario
def a_runner_whose_queue_is_closed_by_hand(b):
    queue = b.api.string_input_producer(["a"], capacity=2)
    with b.running() as coord:
        b.await_size(queue, 2)
        b.see(queue.close, True)
        b.log.append(coord.wait_for_stop(30))
        b.note(b.drain, b.op(queue.dequeue))


# Producers and readers


@scenario
def wrong_arguments(b):
    source = b.op(lambda: [np.int64(1)])
    b.note(b.api.string_input_producer, [])
    b.note(b.api.string_input_producer, "a")
    b.note(b.api.string_input_producer, ["a"], num_epochs=0)
    b.note(b.api.slice_input_producer, [])
    b.note(b.api.shuffle_batch, source, 2, capacity=5, min_after_dequeue=5)
    b.note(b.api.batch_join, [], 2)
    b.note(b.api.QueueRunner, b.api.FIFOQueue(1, "int64"), [])
    b.note(b.api.FIFOQueue, 1, ["int64", "int64"], [()])


@scenario
def matching(b):
    names = b.api.match_filenames_once(b.paths("part-*", "fixed-?"))
    queue = b.api.string_input_producer(names, 1, shuffle=False)
    with b.running():
        found, error = b.drain(b.op(queue.dequeue))
        b.log += [plain(sorted(found)), error]


@seeded(8)
def producers(b, rng):
    count, epochs, shuffle = rng.randint(1, 7), rng.choice([None, 1, 3]), rng.random() < 0.5
    arguments = epochs, shuffle, rng.choice([None, 4]), rng.randint(1, 9)
    names = b.api.string_input_producer([f"é{n}" for n in range(count)], *arguments)
    columns = [np.arange(count), [[n, 0.5] for n in range(count)], [b"%d\0" % count] * count]
    rows = b.api.slice_input_producer(columns, *arguments)
    with b.running():
        for op in (b.op(names.dequeue), rows):
            found, error = b.drain(op, 4 * count)
            each = [plain(found[at : at + count]) for at in range(0, len(found), count)]
            b.log += [[sorted(epoch) for epoch in each] if shuffle else each, error]


@seeded(16)
def reader_calls(b, rng):
    parts = ["part-0", "part-1", "part-2", "part-10", "empty"]
    make, choices = rng.choice(
        [
            (b.api.TFRecordReader, parts),
            (partial(b.api.TFRecordReader, options=b.options("GZIP")), ["gzip"]),
            (partial(b.api.TFRecordReader, options=b.options("ZLIB")), ["zlib"]),
            (b.api.WholeFileReader, ["fixed-0", "empty", "gzip"]),
            (partial(b.api.FixedLengthRecordReader, 4), ["fixed-0", "fixed-1", "empty"]),
            (partial(b.api.FixedLengthRecordReader, 2, 3, 1, 2), ["fixed-0", "fixed-1"]),
            (partial(b.api.FixedLengthRecordReader, 3, encoding="GZIP"), ["fixed.gz"]),
        ]
    )
    files = b.paths(*rng.choices(choices, k=rng.randint(2, 4)))
    queue = b.api.string_input_producer(files, rng.randint(1, 2), False)
    readers = [make(), make()]
    with b.running():
        for _ in range(25):
            reader = rng.choice(readers)
            if rng.random() < 0.7:
                b.see(reader.read, queue)
            else:
                b.see(reader.read_up_to, queue, rng.randint(1, 4))
            b.see(reader.num_records_produced)


@scenario
def a_missing_file(b):
    for reader in (b.api.TFRecordReader(), b.api.WholeFileReader()):
        queue = b.api.FIFOQueue(2, "string")
        b.see(queue.enqueue_many, [b.paths("missing", "part-0")])
        b.see(reader.read, queue)


@scenario
def parsing(b):
    queue = b.api.string_input_producer(b.paths("part-1"), 1)
    with b.running():
        _, record = b.now(b.api.TFRecordReader().read, queue)
    for features in (
        {"id": b.fixed("int64"), "grid": b.fixed("float32", (2, 2)), "raw": b.fixed("bytes")},
        {"absent": b.fixed("int64", (2,), [4, 5]), "id": b.fixed("int64", (1,))},
        {"absent": b.fixed("int64")},
        {"id": b.fixed("float32")},
        {"grid": b.fixed("float32", (3,))},
        {},
    ):
        b.see(b.api.parse_single_example, record, features)
    b.see(b.api.parse_single_example, record[:-3], {"id": b.fixed("int64")})
    for value in (bytes(range(8)), b"", b"abc", [b"abcd", b"efg\0"], [b"abcd", b"ab"]):
        for dtype in ("uint8", "int16", "float32"):
            b.see(b.api.decode_raw, value, dtype)
            b.see(b.api.decode_raw, value, dtype, little_endian=False)


# Batching


def examples(b, queue, container=list):
    reader = b.api.TFRecordReader()
    features = {"id": b.fixed("int64"), "grid": b.fixed("float32", (2, 2))}

    def example():
        row = b.api.parse_single_example(reader.read(queue)[1], features)
        return row if container is dict else container([row["id"], row["grid"]])

    return b.op(example)


@seeded(12)
def ordered_batches(b, rng):
    files = b.paths(*rng.choices(["part-0", "part-1", "part-2", "part-10"], k=3))
    queue = b.api.string_input_producer(files, rng.choice([None, 1, 2]), shuffle=False)
    source, size = examples(b, queue, rng.choice([list, tuple, dict])), rng.randint(1, 7)
    arguments = {"capacity": rng.randint(1, 9), "allow_smaller_final_batch": rng.random() < 0.5}
    if rng.random() < 0.5:
        batches = b.api.batch(source, size, **arguments)
    else:
        batches = b.api.batch_join([source], size, **arguments)
    with b.running():
        b.note(b.drain, batches, 20)


@seeded(12)
def unordered_batches(b, rng):
    """Threads and draws decide the order, so it logs the sizes, and the rows if none is dropped."""
    queue = b.api.string_input_producer(b.paths("part-0", "part-1", "part-10"), rng.randint(1, 3))
    size, floor, smaller = rng.randint(1, 7), rng.randrange(9), rng.random() < 0.6
    arguments = {"capacity": floor + rng.randint(1, 5), "allow_smaller_final_batch": smaller}
    name = rng.choice(["batch", "batch_join", "shuffle_batch", "shuffle_batch_join"])
    if "shuffle" in name:
        arguments["min_after_dequeue"] = floor
    if "join" in name:
        batches = getattr(b.api, name)([examples(b, queue) for _ in range(3)], size, **arguments)
    else:
        batches = getattr(b.api, name)(examples(b, queue), size, num_threads=3, **arguments)
    with b.running():
        found, error = b.drain(batches)
    ids = [number for batch in found for number in batch[0].tolist()]
    assert ids == [number for batch in found for number in batch[1][:, 0, 0].tolist()]
    b.log += [[len(batch[0]) for batch in found], error, sorted(ids) if smaller else None]


@scenario
def many_at_once(b):
    rows = b.api.slice_input_producer([np.arange(24).reshape(4, 3, 2)], 1, False)
    first = b.api.batch(rows, 5, enqueue_many=True, allow_smaller_final_batch=True)
    second = b.api.batch(b.op(lambda: [b.inner(first)]), 4, 1, 3, True, [(2,)])
    with b.running():
        b.note(b.drain, second)


@scenario
def padding(b):
    queue = b.api.FIFOQueue(9, ["float32", "string"])
    for rows, columns in [(1, 3), (2, 1), (0, 2), (1, 1), (2, 2)]:
        b.see(queue.enqueue, [np.ones((rows, columns), "float32"), np.array([b"a"] * columns)])
    b.see(queue.close)

    def example():
        grid, words = queue.dequeue()
        if isinstance(b, TensorFlow):
            grid.set_shape([None, None])
            words.set_shape([None])
        return grid, words

    batches = b.api.batch(b.op(example), 3, dynamic_pad=True, allow_smaller_final_batch=True)
    with b.running():
        b.note(b.drain, batches)


def failing(b, file):
    """The good batches come, then the queue has ended, and join tells why."""
    queue = b.api.string_input_producer(b.paths("part-1", file), shuffle=False)
    batches = b.api.batch(examples(b, queue), 2)
    with b.running() as coord:
        b.note(b.drain, batches)
        b.log.append(coord.should_stop())


for _file in ("bad-payload", "bad-header", "cut", "other-keys", "missing"):
    SCENARIOS[f"failing-{_file}"] = partial(failing, file=_file)


def on_shardline(name, folder):
    SCENARIOS[name](backend := Shardline(folder))
    return json.loads(json.dumps(backend.log))


def on_tensorflow(name, folder):
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # each op runs about once
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        SCENARIOS[name](backend := TensorFlow(folder, tf, session))
    return backend.log


if __name__ == "__main__":
    json.dump({name: on_tensorflow(name, sys.argv[1]) for name in SCENARIOS}, sys.stdout)
