"""The contents of object columns (bytes, text, arrays of any shape) as bytes, without pickle."""

from typing import Any

import numpy as np
from msgspec import msgpack

_ARRAY = 1


def _encode_other(value: Any) -> Any:
    if isinstance(value, str):  # a subclass, such as NumPy's
        return "".join(value)
    if isinstance(value, bytes):
        return memoryview(value)
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise TypeError(f"a column cannot hold a {type(value).__name__}")
    return msgpack.Ext(_ARRAY, encode((value.dtype.str, value.shape, value.tobytes())))


def _decode_array(_: int, data: memoryview) -> Any:
    dtype, shape, content = msgpack.decode(data, type=tuple[str, tuple[int, ...], bytearray])
    return np.frombuffer(content, dtype).reshape(shape)


encode = msgpack.Encoder(enc_hook=_encode_other).encode
decode = msgpack.Decoder(ext_hook=_decode_array).decode
