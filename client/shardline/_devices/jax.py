"""Sends batches to a JAX device, or makes global arrays of them under a sharding.

JAX copies asynchronously, and keeps a NumPy array referenced for as long as it reads its memory.

Under a sharding that spans processes, each process supplies its own rows and waits for no other.
JAX doesn't check that the parts fit together, so this module does: no row may be placed on two
processes, and every batch of every process must have the same shapes.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from itertools import count
from typing import Any

import jax
import msgspec
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, SingleDeviceSharding

from shardline_loader.data import Array, Ragged, Scaled
from shardline_loader.errors import Refused

from .._frameworks import is_numeric
from .._rank_agreement import first_in_jax
from .._ranks import jax_client
from .base import Batch, Device, arrays_of, with_parts

_FULL_BATCHES = 'If this is a short last batch, pass last="drop" or last="pad".'
_FIXED_LENGTH = "Pad the column to a fixed length, as with sl.VarLen(..., pad=0, length=...)."

# Numbers the devices that span processes, which all processes open in the same order.
_global_devices = count()

# In one program, XLA may fuse these and round once, where the host rounds twice.
_multiply = jax.jit(lambda values, factor: values.astype(np.float32) * factor)
_add = jax.jit(lambda product, term: product + term, donate_argnums=0)


def check(spec: Any) -> None:
    sharding = _sharding_of(spec)
    if not isinstance(sharding, NamedSharding | SingleDeviceSharding):
        raise TypeError(f"device must be a NamedSharding, not a {type(spec).__name__}")
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        raise Refused("device= has an abstract mesh. Use one with devices, from jax.make_mesh.")
    if not sharding.addressable_devices:
        raise Refused(
            f"device={spec} has no device of this process. Use one of jax.local_devices(), or a "
            "sharding that includes some."
        )
    if not sharding.is_fully_addressable:
        _require_own_rows(sharding)


def device_of(spec: Any) -> Device:
    return JaxDevice(_sharding_of(spec))


def _sharding_of(spec: Any) -> Any:
    return SingleDeviceSharding(spec) if isinstance(spec, jax.Device) else spec


def _require_own_rows(sharding: Any) -> None:
    """Raise unless the sharding splits the rows equally among its processes."""
    indexes = _first_axes(sharding, 1).devices_indices_map((len(sharding.device_set),))
    held = {(device.process_index, rows.start) for device, (rows,) in indexes.items()}
    shared = len(held) > len({start for _, start in held})
    if shared or len(set(Counter(process for process, _ in held).values())) > 1:
        raise Refused(
            f"device= has the spec {sharding.spec}, which doesn't give each process an equal "
            "number of rows of its own, as the Loader does. Use a mesh with equally many devices "
            f"from each process, split the rows with PartitionSpec({sharding.mesh.axis_names}), "
            "and reshard inside the step if needed."
        )


class JaxDevice(Device):
    """A sharding, which may have just one device."""

    def __init__(self, sharding: Any) -> None:
        self._sharding = sharding
        self._processes = len({device.process_index for device in sharding.device_set})
        self._same_shapes = _SameShapes() if self._processes > 1 else None
        self.widens = all(
            device.platform in ("gpu", "tpu") and sharding.memory_kind in (None, "device")
            for device in sharding.addressable_devices
        )

    def send(self, batch: Batch) -> Callable[[], Batch]:
        if self._same_shapes:
            self._same_shapes.require(batch)
        parts, arrays, shardings = self._parts(batch), [], []
        for name, part in parts:
            # A Ragged's offsets index all of its values, so each device gets the whole of both.
            axes = 0 if isinstance(batch[name], Ragged) else len(part.shape)
            sharding = _first_axes(self._sharding, axes)
            _require_divisible(name, part.shape, sharding, self._processes)
            arrays += [_narrowed(name, array) for array in arrays_of(part)]
            shardings.append(sharding)
            if isinstance(part, Scaled):
                shardings += [_for_broadcast(sharding, part.factor.shape)] * 2
        put = iter(self._put(arrays, shardings))
        results = (
            _widened(next(put), next(put), next(put)) if isinstance(part, Scaled) else next(put)
            for _, part in parts
        )
        sent = with_parts(batch, results)
        return lambda: sent

    def _put(self, arrays: list[Array], shardings: list[Any]) -> Any:
        if self._processes == 1:
            return jax.device_put(arrays, shardings)  # much cheaper than a call for each
        return [
            jax.make_array_from_process_local_data(
                sharding, array, (len(array) * self._processes, *array.shape[1:])
            )
            for array, sharding in zip(arrays, shardings, strict=True)
        ]


class _SameShapes:
    """Checks each batch's shapes against those of the first batch that any process sent."""

    def __init__(self) -> None:
        if jax_client() is None:
            raise Refused(
                "device= spans several processes, which must compare their batches' shapes. Call "
                "jax.distributed.initialize() at the start of the program."
            )
        self._key = f"shardline/shapes/{next(_global_devices)}"
        self._first: dict[str, tuple[int, ...]] | None = None

    def require(self, batch: Batch) -> None:
        shapes = {}
        for name, column in batch.items():
            if not is_numeric(column):
                continue
            if isinstance(column, Ragged):
                raise Refused(
                    f"column {name!r} is a Ragged, whose size differs between processes, so it "
                    f"can't be one global array. {_FIXED_LENGTH}"
                )
            if not column.shape:
                raise Refused(
                    f"column {name!r} is a scalar, so it can't hold a value from each process. "
                    "Give it a value for each row."
                )
            shapes[name] = column.shape
        if self._first is None:
            stored = first_in_jax(self._key, msgspec.json.encode(shapes).decode())
            self._first = msgspec.json.decode(stored, type=dict[str, tuple[int, ...]])
        for name in shapes | self._first:
            shape, first = shapes.get(name), self._first.get(name)
            if shape == first:
                continue
            if shape is None or first is None:
                raise Refused(
                    f"column {name!r} is in only some of the job's batches, so it can't be one "
                    "global array. Give every batch the same numeric columns."
                )
            raise Refused(
                f"column {name!r} has shape {shape} in this batch, and {first} in the job's first. "
                "A global array needs the same shape from every process in every batch. "
                + (_FULL_BATCHES if shape[1:] == first[1:] else _FIXED_LENGTH)
            )


@lru_cache
def _first_axes(sharding: Any, axes: int) -> Any:
    """The sharding with only the first `axes` entries of its spec."""
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) <= axes:
        return sharding
    return _with_spec(sharding, list(sharding.spec)[:axes])


@lru_cache
def _for_broadcast(sharding: Any, shape: tuple[int, ...]) -> Any:
    """The sharding, but not splitting the axes after the first that have length 1."""
    if not isinstance(sharding, NamedSharding):
        return sharding
    entries = enumerate(sharding.spec)
    return _with_spec(sharding, [None if at and shape[at] == 1 else axes for at, axes in entries])


def _with_spec(sharding: Any, entries: list[Any]) -> Any:
    return NamedSharding(sharding.mesh, PartitionSpec(*entries), memory_kind=sharding.memory_kind)


@lru_cache
def _require_divisible(name: str, shape: tuple[int, ...], sharding: Any, processes: int) -> None:
    """Raise unless this process's part of a column divides equally among its devices."""
    devices = len(sharding.device_set)
    for axis, shard in enumerate(sharding.shard_shape((devices,) * len(shape))):
        parts = devices // shard // (processes if axis == 0 else 1)
        if shape[axis] % parts == 0:
            continue
        if axis == 0:
            raise Refused(
                f"column {name!r} has {shape[0]:,} rows, which device= can't split into {parts} "
                f"equal parts. Make batch_size a multiple of {parts}. {_FULL_BATCHES}"
            )
        raise Refused(
            f"column {name!r} has shape {shape}, and device= can't split its axis {axis} into "
            f"{parts} equal parts. Give that axis a fixed length that is a multiple of {parts}, "
            "or use a sharding that splits only the rows."
        )


def _narrowed(name: str, array: Array) -> Array:
    """Convert a 64-bit array to 32 bits if JAX would, but raise where JAX would overflow."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(dtype)
    lost = narrow != array if dtype.kind in "iu" else np.isinf(narrow) & np.isfinite(array)
    if lost.any():
        raise Refused(
            f"column {name!r} has the value {array[lost][0]}, which doesn't fit in {dtype}, the "
            f'dtype that JAX uses for {array.dtype}. Call jax.config.update("jax_enable_x64", '
            "True), or bring the values into range and convert them with ops.Cast."
        )
    return narrow


def _widened(values: Any, factor: Any, term: Any) -> Any:
    """Widen each local shard on its own device.

    A program on the global arrays would have to be launched by all processes in the same order as
    the training step's, which a background thread can't promise.
    """
    factors, terms = (
        {shard.device: shard.data for shard in part.addressable_shards} for part in (factor, term)
    )
    with _no_mesh():
        shards = [
            _add(_multiply(shard.data, factors[shard.device]), terms[shard.device])
            for shard in values.addressable_shards
        ]
    return jax.make_array_from_single_device_arrays(values.shape, values.sharding, shards)


def _no_mesh() -> Any:
    """Suspend the trainer's `jax.set_mesh`, under which a program must use all of its devices."""
    if not hasattr(jax, "set_mesh") or jax.sharding.get_abstract_mesh().empty:
        return nullcontext()
    return jax.set_mesh(None)
