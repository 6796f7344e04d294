"""TensorFlow's and Hadoop's framings of Snappy blocks, written out from their definitions."""

import struct

import cramjam


def _pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def as_tensorflow(data, block_bytes=2**18):
    blocks = (bytes(cramjam.snappy.compress_raw(piece)) for piece in _pieces(data, block_bytes))
    return b"".join(struct.pack(">I", len(block)) + block for block in blocks)


def as_hadoop(data, block_bytes=2**18):
    """Groups of three blocks."""
    groups = _pieces(data, 3 * block_bytes) or [b""]
    return b"".join(struct.pack(">I", len(own)) + as_tensorflow(own, block_bytes) for own in groups)
