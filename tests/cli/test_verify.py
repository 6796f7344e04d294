"""`shardline verify`."""

import gzip
import json
import os
import random
import zlib

import fsspec
import pytest

import shardline as sl
from shardline_workers.sources.tfrecord.framing import frame, identify
from shardline_workers.sources.tfrecord.recovery import Damage, Scan
from support.commands import HOSTILE, on_terminal, run, run_json
from support.framed import COMPRESSORS, framed, header

PAYLOADS = [b"first", b"", framed([b"inner", b"records"]), b"\0" * 40, framed([b"last"])]
STARTS = [len(framed(PAYLOADS[:count])) for count in range(len(PAYLOADS) + 1)]


def flipped(data, *offsets, bits=0x10):
    data = bytearray(data)
    for offset in offsets:
        data[offset] ^= bits
    return bytes(data)


def scan(path, data):
    """The good records' bytes, and each damaged place."""
    path.write_bytes(data)
    found = list(Scan(identify(str(path)), lambda _: None))
    good = b"".join(each.data for each in found if not isinstance(each, Damage))
    damage = [each for each in found if isinstance(each, Damage)]
    return good, [(each.kind, each.record, each.offset, each.lost_bytes) for each in damage]


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_any_damaged_byte_is_found_and_costs_at_most_its_record(tmp_path, compression):
    for record, start in enumerate(STARTS[:-1]):
        for offset in range(start, stop := STARTS[record + 1]):
            data = COMPRESSORS[compression](flipped(framed(PAYLOADS), offset))
            if offset < start + 12:
                expected = framed(PAYLOADS), [("header", record, start, 0)]
            else:
                others = PAYLOADS[:record] + PAYLOADS[record + 1 :]
                expected = framed(others), [("payload", record, start, stop - start)]
            assert scan(tmp_path / "shard", data) == expected


@pytest.mark.parametrize(("record", "fill"), [(0, 0), (1, 255), (2, 0), (2, 255), (3, 0), (4, 0)])
@pytest.mark.parametrize("cut", [0, 4], ids=["whole", "ending with an inner record"])
def test_no_record_is_invented_behind_a_destroyed_header(tmp_path, record, fill, cut):
    data, start = bytearray(framed(PAYLOADS))[: STARTS[-1] - cut], STARTS[record]
    data[start : start + 12] = bytes([fill]) * 12
    lost = ("header", record, start, len(data) - start)
    assert scan(tmp_path / "shard", data) == (data[:start], [lost])


def test_a_length_that_points_at_an_inner_record_is_not_believed(tmp_path):
    outer = b"12345678" + framed([b"inner"])
    data = (4).to_bytes(8, "little") + framed([outer, b"next"])[8:]
    assert scan(tmp_path / "shard", data) == (framed([outer, b"next"]), [("header", 0, 0, 0)])


def test_a_plain_file_cut_at_every_length(tmp_path):
    for length in range(STARTS[-1] + 1):
        record = sum(start <= length for start in STARTS) - 1
        start = STARTS[record]
        damage = [("cut", record, start, length - start)] * (length > start)
        data = framed(PAYLOADS)[:length]
        assert scan(tmp_path / "shard", data) == (data[:start], damage)


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_compressed_file_cut_at_every_length(tmp_path, compression):
    whole = COMPRESSORS[compression](framed(PAYLOADS))
    for length in range(2, len(whole)):
        good, damage = scan(tmp_path / "shard", whole[:length])
        size = len(zlib.decompressobj(47).decompress(whole[:length]))
        assert good == framed(PAYLOADS)[: max(start for start in STARTS if start <= size)]
        assert damage[-1][0] == "stream"


@pytest.mark.parametrize("tail", ["checksum", "junk", "bad block"])
def test_a_damaged_stream_is_read_as_far_as_it_inflates(tmp_path, tail):
    rng = random.Random(0)
    data = b"".join(frame(rng.randbytes(1000)) for _ in range(700))
    compressor = zlib.compressobj(wbits=31)
    unfinished = compressor.compress(data) + compressor.flush(zlib.Z_FULL_FLUSH)
    stored = {
        "checksum": flipped(gzip.compress(data), -6),
        "junk": gzip.compress(data[:5000]) + gzip.compress(data[5000:]) + b"junk, and more junk",
        "bad block": unfinished + b"\xff" * 100,
    }[tail]
    assert scan(tmp_path / "shard", stored) == (data, [("stream", 700, len(data), 0)])


def test_damage_among_records_that_are_larger_than_a_read(tmp_path):
    records = [frame(bytes([number]) * 600_000) for number in range(4)]
    size = len(records[0])
    good, damage = scan(tmp_path / "shard", flipped(b"".join(records), size + 2, 2 * size + 99))
    assert good == records[0] + records[1] + records[3]
    assert damage == [("header", 1, size, 0), ("payload", 2, 2 * size, size)]


def test_a_record_over_the_limit(tmp_path):
    good, damage = scan(tmp_path / "shard", framed([b"a"]) + header(2**40) + b"abc")
    assert (good, damage) == (framed([b"a"]), [("too-long", 1, 17, 15)])


@pytest.fixture
def damaged(tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "a").write_bytes(flipped(framed(PAYLOADS), 13, STARTS[2] + 1, STARTS[3] + 20))
    (folder / "b").write_bytes(gzip.compress(framed(PAYLOADS)[:-1]))
    (folder / "c").write_bytes(zlib.compress(framed(PAYLOADS)))
    (folder / "d").write_bytes(b"")
    return folder


@pytest.mark.parametrize("threads", [1, 3])
def test_every_place_is_listed_in_order(damaged, threads):
    assert run("verify", damaged, "--threads", threads, code=1).stdout.splitlines() == [
        f"Note: {damaged}/d is empty.",
        f"{damaged}/a: record 0 at byte 0: the payload fails its CRC. Lost: 21 bytes, 0 to 20.",
        f"{damaged}/a: record 2 at byte 37: the header fails its CRC, but the record is whole.",
        f"{damaged}/a: record 3 at byte 97: the payload fails its CRC. Lost: 56 bytes, 97 to 152.",
        f"{damaged}/b: record 4 at byte 153: the contents end inside this record. "
        "Lost: 35 bytes, 153 to 187.",
        "4 shards, 12 good records, 4 damaged places.",
        "To keep the good records, add --copy-to FOLDER.",
    ]


def test_the_copy_has_the_good_records_and_the_same_compression(damaged, tmp_path):
    before = {path: path.read_bytes() for path in damaged.iterdir()}
    (report,) = run_json("verify", damaged, "--copy-to", copy := tmp_path / "new", code=1)
    assert report["copies"] == [str(copy / name) for name in "abcd"]
    assert [each["kind"] for each in report["damage"]] == ["payload", "header", "payload", "cut"]
    assert list(sl.read(copy)) == [*PAYLOADS[1:3], PAYLOADS[4], *PAYLOADS[:4], *PAYLOADS]
    assert [identify(path).compression for path in report["copies"][:3]] == ["none", "gzip", "zlib"]
    assert run("verify", copy).stdout.endswith("\n4 shards, 12 good records, no damage.\n")
    assert {path: path.read_bytes() for path in damaged.iterdir()} == before


def test_copies_of_the_same_name_stay_apart(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "part").write_bytes(framed([name.encode()]))
    run("verify", tmp_path / "a", tmp_path / "b", "--copy-to", tmp_path / "new")
    assert list(sl.read(tmp_path / "new/*/part")) == [b"a", b"b"]


@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_shards_at_a_url(damaged, tmp_path, scheme):
    for path in damaged.iterdir():
        fsspec.filesystem("memory").pipe(str(path), path.read_bytes())
    (report,) = run_json("verify", f"{scheme}://{damaged}", "--copy-to", tmp_path / "new", code=1)
    assert len(report["damage"]) == 4
    assert report["copies"] == [str(tmp_path / "new" / name) for name in "abcd"]


def test_local_shards_and_urls_are_copied_together(tmp_path):
    (tmp_path / "part").write_bytes(framed([b"local"]))
    fsspec.filesystem("memory").pipe(f"{tmp_path}/part", framed([b"remote"]))
    both = tmp_path / "part", f"memory://{tmp_path}/part"
    (report,) = run_json("verify", *both, "--copy-to", tmp_path / "new")
    assert all(path.startswith(f"{tmp_path}/new/") for path in report["copies"])
    assert sorted(sl.read(report["copies"])) == [b"local", b"remote"]


def test_nothing_is_overwritten(damaged, tmp_path):
    before = {path: path.read_bytes() for path in damaged.iterdir()}
    os.symlink(damaged, tmp_path / "link")
    for folder in (damaged, tmp_path / "link"):
        assert "never overwritten" in run("verify", damaged, "--copy-to", folder, code=2).stderr
    assert {path: path.read_bytes() for path in damaged.iterdir()} == before


def test_other_files_are_named_as_text(tmp_path):
    (tmp_path / f"a{HOSTILE}").write_text("<!DOCTYPE html><html>\x1b[2J</html>")
    (tmp_path / "b").write_text(HOSTILE * 3)
    first, second, *_ = run("verify", tmp_path, code=1).stdout.splitlines()
    assert r"a\x1b[2J" in first and "This is no TFRecord file" in first
    assert "This may be no TFRecord file" in second
    assert run_json("verify", tmp_path, code=1)[0]["damage"][0]["path"].endswith(HOSTILE)


def test_the_loaders_error_names_this_command(damaged):
    with pytest.raises(sl.CorruptRecord, match="shardline verify"):
        list(sl.read(damaged))


def test_the_bar_is_only_for_a_terminal(damaged):
    code, output, shown = on_terminal("verify", damaged, "--json")
    assert (code, json.loads(output)["records"]) == (1, 12) and "Verifying" in shown
    piped = run("verify", damaged, "--json", code=1)
    assert (piped.stdout, piped.stderr) == (output, "")
