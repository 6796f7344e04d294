"""The C extension `_core`, for the loops that are too slow in Python. _core.pyi documents it.

- records/: TFRecord framing, checksums, and parsing of Examples.
- rows/: packing and unpacking of rows, and permutations.
- strings/: hashing, and the check of UTF-8.
- image/: cropping, resizing and other pixel loops.
- jpeg/: cropping a JPEG before it is decoded.
- binding/: checks the Python arguments and releases the GIL. The other folders are plain C. It also
  has the system calls for shared memory.
"""
