"""Serializes the values of object columns (bytes, text, arrays) with msgpack, not pickle.

Saved states of Dataset.from_arrays hold a hash of these bytes, so they must never change.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta, msgpack

from .arrays import Ints

_ARRAY, _SURROGATES = 1, 2
_Dtype = Annotated[str, Meta(pattern=r"\A[<>|](b1|[iu][1248]|f(2|4|8|16)|c(8|16|32))\Z")]
_decode_parts = msgpack.Decoder(tuple[_Dtype, tuple[int, ...], bytearray]).decode


def _encode_other(value: Any) -> Any:
    if isinstance(value, str):  # a subclass, such as NumPy's
        return "".join(value)
    if isinstance(value, bytes):
        return memoryview(value)
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise TypeError(f"a column cannot hold a {type(value).__name__}")
    return msgpack.Ext(_ARRAY, encode((value.dtype.str, value.shape, value.tobytes())))


def _without_surrogates(value: Any) -> Any:
    """Wrap the text that msgpack refuses, which stands for bytes that were not UTF-8."""
    if isinstance(value, list):
        return list(map(_without_surrogates, value))
    if isinstance(value, str) and not value.isascii():
        return msgpack.Ext(_SURROGATES, str.encode(value, errors="surrogatepass"))
    return value


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_without_surrogates(value))


def encode_each(values: list[Any]) -> list[bytes]:
    """Like `encode` on each value, but as a rule without a Python call for each."""
    try:
        return list(map(_encode, values))
    except UnicodeEncodeError:
        return list(map(encode, values))


def _decode_other(code: int, data: memoryview) -> Any:
    if code == _SURROGATES:
        return str(data, errors="surrogatepass")
    dtype, shape, content = _decode_parts(data)
    return np.frombuffer(content, dtype).reshape(shape)


def header_sizes(sizes: Ints) -> Ints:
    """How many bytes `encode` puts before bytes objects of these sizes."""
    return np.where(sizes < 2**8, 2, np.where(sizes < 2**16, 3, 5))


def contents_sizes(sizes: Ints) -> Ints:
    """The sizes of the bytes objects whose encodings have these sizes."""
    contents: Ints = sizes - header_sizes(sizes - 3)
    return contents


_encode = msgpack.Encoder(enc_hook=_encode_other).encode
decode = msgpack.Decoder(ext_hook=_decode_other).decode
