"""The length and CRCs around a payload. TFRecord shards and every format's indexes have them."""

from shardline_loader.native import _core

HEADER_BYTES, FOOTER_BYTES = 12, 4
OVERHEAD = HEADER_BYTES + FOOTER_BYTES


def frame(payload: bytes) -> bytes:
    """Wrap a payload in its header and CRC, as it is stored in a file."""
    length = len(payload).to_bytes(8, "little")
    return b"".join((length, _crc(length), payload, _crc(payload)))


def _crc(data: bytes) -> bytes:
    return _core.masked_crc(data).to_bytes(4, "little")
