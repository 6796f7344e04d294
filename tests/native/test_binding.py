"""The compiled core checks each size and index before it touches a buffer."""

import mmap

import numpy as np
import pytest

from shardline_loader.native import _core


def i64(*values):
    return np.array(values, np.int64)


def room(*shape):
    return np.zeros(shape, np.uint8)


def request(kind=3, width=1, values=(1, 8)):
    return [(b"key", kind, width, room(*values))]


def rows(chunk, count, row_size, row):
    return [(7, chunk, count)], row_size, i64((7 << 32) + row)


def spanning(start, size):
    return rows(i64(start, size, 0), 1, 16, 0)


DATA = bytes(16)

# Per function: arguments that it takes, and by position, what it must refuse in their place.
CALLS = {
    "walk_records": ([DATA, 9, i64(0)], {2: [room(7), room(9)[1:], bytes(8)]}),
    "check_records": (
        [DATA, 9, i64(0), room(1)],
        {2: [room(7), room(9)[1:], bytes(8)], 3: [room(0), bytes(1)]},
    ),
    "slice_bytes": (
        [DATA, i64(4), i64(16)],
        {0: [room(32)[::2]], 1: [i64(-1), i64(0, 0)], 2: [i64(17), i64(3), room(4)]},
    ),
    "hash_strings": (
        [DATA, i64(4, 16), i64(10), i64(0)],
        {
            0: [bytes(15)],
            1: [i64(-1, 16), i64(4, 17), i64(4, 3), i64(4, 16, 0), i64(0, 0, 0, 0)],
            2: [i64(0), i64(-1), i64(), i64(10, 10), 10],
            3: [i64(), room(9)[1:], bytes(8)],
        },
    ),
    "find_bad_utf8": (
        [DATA, i64(4, 16), i64(0)],
        {1: [i64(-2, -1), i64(4, 17), i64(4, 3), i64(4)], 2: [i64(), bytes(8)]},
    ),
    "parse_examples": (
        [DATA, i64(0), i64(16), request(), room(4), room(64, 16), i64(0)],
        {
            2: [i64(17)],
            3: [
                *(request(kind=kind) for kind in (0, 1, 4)),
                *(request(width=width) for width in (-1, 2, 2**61 + 1, 2**70)),
                *(request(width=at) for at in (i64(), i64(1), i64(0, 2), i64(2, 1), i64(-1, 1))),
                *(request(values=shape) for shape in ((1, 7), (0, 8), (8,))),
                [None],
                None,
            ],
            4: [room(3), bytes(4)],
            5: [room(63, 16), bytes(1024), None],
            6: [i64(), bytes(8), None],
        },
    ),
    "find_steps": (
        [DATA, i64(0), i64(16), *request(kind=1, values=(1, 16)), room(4)],
        {2: [i64(17)], 3: [*request(), *request(kind=1), None], 4: [room(3), bytes(4)]},
    ),
    "parse_steps": (
        [DATA, i64(0), i64(16), *request(), room(4)],
        {2: [i64(17)], 3: [*request(width=2), *request(width=i64(0, 2)), None], 4: [room(3)]},
    ),
    "weigh_record": ([DATA], {0: [room(32)[::2], None]}),
    "best_fit": (
        [i64(1, 3), 3, 9, i64(0, 0)],
        {0: [i64(1, 4), i64(-1, 1)], 1: [2, 0, -1], 3: [i64(0), bytes(16)]},
    ),
    "number_rows": (
        [i64(1, 2), i64(0, 2), 3, True, room(12)],
        {0: [i64(2, 2), i64(-1, 1), i64(1)], 1: [i64(0, 3), i64()], 2: [2, -1], 4: [room(11)]},
    ),
    "copy_spans": (
        [DATA, i64(12), i64(16), room(6), i64(2)],
        {
            0: [b""],
            1: [i64(11), i64(-1)],
            2: [i64(17)],
            3: [room(5), bytes(6)],
            4: [i64(3), i64(-1), i64(0, 0)],
        },
    ),
    "gather_bytes": (
        [DATA, i64(12), 4, room(4)],
        {0: [b""], 1: [i64(13), i64(-1)], 2: [-4, 17], 3: [room(3), bytes(4)]},
    ),
    "pack_fields": (
        [room(16), 8, 2, [(room(2, 4), 4, 4)]],
        {
            0: [room(15)],
            2: [3, -2],
            3: [
                *([(column, 4, 4)] for column in (room(2, 3), room(1, 4), room(4, 2).T)),
                *([(room(2, 4), offset, 4)] for offset in (5, -1)),
            ],
        },
    ),
    "pack_spans": (
        [DATA, i64(4), i64(16), room(14)],
        {1: [i64(-1), i64(3)], 2: [i64(17)], 3: [room(13), room(15), bytes(14)]},
    ),
    "unpack_fields": (
        [rows(room(16), 2, 8, 1), [(room(4), 4, 4)]],
        {
            0: [
                rows(room(15), 2, 8, 1),
                rows(room(16), -1, 8, 1),
                rows(room(16), 2, -8, 1),
                *(rows(room(16), 2, 8, row) for row in (2, -1, 2**32, 2**33)),
                ([], 8, i64(0)),
                ([None], 8, i64(0)),
            ],
            1: [[(room(3), 4, 4)], [(room(4), 5, 4)]],
        },
    ),
    "scale_rows": (
        [rows(room(12), 1, 12, 0), (0, 4, 4, 1, 1), room(16)],
        {
            0: [rows(room(12), 1, 12, 1)],
            1: [
                (9, 4, 4, 1, 1),
                (0, 4, 5, 1, 1),
                (0, 4, 4, 2, 1),
                (0, 4, 4, 0, 1),
                (0, 4, 4, 1, 0),
            ],
            2: [room(15), room(17)[1:]],
        },
    ),
    "narrow_rows": (
        [i64(1, 2), i64(0, 2), room(16), i64(0)],
        {1: [i64(0, 3), i64(2, 1), i64()], 2: [room(1)], 3: [i64()]},
    ),
    "widen_rows": (
        [spanning(16, 2), 0, i64(2), i64(3), 1, bytes(8), room(24)],
        {
            0: [spanning(*span) for span in [(16, 3), (23, 2), (-1, 2), (25, 0), (16, -2)]],
            1: [1, -1],
            2: [i64(3), i64(-2), i64()],
            3: [i64(1), i64(4), i64(-3), i64(2**61 + 3), i64()],
            4: [-1, 2, 2**62],
            5: [b""],
            6: [room(23), room(32)],
        },
    ),
    "compare_and_swap": ([i64(0), 0, 1], {0: [room(7), room(9)[1:], i64(0, 0), bytes(8)]}),
    "crop_images": (
        [room(1, 12), (2, 2), 3, i64(-1, 1, 1), (1, 2), room(6)],
        {
            0: [room(1, 11), room(2, 12), room(1, 24)[:, ::2]],
            1: [(2, 3), (-2, -2), (2**62 + 1, 4)],
            2: [0, 4, -3],
            3: [i64(0, 0), i64(), i64(2**62, 0, 0), i64(0, -(2**63), 0), i64(*[0] * 6)],
            4: [(2, 2), (-1, -2), (0, 2)],
            5: [room(5), bytes(6)],
        },
    ),
    "transpose_bytes": (
        [room(2, 6), 2, 2, 3, room(12)],
        {0: [room(2, 5), room(2, 6)[::-1]], 1: [3, -2], 2: [0, 3, -2], 3: [4], 4: [room(11)]},
    ),
    "sum_channels": (
        [room(1, 15), 1, 5, 3, room(48)],
        {0: [room(1, 14)], 1: [2, -1], 2: [6, 0], 3: [0, 5], 4: [room(47), room(49)[1:]]},
    ),
    "resize_image": (
        [room(48), (2, 2, 3), (0, 0.5, 2, 1.5), True, True, (1, 2), room(24)],
        {
            0: [room(47), room(49)[1:]],
            1: [(2, 3, 3), (2, 2, 0), (2, 2, 2**62 + 3)],
            2: [(-1, 0, 2, 2), (0, 1, 2, 1.5), (0, 0, 0, 2), (np.nan, 0, 2, 2), (0, 0, np.inf, 2)],
            3: [False],
            5: [(2, 2), (-1, -2)],
            6: [room(23), room(25)[1:], bytes(24)],
        },
    ),
    "adjust_colours": (
        [room(24), 2, 3, 3, 0.5],
        {0: [room(23), room(25)[1:], bytes(24)], 1: [3, 0, 2**62 + 2], 2: [2, -3], 3: [-1, 4]},
    ),
    "crop_jpeg": (
        [DATA, 0, 0, 1, 1],
        {0: [room(32)[::2], None], 1: [-1], 2: [2**32], 3: [-1], 4: [2**32]},
    ),
    "permute": ([i64(0, 0), 1], {0: [room(9), DATA]}),
}


@pytest.mark.parametrize("name", CALLS)
def test_wrong_buffers_are_refused(name):
    function, (good, wrongs) = getattr(_core, name), CALLS[name]
    function(*good)
    for position, values in wrongs.items():
        for value in values:
            with pytest.raises((ValueError, TypeError, BufferError)):
                function(*good[:position], value, *good[position + 1 :])
                pytest.fail(f"argument {position} may be {value!r}")


def test_every_function_with_a_size_to_check_is_tried():
    functions = {name for name in dir(_core) if not name.startswith("_")}
    on_pages = {"make_private", "make_shared"}
    assert functions - set(CALLS) == {"masked_crc", "use_portable_code", "memory_file", *on_pages}


@pytest.mark.parametrize("part", [slice(1, None), slice(100), slice(0)])
def test_only_whole_pages_are_mapped_anew(part):
    pages = memoryview(mmap.mmap(-1, 2 * mmap.PAGESIZE))[part]
    with pytest.raises(ValueError, match="whole pages"):
        _core.make_private(pages)
    with pytest.raises(ValueError, match="whole pages"):
        _core.make_shared(pages, 0, 0)


def test_a_refused_call_lets_go_of_its_buffers():
    data = bytearray(16)
    with pytest.raises(ValueError, match="within the buffer"):
        _core.slice_bytes(data, i64(0), i64(17))
    data.clear()  # a BufferError while anything views it
