"""Which files a path names."""

import os

import pytest

import shardline as sl
from shardline import tf1
from shardline_workers.mix import parts_of
from support import ID, batches, ids, write_file
from support.commands import run_json
from support.framed import loaded
from support.inference import picture


def make(folder, *names):
    """Shards whose one record is their name."""
    for name in names:
        write_file(folder / name, [os.fsencode(name)])


def names(files):
    return [os.fsdecode(payload) for payload in sl.read(files)]


def test_a_names_matches_come_sorted_and_each_file_once(tmp_path, monkeypatch):
    make(tmp_path, "b", "a2", "a10", "deep/er/c")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert names(["b", tmp_path / "a*", "./a2", "~/b*"]) == ["b", "a10", "a2"]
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


def test_a_git_annex_link_without_its_contents(tmp_path):
    (tmp_path / "shard").symlink_to(".git/annex/objects/Xx/Yy/SHA256E-s1--00/SHA256E-s1--00")
    with pytest.raises(sl.Error, match="git annex get"):
        names(tmp_path)


@pytest.mark.parametrize("prefix", ["train", "_train", ".train", "train[0]", "train.json"])
def test_a_writers_path_opens_its_set(tmp_path, prefix):
    make(tmp_path, f"{prefix}-extra-00000-of-00001", f"{prefix}-00000-of-00002.idx")
    with sl.Writer(tmp_path / prefix, shards=2) as writer:
        writer.write(b"a")
        writer.write(b"b")
    assert names(tmp_path / prefix) == ["a", "b"]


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


def test_a_list_is_read_in_its_order(tmp_path):
    paths = [write_file(tmp_path / f"day_{day}", [{"id": day}]) for day in range(12)]
    assert ids(batches(sl.Dataset(paths), 5)) == list(range(12))
    assert [row["id"] for row in sl.Dataset(paths[::-1]).head(3)] == [11, 10, 9]
    assert [line["path"] for line in run_json("cat", *paths)] == list(map(str, paths))
    assert [shard.path for shard in sl.inspect(paths).shards] == list(map(str, paths))


def test_a_python_set_has_no_order_so_it_is_sorted(tmp_path):
    make(tmp_path, *"abcdefgh")
    assert names({tmp_path / name for name in "abcdefgh"}) == list("abcdefgh")


@pytest.mark.parametrize("twice", [["a", "./a"], ["a*", "a*"], ["in", "in/"], ["set", "set"]])
def test_the_same_name_twice_is_refused(tmp_path, monkeypatch, twice):
    make(tmp_path, "a", "b", "in/c", "set-00000-of-00001")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sl.Error, match=r"2 times.*Remove the repeats.*sl\.Mix"):
        names([twice[0], "b", twice[1]])


@pytest.mark.parametrize(
    "dataset",
    [
        lambda files: sl.Dataset(files, ID),
        sl.Dataset.from_records,
        lambda files: sl.Dataset.from_fixed(files, 1, {"id": sl.Raw("uint8", ())}),
    ],
)
def test_a_source_in_sorted_order(tmp_path, dataset):
    def source(files):
        return parts_of(dataset(files))[0][0].source

    def listed(source):
        return [os.path.basename(shard.path) for shard in source.manifest().shards]

    several, one = source([tmp_path / "[bd]", tmp_path / "c", tmp_path / "a"]), source(tmp_path)
    in_sorted_order = several.in_sorted_order()  # before there is anything to read
    assert one.in_sorted_order() is one
    make(tmp_path, *"abcd")
    assert (listed(several), listed(in_sorted_order)) == (list("bdca"), list("abcd"))


def test_tf1_sorts_its_matches_and_queues_a_name_as_often_as_it_is_given(tmp_path):
    make(tmp_path, "a", "b")
    a, b = str(tmp_path / "a"), str(tmp_path / "b")
    assert tf1.match_filenames_once([b, tmp_path / "a*", b]) == [a, b]
    queue, reader = tf1.FIFOQueue(3, "string"), tf1.TFRecordReader()
    for path in (b, a, b):
        queue.enqueue(path)
    assert [reader.read(queue)[1] for _ in range(3)] == [b"b", b"a", b"b"]


@pytest.mark.parametrize("pattern", ["dt=*", "dt=*/", "*/", "*", "**", "**/part-*", "*/part-*"])
def test_a_pattern_may_match_folders_but_not_temporary_ones(tmp_path, pattern):
    make(tmp_path, "dt=1/part-0", "dt=2/part-0", "dt=2/_temporary/0/attempt_1/part-0")
    make(tmp_path, "_temporary/part-0", "beam-temp-part-1f/part-0", "dt=1.bak/part-0")
    (tmp_path / "dt=3").mkdir()
    (tmp_path / "dt=3/_SUCCESS").touch()
    assert names(f"{tmp_path}/{pattern}") == ["dt=1/part-0", "dt=2/part-0"]
    notes = " ".join(sl.inspect(f"{tmp_path}/{pattern}").notes)
    assert f"temporary folders and backups: {tmp_path}/" in notes


def test_a_temporary_folder_is_read_only_by_name(tmp_path):
    make(tmp_path, "part-0", "beam-temp-part-1f/part-0")
    assert names(tmp_path) == ["part-0"]
    assert names(tmp_path / "beam-temp-*/*") == ["beam-temp-part-1f/part-0"]


def test_a_pattern_that_matches_both_shards_and_folders_of_shards(tmp_path):
    make(tmp_path, "day-1", "day-2/part-0")
    with pytest.raises(sl.Error, match=r"also folders of shards: day-2/\. .*day-\*/'"):
        names(tmp_path / "day-*")
    assert names(f"{tmp_path}/day-*/") == ["day-2/part-0"]


def test_a_copy_of_a_folder_is_not_read_along_with_it(tmp_path):
    make(tmp_path, "day/0/part", "day (1)/0/part")
    with pytest.raises(sl.Error, match=r"day \(1\)/0 is named like a copy"):
        names(tmp_path / "**")


@pytest.mark.parametrize("name", ["1.png", "cat/1.png"])
def test_a_folder_of_images_names_from_images(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(picture())
    with pytest.raises(sl.Error, match=r"Dataset\.from_images"):
        batches(tmp_path, 1)
