"""Sends batches to a PyTorch device.

For CUDA, a batch is packed into one pinned buffer and copied once, on a stream of its own. Three
rules keep memory from being reused too early:

- The pinned buffer comes from torch's caching host allocator, which reuses it only after the copy.
- Device memory is allocated on the copy stream, so a batch that is never handed over can be freed
  at any time.
- At the hand-over, the trainer's stream waits for the copy's event, and `record_stream` keeps the
  memory until that stream has finished with it.
"""

from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from shardline_loader.data import Array, Scaled
from shardline_loader.errors import Refused

from .base import Batch, Device, arrays_of, with_parts

# As cudaMalloc aligns, so that kernels can take their vectorised paths.
_ALIGNMENT = 256
# A view keeps its whole buffer alive. An array this many times smaller than the batch's largest
# gets memory of its own, so that a loop that collects the labels doesn't keep every image too.
_MUCH_SMALLER = 16


def check(spec: Any) -> None:
    try:
        torch.device(spec)
    except RuntimeError as error:
        raise Refused(
            f'device={spec!r} is not the name of a torch device, such as "cuda", "cuda:1" or '
            '"cpu". For JAX, pass a device or a sharding, such as jax.local_devices()[0].'
        ) from error


def device_of(spec: Any) -> Device:
    device = torch.device(spec)
    return CudaDevice(device) if device.type == "cuda" else PlainDevice(device)


class PlainDevice(Device):
    """Any device but CUDA. On the CPU, the tensors share the arrays' memory and keep it alive."""

    widens = False

    def __init__(self, device: Any) -> None:
        try:
            # A tensor's device has an index, so it means the same in every thread.
            self._device = torch.empty(0, device=device).device
        except (AssertionError, ImportError, RuntimeError) as error:  # it depends on the backend
            raise Refused(
                f'device="{device}" is not available to this PyTorch. Use another, such as "cpu".'
            ) from error

    def send(self, batch: Batch) -> Callable[[], Batch]:
        sent = with_parts(batch, (self._move(part) for _, part in self._parts(batch)))
        return lambda: sent

    def _move(self, part: Array | Scaled) -> Any:
        if isinstance(part, Scaled):
            return _widened(*map(self._move, arrays_of(part)))
        # A copy that doesn't block may read unpinned memory after it has been freed.
        return torch.from_numpy(np.asarray(part, order="C")).to(self._device)


class CudaDevice(Device):
    """One GPU, and the stream that copies to it."""

    widens = True

    def __init__(self, device: Any) -> None:
        if not torch.cuda.is_available():
            raise Refused(
                f'device="{device}" needs CUDA, but torch.cuda.is_available() is False. Check the '
                'driver, CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build, or use "cpu".'
            )
        index = torch.cuda.current_device() if device.index is None else device.index
        if index >= (count := torch.cuda.device_count()):
            raise Refused(
                f'device="{device}" does not exist: the last GPU that this process can see is '
                f'"cuda:{count - 1}". Check the index and CUDA_VISIBLE_DEVICES.'
            )
        self._device = torch.device("cuda", index)
        self._stream = torch.cuda.Stream(self._device)

    def send(self, batch: Batch) -> Callable[[], Batch]:
        parts = [part for _, part in self._parts(batch)]
        # A new thread's current device is GPU 0. Unless the device is selected first, pinning
        # memory or leaving the stream's block would create a CUDA context there.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            tensors, allocations = self._copy(parts)
            ready = self._stream.record_event()
        sent = with_parts(batch, tensors)

        def hand_over() -> Batch:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(ready)
            for allocation in allocations:
                allocation.record_stream(stream)
            return sent

        return hand_over

    def _copy(self, parts: list[Array | Scaled]) -> tuple[list[Any], list[Any]]:
        """Return a tensor for each part, and one for each block of device memory they use."""
        arrays = [array for part in parts for array in arrays_of(part)]
        pinned, starts = _packed(arrays)
        buffer = pinned.to(self._device, non_blocking=True)
        views = (_view(buffer, start, array) for start, array in zip(starts, arrays, strict=True))
        largest = max((array.nbytes for array in arrays), default=0)
        tensors, allocations = [], [buffer]
        for part in parts:
            view = next(views)
            if isinstance(part, Scaled):
                tensor = _widened(view, next(views), next(views))
            else:
                tensor = view.clone() if part.nbytes * _MUCH_SMALLER <= largest else view
            tensors.append(tensor)
            if tensor is not view:
                allocations.append(tensor)
        return tensors, allocations


def _packed(arrays: list[Array]) -> tuple[Any, list[int]]:
    """Copy the arrays into one pinned buffer. Return it, and the byte where each one starts."""
    sizes = (array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays)
    *starts, size = accumulate(sizes, initial=0)
    pinned = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
    memory = pinned.numpy()
    for start, array in zip(starts, arrays, strict=True):
        np.copyto(np.ndarray(array.shape, array.dtype, memory, start), array)
    return pinned, starts


def _view(buffer: Any, start: int, array: Array) -> Any:
    """A tensor of `array`'s shape and dtype at a byte of `buffer`, whose storage it shares."""
    # Tensor.view would share autograd's version counter too, so that changing one column in place
    # would fail a backward pass that needs another.
    tensor = buffer.new_empty(0, dtype=_torch_dtype(array.dtype))
    return tensor.set_(buffer.untyped_storage(), start // array.itemsize, array.shape)


@cache
def _torch_dtype(dtype: np.dtype) -> Any:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def _widened(values: Any, factor: Any, term: Any) -> Any:
    # Two kernels round twice, as the host does. addcmul may fuse them and round once.
    return torch.mul(values, factor).add_(term)
