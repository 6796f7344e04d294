"""Converts feature specs to and from JSON values, field by field.

A spec is `{"type": CLASS, FIELD: VALUE, ...}`, without the fields that have their default. JSON has
no bytes, infinity or NaN, so those are `{"bytes": HEX}` and `{"float": TEXT}`.
"""

import math
from dataclasses import fields
from typing import Any

from ..features import FeatureSpec, Fixed, Image, Mask, PaddedRaw, Raw, Steps, Tensor, VarLen

# These names are stored in files, so they must never change.
_SPECS: dict[str, type[FeatureSpec]] = {
    "Fixed": Fixed,
    "Image": Image,
    "Mask": Mask,
    "PaddedRaw": PaddedRaw,
    "Raw": Raw,
    "Steps": Steps,
    "Tensor": Tensor,
    "VarLen": VarLen,
}
_NAMES = {kind: name for name, kind in _SPECS.items()}


def encode(value: Any) -> Any:
    """A spec, or the value of one of its fields, as data for JSON."""
    if type(value) in _NAMES:
        given = [f.name for f in fields(value) if getattr(value, f.name) != f.default]
        return {"type": _NAMES[type(value)]} | {n: encode(getattr(value, n)) for n in given}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return list(value) if isinstance(value, tuple) else value


def decode(data: Any) -> FeatureSpec:
    """Undo `encode` for a spec. Raises ValueError or TypeError if the data is not one."""
    match data:
        case {"type": str(name), **given} if name in _SPECS:
            return _SPECS[name](**{str(field): _value(value) for field, value in given.items()})
    raise ValueError(f"{data!r:.80} is no feature spec")


def _value(data: Any) -> Any:
    match data:
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"float": str(text)}:
            return float(text)
        case dict():
            return decode(data)
    return data
