"""Batches sent to torch's and JAX's devices. The tests of real CUDA are skipped without a GPU."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
from jax.sharding import NamedSharding, PartitionSpec
from launching import jax_job

import shardline as sl
from shardline._devices import check, device_of
from shardline_loader.data import Scaled, objects
from support.imports import imported_by

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class FakeStream:
    def __init__(self, log, name):
        self.log, self.name = log, name

    def record_event(self):
        self.log.append(("record event", self.name))
        return "the copy's event"

    def wait_event(self, event):
        self.log.append(("wait", self.name, event))


class FakeCuda:
    """Stands in for two GPUs with host memory, and logs the calls whose order matters."""

    def __init__(self, monkeypatch):
        self.log, self.pinned, self.recorded, self.current = [], [], [], 1
        self.trainer = FakeStream(self.log, "default")
        calls = {
            "is_available": lambda: True,
            "device_count": lambda: 2,
            "current_device": lambda: self.current,
            "current_stream": lambda device: {"cuda:1": self.trainer}[str(device)],
            "Stream": lambda device: FakeStream(self.log, f"copy on {device}"),
            "device": lambda device: self.block(str(device)),
            "stream": lambda stream: self.block(stream.name),
        }
        for name, call in calls.items():
            monkeypatch.setattr(torch.cuda, name, call)
        monkeypatch.setattr(torch, "empty", partial(self.empty, torch.empty))
        monkeypatch.setattr(torch, "mul", partial(self.mul, torch.mul))
        monkeypatch.setattr(torch.Tensor, "to", lambda *given, **more: self.to(*given, **more))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *given: self.record(*given))

    @contextmanager
    def block(self, name):
        self.log.append(("enter", name))
        yield
        self.log.append(("exit", name))

    def empty(self, real, size, *, pin_memory, **options):
        self.log.append(("allocate", "pinned" if pin_memory else "pageable"))
        self.pinned.append(real(size, **options))
        return self.pinned[-1]

    def mul(self, real, values, factor):
        self.log.append(("widen", values.dtype))
        return real(values, factor)

    def to(self, tensor, device, non_blocking=False):
        assert tensor is self.pinned[-1] and non_blocking
        self.log.append(("copy", str(device)))
        return tensor.clone()

    def record(self, tensor, stream):
        self.recorded.append((storage_of(tensor), stream.name))


def storage_of(tensor):
    return tensor.untyped_storage().data_ptr()


@pytest.fixture
def cuda(monkeypatch):
    return FakeCuda(monkeypatch)


@pytest.fixture(
    params=["torch", "fake cuda", pytest.param("cuda", marks=needs_cuda), "jax", "sharding"]
)
def device(request):
    """Each kind of device, widening by itself."""
    if request.param == "fake cuda":
        request.getfixturevalue("cuda")
    if request.param == "jax":
        spec = jax.devices()[0]
    elif request.param == "sharding":
        spec = NamedSharding(jax.make_mesh((1,), ("rows",)), PartitionSpec("rows"))
    else:
        spec = "cpu" if request.param == "torch" else "cuda"
    check(spec)
    device = device_of(spec)
    device.widens = True
    return device


def on_host(array):
    assert isinstance(array, torch.Tensor | jax.Array)
    return np.asarray(array.cpu() if isinstance(array, torch.Tensor) else array)


def assert_same_bits(array, expected):
    array = on_host(array)
    assert (array.dtype, array.shape) == (expected.dtype, expected.shape)
    assert array.tobytes() == expected.tobytes()


def every_byte(factor, term):
    """A row of all 256 values for each pair of coefficients."""
    factor, term = (np.array(one, np.float32).reshape(-1, 1) for one in (factor, term))
    return Scaled(np.tile(np.arange(256, dtype=np.uint8), (len(factor), 1)), factor, term)


def images(rows=4, side=16):
    rng = np.random.default_rng(0)
    factor, term = rng.normal(size=(2, rows, 1, 1, 3)).astype(np.float32)
    return Scaled(rng.integers(256, size=(rows, side, side, 3), dtype=np.uint8), factor, term)


def test_the_package_imports_no_framework():
    assert not imported_by("import shardline._devices") & {"torch", "jax"}


def test_a_name_without_torch_says_what_to_install():
    code = "import sys, shardline._devices as d; sys.modules['torch'] = None; d.check('cuda')"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "Refused: device='cuda' names a torch device, but PyTorch is not installed" in error


@pytest.mark.parametrize("spec", ["cuda", "cuda:7", torch.device("cuda", 1), "mps"])
def test_checking_does_not_touch_cuda(monkeypatch, spec):
    for name in ("_lazy_init", "is_available", "device_count", "current_device"):
        monkeypatch.setattr(torch.cuda, name, None)
    check(spec)


@pytest.mark.parametrize("spec", [0, True, b"cuda", ["cuda"], PartitionSpec("rows")])
def test_other_types_are_refused(spec):
    with pytest.raises(TypeError, match=f"device must be .* not {type(spec).__name__}"):
        check(spec)


@pytest.mark.parametrize("name", ["", "gpu", "tpu", "cuda:x", "cuda:-1"])
def test_other_names_are_refused(name):
    with pytest.raises(ValueError, match="not the name of a torch device"):
        check(name)


def test_an_abstract_mesh_is_refused():
    with pytest.raises(ValueError, match="abstract mesh"):
        check(NamedSharding(jax.make_mesh((1,), ("rows",)).abstract_mesh, PartitionSpec("rows")))


def test_a_missing_device_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(sl.Error, match='device="cuda" needs CUDA'):
        device_of("cuda")
    with pytest.raises(sl.Error, match='device="hpu" is not available'):
        device_of("hpu")


def test_a_missing_gpu_is_named(cuda):
    with pytest.raises(sl.Error, match=r'"cuda:2" does not exist.* "cuda:1"'):
        device_of("cuda:2")


def test_only_accelerators_widen(request):
    assert not any(device_of(spec).widens for spec in ("cpu", "meta", jax.devices("cpu")[0]))
    request.getfixturevalue("cuda")
    assert device_of("cuda").widens


def test_each_kind_of_column_arrives_in_order(device):
    arrays = {
        "valid": np.array([True, False, True]),
        "half": np.arange(9, dtype=np.float16).reshape(3, 3),
        "flipped": np.arange(6, dtype=np.int32).reshape(3, 2)[::-1, ::-1],
        "transposed": np.arange(6, dtype=np.uint16).reshape(2, 3).T,
        "complex": np.array([1j, 2, 3], np.complex64),
        "no values": np.zeros((3, 0), np.float32),
        "scalar": np.array(7, np.int8),
    }
    batch = {
        "name": objects([b"a", b"b", b"c"]),
        **arrays,
        "image": images(3),
        "tokens": sl.Ragged(np.arange(5, dtype=np.int16), np.array([0, 2, 2, 5])),
        "words": sl.Ragged(objects(["w"]), np.array([0, 0, 0, 1])),
    }
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(device.send, batch).result()()
    assert list(sent) == list(batch)
    for name, array in arrays.items():
        assert_same_bits(sent[name], array)
    assert_same_bits(sent["image"], batch["image"].widened())
    assert isinstance(sent["tokens"], sl.Ragged)
    assert_same_bits(sent["tokens"].values, batch["tokens"].values)
    assert on_host(sent["tokens"].offsets).tolist() == [0, 2, 2, 5]
    assert sent["name"] is batch["name"] and sent["words"] is batch["words"]


def test_a_batch_may_have_no_numbers(device):
    batch = {"name": objects([b"a"])}
    assert device.send(batch)()["name"] is batch["name"]


def test_memory_may_be_reused_once_its_last_reference_dies(device):
    memory, waiting = [bytearray(1 << 20) for _ in range(8)], []
    for number, block in enumerate(memory):
        owner = np.frombuffer(block, np.uint8)
        owner.fill(number + 1)
        weakref.finalize(owner, block.__setitem__, slice(None), bytes(len(block)))
        aligned = owner[-owner.ctypes.data % 64 :][: 1 << 19].reshape(4, -1)  # so JAX shares it
        waiting.append(device.send({"x": aligned, "scaled": Scaled.of(aligned)}))
        del owner, aligned
    gc.collect()
    for number, hand_over in enumerate(waiting):
        assert all((on_host(one) == number + 1).all() for one in hand_over().values())


def test_memory_is_released_without_the_garbage_collector(device, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    array = np.arange(1000, dtype=np.int32)
    sent = jax.block_until_ready(device.send({"x": array})())
    alive = [weakref.ref(array), weakref.ref(sent["x"])]
    del array, sent
    jax.block_until_ready(device.send({"x": np.arange(3)})())  # JAX lets go at its next call
    assert [one() for one in alive] == [None, None]


def test_widening_rounds_twice_on_the_device(device, monkeypatch):
    rng = np.random.default_rng(0)
    factor, term = rng.normal(size=(2, 500)) * 10.0 ** rng.integers(-20, 20, 500)
    column = every_byte([*factor, -1, -1, 0, 3e38], [*term, 0, -0.0, -0.0, -3e38])
    with np.errstate(over="ignore"):
        expected = column.widened()
        fused = (column.values * column.factor.astype(float) + column.term).astype(np.float32)
    assert (fused != expected).mean() > 0.1
    monkeypatch.delattr(Scaled, "widened")
    assert_same_bits(device.send({"x": column})()["x"], expected)


def test_channels_may_come_first(device):
    last = images()
    first = Scaled(*(one.transpose(0, 3, 1, 2) for one in (last.values, last.factor, last.term)))
    assert_same_bits(device.send({"x": first})()["x"], first.widened())


@pytest.mark.parametrize(
    ("factor", "term"),
    [
        (1e-42, 0),
        (0, 1e-42),
        (2.0**-104 * (1 + 2.0**-23), -(2.0**-104)),  # both are normal, but their sum is not
        (2.0**-103 * (1 + 2.0**-23), -(2.0**-103)),
        (np.inf, 0),
        (3e38, -np.inf),
        (1, np.nan),
    ],
)
def test_subnormals_and_nans_keep_their_bits(device, factor, term):
    column = every_byte([1, factor], [0, term])
    with np.errstate(all="ignore"):
        assert_same_bits(device.send({"x": column})()["x"], column.widened())


@pytest.mark.parametrize("spec", ["cpu", "jax"])
def test_a_device_that_does_not_widen_still_takes_scaled_columns(spec):
    device = device_of(jax.devices("cpu")[0] if spec == "jax" else spec)
    assert_same_bits(device.send({"x": images()})()["x"], images().widened())


def test_torch_shares_memory_on_the_cpu_and_moves_to_other_devices():
    batch = {"x": np.arange(4)}
    assert device_of("cpu").send(batch)()["x"].data_ptr() == batch["x"].ctypes.data
    assert device_of(torch.device("meta")).send(batch)()["x"].is_meta


def test_cuda_copies_once_and_widens_on_its_stream_before_the_event(cuda):
    device = device_of("cuda")
    cuda.current = 0  # as in a new thread
    device.send({"image": images(), "label": np.arange(4)})
    assert cuda.log == [
        ("enter", "cuda:1"),
        ("enter", "copy on cuda:1"),
        ("allocate", "pinned"),
        ("copy", "cuda:1"),
        ("widen", torch.uint8),
        ("record event", "copy on cuda:1"),
        ("exit", "copy on cuda:1"),
        ("exit", "cuda:1"),
    ]
    assert cuda.recorded == []


def test_the_stream_that_is_current_at_the_hand_over_waits_and_is_recorded(cuda):
    batch = {"image": images(), "mask": np.ones((4, 256), np.uint8), "label": np.arange(4)}
    hand_over = device_of("cuda").send(batch)
    cuda.log.clear()
    cuda.trainer = FakeStream(cuda.log, "side")
    sent = hand_over()
    assert cuda.log == [("wait", "side", "the copy's event")]
    assert sorted(cuda.recorded) == sorted((storage_of(one), "side") for one in sent.values())


def test_a_tables_columns_are_aligned_views_of_one_buffer(cuda):
    dtypes = ["int8", "float64", "int16", "float32"] * 10
    batch = {str(at): np.full(33, at, dtype) for at, dtype in enumerate(dtypes)}
    sent = device_of("cuda").send(batch)()
    (pinned,), ((buffer, _),) = cuda.pinned, cuda.recorded
    assert len(pinned) == 10 * (256 + 512 + 256 + 256)
    assert [one.data_ptr() - buffer for one in sent.values()][:5] == [0, 256, 768, 1024, 1280]
    for name, tensor in sent.items():
        assert storage_of(tensor) == buffer
        assert_same_bits(tensor, batch[name])


def test_kept_labels_do_not_keep_the_images(cuda):
    sent = device_of("cuda").send({"image": images().values, "label": np.arange(4)})()
    assert sent["label"].untyped_storage().nbytes() == 4 * 8


def test_changing_one_column_does_not_fail_a_backward_pass_over_another(cuda):
    sent = device_of("cuda").send({"x": np.ones(4, np.float32), "y": np.ones(4, np.float32)})()
    weight = torch.ones(4, requires_grad=True)
    loss = (weight * sent["x"]).sum()
    sent["y"].sub_(1)
    loss.backward()
    assert weight.grad.tolist() == [1] * 4


def numbered(number):
    values = np.full((8, 1 << 18), number, np.uint8)
    return {"x": values, "scaled": Scaled.of(values), "label": np.full(8, number)}


@needs_cuda
@pytest.mark.parametrize("slow", ["copy", "step"])
def test_cuda_memory_is_not_read_early_or_reused_early(slow):
    device, trainer, extremes = device_of("cuda"), torch.cuda.Stream(), []
    with ThreadPoolExecutor(1) as pool:
        for number in range(1, 33):
            with torch.cuda.stream(device._stream if slow == "copy" else trainer):
                torch.cuda._sleep(50_000_000)
            batch = numbered(number)
            pool.submit(device.send, numbered(0)).result()  # dropped
            hand_over = pool.submit(device.send, batch).result()
            batch["x"].fill(0)
            with torch.cuda.stream(trainer):
                extremes += [(number, *one.aminmax()) for one in hand_over().values()]
            del hand_over
            # Overwrites whatever the allocators take to be free.
            with torch.cuda.stream(device._stream):
                for size in (64, 2 << 20, 4 << 20, 8 << 20):
                    torch.empty(size, dtype=torch.uint8, device="cuda").zero_()
            torch.empty(5 << 20, dtype=torch.uint8, pin_memory=True).zero_()
    torch.cuda.synchronize()
    assert all(low.item() == high.item() == number for number, low, high in extremes)


@needs_cuda
def test_pinned_memory_is_reused():
    device, allocated = device_of("cuda"), []
    for number in range(8):
        device.send(numbered(number))()
        torch.cuda.synchronize()
        allocated.append(torch.cuda.host_memory_stats()["num_host_alloc"])
    assert allocated[-1] == allocated[1]


def test_jax_arrays_are_committed():
    sent = device_of(jax.devices()[0]).send({"x": np.arange(3), "image": images()})()
    assert all(one.committed and one.devices() == {jax.devices()[0]} for one in sent.values())


def test_jax_narrows_the_values_that_fit():
    batch = {
        "int": np.array([-(2**31), 2**31 - 1]),
        "uint": np.array([0, 2**32 - 1], np.uint64),
        "float": np.array([0.1, np.inf]),
    }
    sent = device_of(jax.devices()[0]).send(batch)()
    for name, array in batch.items():
        assert_same_bits(sent[name], array.astype(f"{name}32"))


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, np.uint64(2**32), 2**63, 1e39])
def test_jax_refuses_a_value_that_needs_64_bits_unless_they_are_enabled(value, ragged):
    device, array = device_of(jax.devices()[0]), np.array([value])
    batch = {"id": sl.Ragged(array, np.array([0, 1])) if ragged else array}
    with pytest.raises(sl.Error, match=r"column 'id' has the value .*jax_enable_x64.*ops\.Cast"):
        device.send(batch)
    with jax.enable_x64():
        sent = device.send(batch)()["id"]
        assert_same_bits(sent.values if ragged else sent, array)


def test_several_processes_need_jax_distributed():
    from shardline._devices.jax import JaxDevice

    class Remote:
        def __init__(self, process_index):
            self.process_index = process_index

    with pytest.raises(sl.Error, match=r"jax\.distributed\.initialize"):
        JaxDevice(SimpleNamespace(device_set={Remote(0), Remote(1)}))


job = jax_job("jax_shardings.py")


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("second device", True),
        ("local", [[0, 1], [2, 3]]),
        ("replicated", [0, 1, 2]),
        ("ragged", [[[0, 1, 2]] * 2, [[0, 1, 3]] * 2]),
        ("ids", [0, 1, 2, 3, 10, 11, 12, 13]),
        ("interleaved", [0, 1, 10, 11, 2, 3, 12, 13]),
        ("shards", [[[8], [4]], [[8, 6], [4, 3]]]),
        ("widening", [True] * 4),
        ("under set_mesh", [8, 6, 5, 3]),
    ],
)
def test_a_sharding_places_each_process_rows(job, scenario, expected):
    assert [results[scenario] for results in job] == [expected] * 2


@pytest.mark.parametrize(
    ("scenario", "problem", "remedy"),
    [
        ("shared rows", "rows of its own", "PartitionSpec(('a', 'b'))"),
        ("all rows", "rows of its own", "PartitionSpec(('a', 'b'))"),
        ("remote device", "no device of this process", "jax.local_devices()"),
        ("local odd rows", "'x' has 3 rows", 'last="drop" or last="pad"'),
        ("odd rows", "'x' has 3 rows", "batch_size a multiple of 2"),
        ("odd axis", "axis 1 into 2 equal parts", "a fixed length"),
        ("global ragged", "'x' is a Ragged", "length="),
        ("scalar", "'x' is a scalar", "for each row"),
        ("short batch", "shape (2,) in this batch, and (4,)", 'last="drop" or last="pad"'),
        ("longer rows", "shape (4, 5) in this batch, and (4, 3)", "length="),
        ("new column", "'x' is in only some", "the same numeric columns"),
    ],
)
def test_what_a_sharding_cannot_hold_is_refused(job, scenario, problem, remedy):
    assert all(problem in results[scenario] and remedy in results[scenario] for results in job)


def test_processes_whose_first_batches_differ_do_not_both_go_on(job):
    assert sorted("same shape from every" in results["first batches"] for results in job) == [0, 1]
