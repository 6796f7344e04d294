"""Which files a path names."""

import os

import pytest

import shardline as sl
from framed import COMPRESSORS, loaded
from support import write_file


def make(folder, *names):
    """Shards whose one record is their name."""
    for name in names:
        write_file(folder / name, [os.fsencode(name)])


def names(files):
    return [os.fsdecode(payload) for payload in sl.read(files)]


def test_files_come_sorted_and_once(tmp_path, monkeypatch):
    make(tmp_path, "b", "a2", "a10", "deep/er/c")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert names(["b", tmp_path / "a*", "./a2", "~/b"]) == ["a10", "a2", "b"]
    assert names("*") == names(f"file://{tmp_path}/*") == ["a10", "a2", "b"]
    assert names("**/c") == names("deep/er") == names("./deep/**") == ["deep/er/c"]
    assert names(b"b") == names(tmp_path.glob("b")) == ["b"]


def test_odd_names_are_taken_literally(tmp_path):
    make(tmp_path, "run[1]/a*b", "run[1]/axb", "run[1]/\udcff é")
    assert names(tmp_path / "run[1]/a*b") == ["run[1]/a*b"]
    assert list(loaded(tmp_path / "run[1]")) == [
        b"run[1]/a*b",
        b"run[1]/axb",
        b"run[1]/\xff \xc3\xa9",
    ]


def test_brackets_are_literal_where_a_name_has_them(tmp_path):
    make(tmp_path, "run[1]/数据 [v2]-0", "run1/数据 v-0", "part-0", "part-1", "part-2")
    assert names(tmp_path / "run[1]/数据 [v2]-*") == ["run[1]/数据 [v2]-0"]
    assert names(tmp_path / "part-[01]") == ["part-0", "part-1"]


@pytest.mark.parametrize(
    ("shards", "listed"),
    [
        (["train-0", "train-1", "test-0"], "several splits: *test*, *train*."),
        (["x_val.tfrecord", "x_train.tfrecord"], "several splits: *train*, *val*."),
        (["train/0", "eval/0"], "several splits: eval/, train/."),
        (["0", "more/of/them"], "shards of its own, and more in subfolders: more/."),
        (["only/0"], "its shards in a subfolder: only/."),
    ],
)
def test_a_folder_with_several_splits_lists_them(tmp_path, shards, listed):
    make(tmp_path, *shards)
    with pytest.raises(sl.Error) as caught:
        names(tmp_path)
    assert f"{tmp_path} holds {listed} Name one" in str(caught.value)
    assert names(tmp_path / "**") == sorted(shards)


def test_what_only_looks_like_another_split(tmp_path):
    make(tmp_path, "latest-0", "pretrained-0", "train-0", "_temporary/0/train-1")
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures" / "cat.png").write_bytes(b"no records in here")
    assert names(tmp_path) == ["latest-0", "pretrained-0", "train-0"]


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_shard_named_like_a_sidecar_is_not_dropped_silently(tmp_path, caplog, compression):
    make(tmp_path, "part-0")
    write_file(tmp_path / "part-1.txt", [b"record"], compression)
    for name in ("_SUCCESS", "SHA256SUMS", "part-0.spec", "label_map.pbtxt", "SOURCES.tsv"):
        (tmp_path / name).write_text("notes about the data")
    assert names(tmp_path) == ["part-0"]
    (warning,) = caplog.messages
    assert f"may hold records: {tmp_path}/part-1.txt. " in warning


def test_a_git_annex_link_without_its_contents(tmp_path):
    (tmp_path / "shard").symlink_to(".git/annex/objects/Xx/Yy/SHA256E-s1--00/SHA256E-s1--00")
    with pytest.raises(sl.Error, match="git annex get"):
        names(tmp_path)


def test_sidecars_are_left_out_unless_asked_for(tmp_path):
    shards = ["license.tfrecord", "part-0", "readme.tfrecord-00000-of-00001"]
    make(tmp_path, *shards, "_SUCCESS", ".part-0.crc", "part-0.idx", "README", "LICENSE.txt")
    make(tmp_path, "info.json", "stats.pb")
    assert names(tmp_path) == names(tmp_path / "*") == shards
    assert names(tmp_path / "part-*") == ["part-0"]
    assert names(tmp_path / "stats.pb") == names(tmp_path / "*.pb") == ["stats.pb"]
    assert names(tmp_path / "_*") == ["_SUCCESS"]


@pytest.mark.parametrize("prefix", ["train", "_train", ".train", "train[0]", "train.json"])
def test_a_writers_path_opens_its_set(tmp_path, prefix):
    make(tmp_path, f"{prefix}-extra-00000-of-00001", f"{prefix}-00000-of-00002.idx")
    with sl.Writer(tmp_path / prefix, shards=2) as writer:
        writer.write(b"a")
        writer.write(b"b")
    assert names(tmp_path / prefix) == ["a", "b"]


def test_a_set_with_a_shard_missing(tmp_path):
    make(tmp_path, "train-00000-of-00003", "train-00002-of-00003")
    with pytest.raises(sl.Error, match=r"not one whole set.*00002-of-00003\. .*train-\*"):
        names(tmp_path / "train")
    assert len(names(tmp_path / "train-*")) == 2


@pytest.mark.parametrize("reader", [sl.read, loaded])
@pytest.mark.parametrize("pattern", ["trian-*", "absent", "absent/deeper/*"])
def test_a_pattern_that_matches_nothing(tmp_path, reader, pattern):
    make(tmp_path, "train-0")
    with pytest.raises(sl.Error) as caught:
        list(reader([tmp_path / "train-0", tmp_path / pattern]))
    assert f"'{tmp_path / pattern}': {tmp_path} holds train-0. Check" in str(caught.value)


def test_no_files_at_all(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds nothing"):
        names(tmp_path)
    with pytest.raises(sl.Error, match="list of files is empty"):
        names([])


def test_a_broken_link_is_not_passed_over(tmp_path):
    make(tmp_path, "a")
    (tmp_path / "b").symlink_to("gone")
    with pytest.raises(sl.Error, match=r"/b: No such file.*Check that it exists"):
        names(tmp_path)


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(sl.Error, match="pipe is no regular file"):
        names(tmp_path / "pipe")


@pytest.mark.parametrize("ending", ["", ".tfrecord.gz"])
def test_a_folder_that_lacks_shards_of_a_set_is_not_read_silently(tmp_path, caplog, ending):
    for number in range(3):
        write_file(tmp_path / f"part-{number:05}-of-00003{ending}", [b"x"])
    assert (len(list(sl.read(tmp_path))), caplog.text) == (3, "")
    (tmp_path / f"part-00001-of-00003{ending}").unlink()
    assert (len(list(sl.read(tmp_path / "part-*"))), caplog.text) == (2, "")
    assert len(list(sl.read(tmp_path))) == 2
    assert "only 2 of the 3 shards" in caplog.text
