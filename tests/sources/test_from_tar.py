"""WebDataset shards read as tarfile and the webdataset library read them, and damage raises."""

import bz2
import gzip
import io
import lzma
import shutil
import subprocess
import tarfile
from functools import partial

import fsspec
import PIL.Image
import pytest

import shardline as sl
from shardline_workers.listing.matching import expand_braces
from shardline_workers.sources import Damage, Tars
from shardline_workers.storage import decompress, file_types
from support import batches, s3
from support.snappy import as_tensorflow
from support.tars import by_shardline, by_tarfile, tarred

running, server = s3.running, s3.server

FORMATS = {"ustar": tarfile.USTAR_FORMAT, "gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}
CODECS = {
    "none": bytes,
    "gzip": partial(gzip.compress, compresslevel=1),
    "bzip2": partial(bz2.compress, compresslevel=1),
    "xz": partial(lzma.compress, preset=0),
    "snappy": as_tensorflow,
}
CLS = {"cls": sl.Fixed("int64")}
LONG = "d" * 90 + "/" + "e" * 90
SAMPLE_BYTES = 2048  # of each sample from `numbered`


def numbered(numbers):
    for n in numbers:
        yield from [(f"{n:04}.cls", b"%d" % n), (f"{n:04}.txt", b"text %d" % n)]


TEN = tarred(numbered(range(10)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shard.tar"


def classes(files, **arguments):
    found = batches(sl.Dataset.from_tar(files, CLS), 7, **arguments)
    return [n for batch in found for n in batch["cls"].tolist()]


def listed(path):
    source = Tars((str(path),))
    return source, *source.manifest().shards


def index(files):
    source = Tars((str(files),))
    return [source.store_index(s, lambda _: None, False) for s in source.manifest().shards]


MEMBERS = [
    ("__meta__/0.json", b"{}"),
    ("folder.d", b"", tarfile.DIRTYPE),
    ("80.JPG", b"a" * 512),
    ("README", b"no extension"),
    ("._80.seg.png", b"macOS"),
    ("80.seg.png", b"b" * 513),
    ("80.link", b"", tarfile.SYMTYPE),
    ("80.hard", b"", tarfile.LNKTYPE),
    ("./a.b/c.txt", b""),
    ("./a.b/.hidden", b"skipped"),
    ("./a.b/c.tar", TEN),
    ("f/x.cls", b"1"),
    ("f/._x.txt", b"macOS"),
    ("f/.DS_Store", b"macOS"),
    ("f/x.txt", b"one"),
    ("g/.txt", b"a folder as the key"),
    (f"{LONG}.txt", b"long"),
    ("données/猫.txt", b"not ASCII"),
    ("caf\udce9.txt", b"not UTF-8"),
    ("__x.txt", b"no metadata"),
    ("80.jpg", b"the same key later"),
]
KEYS = ["80", "./a.b/c", "f/x", "g/", LONG, "données/猫", "caf\\xe9", "__x", "80"]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("kind", FORMATS)
def test_members_are_grouped_as_webdataset_groups_them(path, kind, codec, monkeypatch):
    monkeypatch.setattr(decompress, "_BUFFER_BYTES", 700)
    path.write_bytes(CODECS[codec](data := tarred(MEMBERS, FORMATS[kind])))
    assert list(by_shardline(path)) == by_tarfile(data)
    dataset = sl.Dataset.from_tar(path, {"key": sl.Fixed("str", key="__key__")})
    assert len(dataset) == len(KEYS)
    assert [key for batch in batches(dataset, 4) for key in batch["key"]] == KEYS


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the tar command")
@pytest.mark.parametrize("options", ["--format=gnu", "--format=pax", "--format=ustar", "-b128"])
def test_files_from_the_tar_command(tmp_path, path, options):
    names = [f"./{key}.{extension}" for key in ("a", LONG, "é") for extension in ("cls", "txt")]
    for number, name in enumerate(names):
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        file.write_text(str(number))
    subprocess.run(["tar", options, "-cf", path, *names], cwd=tmp_path, check=True)
    rows = [(row["__key__"], row["cls"], row["txt"]) for row in sl.Dataset.from_tar(path)]
    assert rows == [("./a", 0, "1"), (f"./{LONG}", 2, "3"), ("./é", 4, "5")]


def test_columns_are_inferred_from_extensions(path):
    PIL.Image.new("RGB", (6, 4)).save(png := io.BytesIO(), "png")
    members = {"cls": b"3\n", "txt": "é".encode(), "left.png": png.getvalue(), "json": b"{}"}
    path.write_bytes(tarred((f"a.{extension}", data) for extension, data in members.items()))
    (row,) = dataset = sl.Dataset.from_tar(path)
    assert dataset.features["cls"] == sl.Fixed("int64")
    assert row.pop("left.png").shape == (4, 6, 3)
    assert row == {"__key__": "a", "cls": 3, "json": b"{}", "txt": "é"}


def test_numbers_are_parsed_from_text(path):
    path.write_bytes(tarred([("a.y", b"1"), ("b.y", b" -25e-1\n"), ("c.y", b"cat")]))
    dataset = sl.Dataset.from_tar(path, {"score": sl.Fixed("float32", key="y")})
    (batch,) = batches(dataset, 3, skip_errors=1)
    assert batch["score"].tolist() == [1, -2.5]
    with pytest.raises(sl.SchemaError, match=r"record 2 at byte 2,048: .*'y'.* not .* number.*cat"):
        list(dataset)
    with pytest.raises(sl.SchemaError, match="record 1 at byte 1,024"):
        list(sl.Dataset.from_tar(path, {"y": sl.Fixed("int64")}))


def test_a_sample_that_lacks_a_member_is_bad_unless_there_is_a_default(path):
    path.write_bytes(tarred(m for m in numbered(range(3)) if m[0] != "0001.cls"))
    message = (
        r"record 1 at byte 2,048: .*'cls'.* the sample '0001' has only the members 'txt'.*default"
    )
    with pytest.raises(sl.SchemaError, match=message):
        list(sl.Dataset.from_tar(path))
    assert classes(path, skip_errors=1) == [0, 2]
    rows = sl.Dataset.from_tar(path, {"cls": sl.Fixed("int64", default=-1)})
    assert [row["cls"] for row in rows] == [0, -1, 2]
    source = Tars((str(path),))
    (hint,) = source.schema(source.manifest()).hints
    assert "Only 2 of 3 samples have the member 'cls'" in hint and "default=-1" in hint


def test_a_member_that_comes_twice_is_a_bad_record_and_is_not_copied(path):
    path.write_bytes(tarred([*numbered([0, 1]), ("0001.CLS", b"7"), *numbered([2])]))
    with pytest.raises(sl.CorruptRecord, match=r"record 1 at byte 2,048: .*'cls' twice"):
        classes(path)
    assert classes(path, skip_errors=1) == [0, 2]
    damage, copy = scanned(path)
    assert damage == [(1, 2048, "duplicate", 3072)]
    assert copy == by_tarfile(tarred(numbered([0, 2])))


def scanned(path):
    """The damage, and the samples that tarfile finds in the copy."""
    source, shard = listed(path)
    found = list(source.scan(shard, (read := []).append))
    assert sum(read) == shard.size
    damage = [(f.record, f.offset, f.kind, f.lost_bytes) for f in found if isinstance(f, Damage)]
    path.write_bytes(copy := b"".join(f.data for f in found if not isinstance(f, Damage)))
    assert list(by_shardline(path)) == by_tarfile(copy)
    return damage, by_tarfile(copy)


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_every_cut_before_the_whole_end_marker_is_one_bad_record(path, codec):
    data = tarred(numbered(range(3)))
    for size in range(256, 3 * SAMPLE_BYTES + 1024, 256):
        path.write_bytes(CODECS[codec](data[:size]))
        whole = min(2, max(0, size - 512) // SAMPLE_BYTES)
        place = f"shard.tar: record {whole} at byte {whole * SAMPLE_BYTES:,}: .* cut short"
        with pytest.raises(sl.CorruptRecord, match=place):
            list(by_shardline(path))
        with pytest.raises(sl.CorruptRecord, match=place):
            len(sl.Dataset.from_tar(path, CLS))
        if whole and size % 1024 == 0:
            assert classes(path, skip_errors=1) == list(range(whole))


def test_a_cut_in_the_padding_loses_nothing(tmp_path):
    for number in range(2):
        (tmp_path / f"{number}.tar").write_bytes(TEN[: 10 * SAMPLE_BYTES + 1027])
    assert classes(tmp_path) == 2 * list(range(10))


def test_a_gzip_without_its_trailer(path):
    path.write_bytes(gzip.compress(TEN)[:-8])
    with pytest.raises(sl.CorruptRecord, match=r"record 9 .* gzip stream is cut short"):
        classes(path)


def overwritten(data, at, new):
    return data[:at] + new + data[at + len(new) :]


AT = 4 * SAMPLE_BYTES + 1024  # the second member of sample 4
DAMAGED = {
    "checksum": (overwritten(TEN, AT, b"1"), 4, AT, "fails its checksum"),
    "zeroed header": (overwritten(TEN, AT, bytes(512)), 4, AT, "more follows at byte 9,728"),
    "zeroed members": (overwritten(TEN, AT, bytes(4096)), 4, AT, "more follows at byte 13,312"),
    "zeroed end": (TEN[:AT].ljust(len(TEN), b"\0"), 4, AT, "more zeros follow"),
    "joined": (TEN + TEN, 9, 10 * SAMPLE_BYTES, "tar --concatenate"),
}


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("what", DAMAGED)
def test_damage_that_tarfile_takes_for_the_end_raises(path, what, codec):
    data, record, offset, problem = DAMAGED[what]
    path.write_bytes(CODECS[codec](data))
    message = f"shard.tar: record {record} at byte {offset:,}: .*{problem}"
    with pytest.raises(sl.CorruptRecord, match=message) as raised:
        classes(path, skip_errors=100)
    assert raised.value.offset == offset
    (damage,), copy = scanned(path)
    assert damage[:2] == (record, record * SAMPLE_BYTES)
    assert copy == by_tarfile(TEN)[:record]


@pytest.mark.parametrize("at", [AT, 127 * SAMPLE_BYTES + 1024], ids=["in a range", "at its end"])
def test_a_member_that_is_zeroed_after_indexing_raises(path, at):
    path.write_bytes(data := tarred(numbered(range(140))))
    index(path)
    path.write_bytes(overwritten(data, at, bytes(1024)))
    with pytest.raises(sl.CorruptRecord, match=r"shard\.tar: record \d+ at byte"):
        classes(path)


def test_a_damaged_pax_record_and_a_sparse_file_raise(path):
    data = tarred([*numbered([0]), ("é.cls", b"1")])
    path.write_bytes(data.replace(b"15 path=", b"14 path="))
    with pytest.raises(sl.CorruptRecord, match=r"at byte 2,048: .*damaged PAX record"):
        classes(path)
    path.write_bytes(tarred([("a.cls", b"1", tarfile.GNUTYPE_SPARSE)]))
    with pytest.raises(sl.CorruptRecord, match="without --sparse"):
        classes(path)


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_max_record_bytes_holds_with_and_without_an_index(path, codec):
    path.write_bytes(CODECS[codec](tarred([*numbered([0, 1]), ("0001.bin", bytes(9000))])))
    for _ in range(2):
        with pytest.raises(sl.Error, match=r"record 1 at byte 2,048 has .* limit is 5,000"):
            classes(path, options=sl.Options(max_record_bytes=5000))
        index(path)


def test_a_scan_reports_a_sample_over_the_limit(path):
    (entry := tarfile.TarInfo("huge.bin")).size = 2**34  # too large for an octal field
    path.write_bytes(TEN[:SAMPLE_BYTES] + entry.tobuf(tarfile.GNU_FORMAT))
    assert scanned(path) == ([(1, SAMPLE_BYTES, "too-long", 512)], by_tarfile(TEN)[:1])


def test_large_members_are_passed_over_when_counting(path):
    members = [
        (f"{n}.{own}", bytes(size)) for n in range(14) for own, size in [("a", 99_999), ("b", 1)]
    ]
    path.write_bytes(tarred((f"é{name}", data) for name, data in members))
    dataset = sl.Dataset.from_tar(path)
    assert len(dataset) == 14 and dataset[13]["__key__"] == "é13"


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])
def test_indexed_shards_are_read_as_shuffled_ranges(tmp_path, codec, remote):
    url = f"memory://bucket{tmp_path}" if remote else str(tmp_path)
    for number, own in enumerate([range(300), [], range(300, 340)]):
        with fsspec.open(f"{url}/part-{number}.tar", "wb") as file:
            file.write(CODECS[codec](tarred(numbered(own))))
    source = Tars((url,))
    assert source.manifest().streamed == (remote or codec == "gzip")
    assert classes(url) == list(range(340))
    assert [(own.built, own.records) for own in index(url)] == [(True, 300), (True, 0), (True, 40)]
    assert [(own.built, bool(own.checkpoints)) for own in index(url)] == 3 * [
        (False, codec == "gzip")
    ]
    assert not source.manifest().streamed
    shuffled = classes(url, shuffle=32)
    assert shuffled != sorted(shuffled) == list(range(340))


def test_a_folder_gives_its_tar_files_whatever_their_names(tmp_path):
    (tmp_path / "0.tar").write_bytes(tarred(numbered([0])))
    (tmp_path / "1.tgz").write_bytes(gzip.compress(tarred(numbered([1]))))
    (tmp_path / "2.tar.xz").write_bytes(CODECS["xz"](tarred(numbered([2]))))
    (tmp_path / "0.parquet").write_bytes(b"PAR1\x15\x04" + bytes(40) + b"PAR1")
    (tmp_path / "0_stats.json").write_text("{}")
    assert classes(tmp_path) == [0, 1, 2]
    (tmp_path / "3.tar").touch()
    with pytest.raises(sl.Error, match=r"3\.tar is empty"):
        classes(tmp_path)
    assert len(sl.Dataset.from_tar(tmp_path, partial=True)) == 3


def test_an_unpacked_copy_of_a_tgz_is_not_read_too(tmp_path):
    (tmp_path / "0.tar").write_bytes(TEN)
    (tmp_path / "0.tgz").write_bytes(gzip.compress(TEN))
    with pytest.raises(sl.Error, match=r"0\.tgz"):
        classes(tmp_path)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy"])
def test_the_first_bytes_show_a_tar_file(codec):
    assert file_types.format_of(CODECS[codec](TEN)[:512]) == "tar"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a-{08..10}.tar", "a-08.tar a-09.tar a-10.tar"),
        ("{10..9}{x,}", "10x 10 9x 9"),
        ("{a,{b,c}}", "a b c"),
        ("{a}{1..}", "{a}{1..}"),
    ],
)
def test_braces_expand_as_in_a_shell(name, expected):
    assert expand_braces(name) == expected.split()


def test_every_name_in_braces_must_exist_unless_a_file_has_the_braces(tmp_path):
    for number in range(3):
        (tmp_path / f"t-{number:03}.tar").write_bytes(tarred(numbered([number])))
    assert classes(tmp_path / "t-{001..002}.tar") == [1, 2]
    with pytest.raises(FileNotFoundError, match=r"t-003\.tar"):
        classes(tmp_path / "t-{000..003}.tar")
    (tmp_path / "t-{001..002}.tar").write_bytes(tarred(numbered([7])))
    assert classes(tmp_path / "t-{001..002}.tar") == classes(tmp_path / "t-{001..002}*") == [7]


def test_braces_name_http_urls(server):
    (folder := server.root / "bucket/braces").mkdir(parents=True)
    for number in range(2):
        (folder / f"t-{number}.tar").write_bytes(tarred(numbered([number])))
    assert classes(f"{server.endpoint}/bucket/braces/t-{{0..1}}.tar") == [0, 1]
    with pytest.raises(FileNotFoundError, match=r"t-2\.tar"):
        classes(f"{server.endpoint}/bucket/braces/t-{{0..2}}.tar")


def test_files_in_a_folders_own_order_get_the_remedy(tmp_path):
    members = [("0.txt", b"a"), ("1.txt", b"b"), ("0.cls", b"0"), ("1.cls", b"1")]
    (tmp_path / "a.tar").write_bytes(tarred(members))
    with pytest.raises(sl.SchemaError, match=r"only the members 'txt' .*tar --sort=name"):
        sl.Dataset.from_tar(tmp_path).head()
