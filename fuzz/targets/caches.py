"""Fuzzes the files of the data cache, and cached row counts: damage never changes a result.

An input is a byte that picks a file, a byte for how much to cut from its end, and then edits.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import shardline as sl
from shardline_loader.shards import Shard
from shardline_workers.storage.cache import copies, datasets, room
from shardline_workers.storage.cache.folder import Folder
from shardline_workers.tasks import made_rows

from ..inputs import edited

MAX_INPUT_BYTES = 40
COVERED = [copies, datasets, room, made_rows]
ROOT = Path(tempfile.mkdtemp())

OBJECT = np.random.default_rng(0).bytes(200)
FOLDER = Folder(str(ROOT / "data"))
COPY = copies.Copy(FOLDER, Shard(b"memory://object", len(OBJECT), "stamp", 0, "none"))
ROOM = room.Room(FOLDER, 2**20, evicts=True)
for start, stop in [(120, 150), (0, 50), (40, 90)]:
    COPY.store(start, memoryview(OBJECT)[start:stop], ROOM)
datasets.DatasetInUse(FOLDER, "listing").note(COPY.key)

with sl.Writer(ROOT / "text") as writer:  # large enough for its counts to be cached
    for length in range(1, 20):
        writer.write({"tokens": [1] * length, "filler": bytes(4000)})
PACKED = sl.Dataset(
    ROOT / "text-*", {"tokens": sl.VarLen("int64")}, transform=sl.Pack("tokens", 32)
)


def counted_rows():
    with sl.Loader(PACKED, 1, workers=0, options=sl.Options(index_cache=ROOT / "index")) as loader:
        return len(loader)


ROWS = counted_rows()
(COUNTS,) = ROOT.glob("index/*.rows")
SOUND = {path: path.read_bytes() for path in (COUNTS, *sorted(Path(FOLDER.path).iterdir()))}
# The data file's list of pieces is in its last bytes, after a gap that nothing reads.
EDITED_TAIL = 64


def seeds():
    for file in range(len(SOUND)):
        yield from (bytes([file, *rest]) for rest in ([], [16], [0, 12, 1], [0, 24, 255, 40, 0]))


def check_data():
    """What is served is the object's, and after storing it again all of it is served."""
    with suppress(copies.Damaged):
        found, (pieces, gaps) = bytearray(OBJECT[10:190]), COPY.look_up(10, 190)
        for start, size, _ in pieces:
            assert not any(start < stop and first < start + size for first, stop in gaps)
        COPY.read_into(pieces, 10, memoryview(found))
        assert found == OBJECT[10:190]
        COPY.store(0, memoryview(OBJECT), ROOM)
        assert COPY.look_up(0, len(OBJECT))[1] == []
    assert all(
        len(key) == len(COPY.key) for each in datasets.datasets_in(FOLDER) for key in each.keys
    )


def check(data):
    for path, contents in SOUND.items():
        path.write_bytes(contents)
    path, contents = list(SOUND.items())[int.from_bytes(data[:1]) % len(SOUND)]
    contents = contents[:-EDITED_TAIL] + edited(contents[-EDITED_TAIL:], data[2:])
    path.write_bytes(contents[: max(0, len(contents) - int.from_bytes(data[1:2]))])
    if path == COUNTS:
        assert counted_rows() == ROWS
    else:
        check_data()
