"""Sends batches to the device that `Loader(device=)` names.

torch.py and jax.py import their frameworks, so they are imported only for a device of theirs.

- base.py: the interface, and the handling of columns that both frameworks share.
- torch.py: PyTorch's devices, with pinned memory and a copy stream for CUDA.
- jax.py: JAX's devices and shardings.
"""

import sys
from importlib import import_module
from types import ModuleType

from shardline_loader.errors import Refused

from .base import Device

__all__ = ["Device", "check", "device_of"]


def check(spec: object) -> None:
    """Raise TypeError or ValueError if `spec` can't be a device. Doesn't initialise CUDA."""
    _module_for(spec).check(spec)


def device_of(spec: object) -> Device:
    """Open a device. Call this in the trainer's thread, where "cuda" means the current GPU."""
    device: Device = _module_for(spec).device_of(spec)
    return device


def _module_for(spec: object) -> ModuleType:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if jax and isinstance(spec, jax.Device | jax.sharding.Sharding):
        return import_module(".jax", __name__)
    if not (isinstance(spec, str) or (torch and isinstance(spec, torch.device))):
        raise TypeError(
            'device must be a torch device or its name, such as "cuda:0", or a JAX device or '
            f"sharding, not {type(spec).__name__}"
        )
    try:
        return import_module(".torch", __name__)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise Refused(
            f"device={spec!r} names a torch device, but PyTorch is not installed. Install it, or "
            "for JAX pass a device or a sharding, such as jax.local_devices()[0]."
        ) from None
