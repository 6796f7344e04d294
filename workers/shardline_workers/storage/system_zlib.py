"""Calls the system's zlib, which can say where in a deflate stream it is. Python's binding can't.

Only the search for checkpoints needs this. The library is loaded at first use.
"""

import ctypes
import ctypes.util
import functools
import weakref
import zlib
from contextlib import suppress
from typing import NamedTuple

from shardline_loader.errors import Error

_STREAM_END, _NO_PROGRESS = 1, -5  # zlib's return codes, besides 0
_STOP_AT_BLOCKS = 6  # Z_TREES
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_UNUSED_BITS, _LAST_BLOCK, _AT_BLOCK, _AFTER_HEADER = 63, 64, 128, 256  # parts of `data_type`
_OUTPUT_BYTES = 256 * 1024


class _ZStream(ctypes.Structure):
    _fields_ = (
        ("next_in", ctypes.c_char_p),
        ("avail_in", ctypes.c_uint),
        ("total_in", ctypes.c_ulong),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_uint),
        ("total_out", ctypes.c_ulong),
        ("msg", ctypes.c_char_p),
        ("state", ctypes.c_void_p),
        ("zalloc", ctypes.c_void_p),
        ("zfree", ctypes.c_void_p),
        ("opaque", ctypes.c_void_p),
        ("data_type", ctypes.c_int),
        ("adler", ctypes.c_ulong),
        ("reserved", ctypes.c_ulong),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    for name in ("libz.so.1", "libz.1.dylib", None):
        with suppress(OSError, AttributeError):
            library = ctypes.CDLL(name or ctypes.util.find_library("z"))
            library.inflateMark.restype = ctypes.c_long
            library.zlibVersion.restype = ctypes.c_char_p
            return library
    raise Error(
        "finding the checkpoints of a compressed shard needs the zlib library, which is not "
        "installed. Install it (zlib1g on Debian), or run `shardline index` on another machine."
    )


class Step(NamedTuple):
    """What one call inflated, and why it stopped, if not for lack of input or of room."""

    output: bytes
    at_block: bool  # a block's header comes next, or the trailer
    after_header: bool  # a block's first code or stored byte comes next
    after_member: bool


class Mark(NamedTuple):
    """Where the next output comes from: a code of a Huffman block, or else a stored block."""

    bit: int  # the position in the file of that code, or of the next stored byte
    emitted: int = 0  # how much of the code's output has been given already
    stored_left: int = 0  # the bytes left in a stored block
    last_block: bool = False


class ZlibInflater:
    """Inflates gzip members or zlib streams, one after another. Damage raises `zlib.error`."""

    def __init__(self) -> None:
        self._zlib, self._stream = _library(), _ZStream()
        self._pointer = ctypes.byref(self._stream)
        version, size = self._zlib.zlibVersion(), ctypes.sizeof(_ZStream)
        if self._zlib.inflateInit2_(self._pointer, _GZIP_OR_ZLIB, version, size):
            raise MemoryError("zlib can't start")
        weakref.finalize(self, self._zlib.inflateEnd, self._pointer)
        self._output = ctypes.create_string_buffer(_OUTPUT_BYTES)
        self._given = 0

    @property
    def needs_input(self) -> bool:
        return not self._stream.avail_in

    @property
    def bit(self) -> int:
        """How many bits of the file have been used."""
        stream = self._stream
        return int(8 * (self._given - stream.avail_in) - (stream.data_type & _UNUSED_BITS))

    def give(self, data: bytes) -> None:
        """Supply the file's next bytes, once it needs input. ctypes keeps them alive."""
        self._stream.next_in, self._stream.avail_in = data, len(data)
        self._given += len(data)

    def step(self, most: int) -> Step:
        """Inflate up to `most` bytes, and stop before and after each block's header."""
        stream, room = self._stream, min(most, _OUTPUT_BYTES)
        stream.next_out, stream.avail_out = ctypes.addressof(self._output), room
        code = self._zlib.inflate(self._pointer, _STOP_AT_BLOCKS)
        if code not in (0, _STREAM_END, _NO_PROGRESS):
            raise zlib.error((stream.msg or b"code %d" % code).decode())
        output, flags = ctypes.string_at(self._output, room - stream.avail_out), stream.data_type
        if code == _STREAM_END:
            self._zlib.inflateReset(self._pointer)
        ended = code == _STREAM_END
        return Step(output, bool(flags & _AT_BLOCK), bool(flags & _AFTER_HEADER), ended)

    def mark(self) -> Mark:
        """Valid after a step that stopped for lack of room."""
        back, count = divmod(self._zlib.inflateMark(self._pointer), 2**16)
        if back < 0:
            return Mark(self.bit, 0, count, bool(self._stream.data_type & _LAST_BLOCK))
        return Mark(self.bit - back, count)
