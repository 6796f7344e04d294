"""Records out of files: CRCs, compression, and every kind of damage."""

import gzip
import pickle
import random
import struct
import zlib
from itertools import accumulate

import pytest

import shardline as sl
from shardline_loader.native import _core
from shardline_workers.sources import framing
from shardline_workers.storage import decompress
from support import write_file
from support.framed import COMPRESSORS, code_paths, framed, header, loaded, masked_crc

PAYLOADS = [b"first", b"", b"the third record"]
STARTS = list(accumulate((len(payload) + 16 for payload in PAYLOADS), initial=0))
REMEDY = "Copy or write the file again"

either_code = code_paths()
both_readers = pytest.mark.parametrize("reader", [sl.read, loaded])
every_compression = pytest.mark.parametrize("compression", COMPRESSORS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shard"


def until_damage(records):
    """The payloads that come before the error, and the error."""
    seen = []
    with pytest.raises(sl.CorruptRecord) as caught:
        seen.extend(records)
    return seen, caught.value


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]


def test_known_vectors(either_code, path):
    assert _core.masked_crc(b"123456789") == masked_crc(b"123456789") == 0xC78AB0E5
    hello, empty = "0500000000000000eab2043e68656c6c6fbb1f1c19", "000000000000000029039807d8ea82a2"
    assert write_file(path, [b"hello", b""]).read_bytes().hex() == hello + empty
    assert list(sl.read(path)) == [b"hello", b""]


def test_crc_at_any_length_and_alignment(either_code):
    data = memoryview(random.Random(0).randbytes(70_000))
    around_powers = [2**power * k + d for power in range(8, 15) for k in (1, 3) for d in (-1, 0, 1)]
    for size in [*range(300), *around_powers, 69_000]:
        part = data[size % 9 :][:size]
        assert _core.masked_crc(part) == masked_crc(part), size


@both_readers
@every_compression
@pytest.mark.parametrize("name", ["shard", "shard.gz"])
def test_compression_is_told_by_content(tmp_path, reader, compression, name):
    (tmp_path / name).write_bytes(COMPRESSORS[compression](framed(PAYLOADS)))
    assert list(reader(tmp_path / name)) == PAYLOADS


@both_readers
@pytest.mark.parametrize("magic", [b"\x1f\x8b\x08", b"\x78\x9c", b"\x78\x01", b"\x08\x1d"])
def test_a_plain_file_may_start_with_a_magic_number(path, reader, magic):
    payload = bytes(int.from_bytes(magic, "little"))
    assert write_file(path, [payload]).read_bytes().startswith(magic)
    assert list(reader(path)) == [payload]


@pytest.mark.parametrize("window_bits", [9, 12, 15])
@pytest.mark.parametrize("level", [0, 1, 9])
def test_any_zlib_settings(path, level, window_bits):
    path.write_bytes(zlib.compress(framed(PAYLOADS), level, window_bits))
    assert list(sl.read(path)) == PAYLOADS


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_members_may_part_anywhere(path, compression):
    data, compress = framed(PAYLOADS), COMPRESSORS[compression]
    for at in range(len(data) + 1):
        path.write_bytes(compress(data[:at]) + compress(b"") + compress(data[at:]))
        assert list(sl.read(path)) == PAYLOADS, at


def test_a_gzip_header_may_lie_across_two_reads(path, monkeypatch):
    head = b"\x1f\x8b\x08\x1e" + bytes(6) + b"\x04\0AB\0\0" + b"name\0" + b"comment\0"
    member = head + struct.pack("<H", zlib.crc32(head) & 0xFFFF)
    member += gzip.compress(framed(PAYLOADS))[10:]
    assert gzip.decompress(member) == framed(PAYLOADS)
    path.write_bytes(member * 4)
    for size in range(len(head) + 2, 2 * len(member)):
        monkeypatch.setattr(decompress, "_READ_BYTES", size)
        assert list(sl.read(path)) == PAYLOADS * 4, size


@both_readers
@every_compression
def test_records_larger_than_any_read(path, reader, compression):
    noise = random.Random(0).randbytes
    payloads = [noise(1_200_000), bytes(3_000_000), b"", noise(40_000), noise(40_000), b"end"]
    assert list(reader(write_file(path, payloads, compression))) == payloads


@both_readers
@every_compression
def test_empty_shards(tmp_path, reader, compression):
    (tmp_path / "a").touch()
    write_file(tmp_path / "b", [], compression)
    assert list(reader(tmp_path)) == []
    write_file(tmp_path / "ab", PAYLOADS, compression)
    assert list(reader(tmp_path)) == PAYLOADS


@both_readers
def test_plain_and_compressed_shards_mix(tmp_path, reader):
    for number, compression in enumerate(COMPRESSORS):
        write_file(tmp_path / str(number), PAYLOADS, compression)
    assert list(reader(tmp_path)) == PAYLOADS * 3


@both_readers
def test_a_plain_file_cut_at_every_length(path, reader):
    data = framed(PAYLOADS)
    for size in range(len(data)):
        path.write_bytes(data[:size])
        whole = sum(end <= size for end in STARTS[1:])
        if size in STARTS:  # nothing in the format can tell
            assert list(reader(path)) == PAYLOADS[:whole]
            continue
        seen, error = until_damage(reader(path))
        # A Loader finds the cut while it indexes, before the first batch.
        assert seen == (PAYLOADS[:whole] if reader is sl.read else [])
        assert (error.path, error.offset) == (str(path), STARTS[whole])
        assert str(error).startswith(f"{path}: record {whole} at byte {STARTS[whole]}: ")
        assert "cut short" in str(error) and REMEDY in str(error)


@both_readers
@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_compressed_file_cut_at_every_length(path, reader, compression):
    data = COMPRESSORS[compression](framed(PAYLOADS))
    for size in range(1, len(data)):
        path.write_bytes(data[:size])
        seen, error = until_damage(reader(path))
        whole = STARTS.index(error.offset)
        assert seen == PAYLOADS[: whole if reader is sl.read else len(seen)]
        assert str(error).startswith(f"{path}: record {whole} at byte {error.offset}: ")
        assert "cut short" in str(error) and REMEDY in str(error)
    assert whole == len(PAYLOADS)


@both_readers
@every_compression
def test_a_flipped_bit_in_each_byte_of_a_record(path, reader, compression):
    data = framed([*PAYLOADS, b"last"])
    start = STARTS[2]
    for at in range(start, STARTS[3]):
        path.write_bytes(COMPRESSORS[compression](flipped(data, at)))
        seen, error = until_damage(reader(path))
        assert seen == PAYLOADS[: 2 if reader is sl.read else min(2, len(seen))]
        assert (error.path, error.offset) == (str(path), start)
        part = "header" if at < start + 12 else "payload"
        assert str(error).startswith(f"{path}: record 2 at byte {start}: the {part} fails its CRC")
        assert REMEDY in str(error)


@pytest.mark.parametrize(("compression", "header_bytes"), [("gzip", 10), ("zlib", 2)])
def test_a_flipped_bit_in_the_compressed_bytes(path, compression, header_bytes):
    compressor = zlib.compressobj(0, wbits={"gzip": 31, "zlib": 15}[compression])
    data = compressor.compress(framed(PAYLOADS)) + compressor.flush()
    for at in range(header_bytes + 1, len(data)):  # a stored block's first byte has spare bits
        path.write_bytes(flipped(data, at))
        seen, error = until_damage(sl.read(path))
        assert seen == PAYLOADS[: len(seen)]
        assert str(error).startswith(f"{path}: ") and REMEDY in str(error)


@both_readers
@every_compression
@pytest.mark.parametrize("junk", [b"\n", bytes(64), b"junk after the end of it all"])
def test_junk_after_the_last_record(path, reader, compression, junk):
    path.write_bytes(COMPRESSORS[compression](framed(PAYLOADS)) + junk)
    _, error = until_damage(reader(path))
    assert (error.path, error.offset) == (str(path), STARTS[-1])


@every_compression
def test_damage_is_placed_deep_in_a_shard(path, compression):
    data = framed([bytes(984)]) * 3000
    for part, at in [("header", 2_500_003), ("payload", 2_500_500)]:
        path.write_bytes(COMPRESSORS[compression](flipped(data, at)))
        for reader in (loaded, sl.read):
            seen, error = until_damage(reader(path))
            assert f"record 2,500 at byte 2,500,000: the {part} fails" in str(error)
        assert len(seen) == 2500


def test_damage_found_by_a_worker_keeps_its_place(path):
    path.write_bytes(flipped(framed(PAYLOADS), STARTS[2] + 12))
    _, error = until_damage(loaded(path, workers=1))
    for copy in (error, pickle.loads(pickle.dumps(error))):
        assert (copy.path, copy.offset) == (str(path), STARTS[2])
        assert "the payload fails its CRC" in str(copy)


@both_readers
def test_another_format_is_shown_as_text(tmp_path, reader):
    path = tmp_path / "red\x1b[31m\udcff.csv"
    path.write_bytes(b"id,label\x1b[2J\n1,2\n3,4\n")
    _, error = until_damage(reader(path))
    assert "no TFRecord file" in str(error) and "id,label" in str(error)
    assert str(error).isprintable()
    assert error.path == str(path)


@both_readers
@every_compression
def test_framing_inside_a_payload_is_no_record(path, reader, compression):
    payloads = [framed(PAYLOADS), framed([framed(PAYLOADS)])]
    assert list(reader(write_file(path, payloads, compression))) == payloads


@every_compression
def test_max_record_bytes(path, compression):
    payloads = [b"small", random.Random(0).randbytes(100_000)]
    write_file(path, payloads, compression)
    for _ in ("without an index in the cache", "with one"):
        with pytest.raises(sl.Error, match=r"record 1 at byte 21 has 100,000 .*max_record_bytes"):
            list(loaded(path, options=sl.Options(max_record_bytes=99_999)))
        assert list(loaded(path, options=sl.Options(max_record_bytes=100_000))) == payloads


@both_readers
@pytest.mark.parametrize("length", [2**30 + 1, 2**32, 2**63, 2**64 - 1])
def test_an_absurd_length_is_refused_unread(path, reader, length):
    path.write_bytes(header(length) + b"data")
    with pytest.raises(sl.Error, match=f"record 0 at byte 0 has {length:,} bytes"):
        list(reader(path))


@pytest.mark.parametrize("size", [1, 5, 12, 13, 40, 97, 10_000])
def test_records_are_the_same_however_their_buffers_are_split(tmp_path, monkeypatch, size):
    payloads = [bytes([n]) * (n * 7 % 90) for n in range(60)]
    (path := tmp_path / "shard").write_bytes(b"".join(map(framing.frame, payloads)))
    monkeypatch.setattr(framing, "_WORTH_NO_COPY", 3)
    monkeypatch.setattr(decompress, "_BUFFER_BYTES", size)
    assert list(sl.read(path)) == payloads


def test_a_failed_read_comes_after_all_the_records_before_it(path):
    path.write_bytes(data := framed([bytes(100)] * 50))

    def contents():
        yield from (data[at : at + 50] for at in range(0, len(data), 50))
        raise sl.CorruptRecord("damaged", str(path), len(data))

    blocks, _ = until_damage(framing.blocks(framing.identify(str(path)), contents(), 100))
    assert b"".join(block for block, _ in blocks) == data
    assert len(blocks) < 20  # later buffers are walked together
