"""The 64-bit HighwayHash with Riegeli's key. Too slow for records: the library checks those."""

import struct
from collections.abc import Sequence
from operator import itemgetter

_LANES = struct.Struct("<4Q")
_KEY: tuple[int, ...] = _LANES.unpack(b"Riegeli/records\n" * 2)
_MUL0 = 0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3
_MUL1 = 0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377
_ZIPPER = 3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7
_zipped = itemgetter(*_ZIPPER, *(16 + place for place in _ZIPPER))
_LOW, _ALL = 2**32 - 1, 2**64 - 1


def highway_hash(data: bytes) -> int:
    mul0, mul1 = list(_MUL0), list(_MUL1)
    v0 = [mul ^ key for mul, key in zip(mul0, _KEY, strict=True)]
    v1 = [mul ^ _swapped(key) for mul, key in zip(mul1, _KEY, strict=True)]

    def update(lanes: Sequence[int]) -> None:
        for n in range(4):
            v1[n] = one = (v1[n] + mul0[n] + lanes[n]) & _ALL
            mul0[n] ^= (one & _LOW) * (v0[n] >> 32)
            v0[n] = zero = (v0[n] + mul1[n]) & _ALL
            mul1[n] ^= (zero & _LOW) * (one >> 32)
        _add_zipped(v0, v1)
        _add_zipped(v1, v0)

    left = len(data) % _LANES.size
    for lanes in _LANES.iter_unpack(data[: len(data) - left]):
        update(lanes)
    if left:
        v0[:] = [(lane + (left << 32) + left) & _ALL for lane in v0]
        v1[:] = [_rotated(lane >> 32, left) << 32 | _rotated(lane & _LOW, left) for lane in v1]
        update(_LANES.unpack(_padded(data[-left:])))
    for _ in range(4):
        update([_swapped(v0[n]) for n in (2, 3, 0, 1)])
    return (v0[0] + v1[0] + mul0[0] + mul1[0]) & _ALL


def _add_zipped(target: list[int], source: list[int]) -> None:
    for n, lane in enumerate(_LANES.unpack(bytes(_zipped(_LANES.pack(*source))))):
        target[n] = (target[n] + lane) & _ALL


def _swapped(lane: int) -> int:
    return lane >> 32 | (lane & _LOW) << 32


def _rotated(half: int, bits: int) -> int:
    return (half << bits | half >> 32 - bits) & _LOW


def _padded(rest: bytes) -> bytes:
    """The last packet, from its 1 to 31 bytes."""
    words = rest[: len(rest) & ~3]
    if len(rest) >= 16:
        return words.ljust(28, b"\0") + rest[-4:]
    odd = rest[len(words) :]
    picked = bytes([odd[0], odd[len(odd) // 2], odd[-1]]) if odd else b""
    return words.ljust(16, b"\0") + picked.ljust(16, b"\0")
