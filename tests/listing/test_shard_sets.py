"""Sets of shards named -of-N: missing and empty shards, older sets, copies and downloads."""

import os
import shutil
from pathlib import Path

import pytest

import shardline as sl
from shardline import tf1
from support import ID, batches, ids, write_file
from support.commands import run, run_json
from support.inference import run_snippet

FORMS = [
    ("train-{:05}-of-00004", 0),
    ("train-{:05}-of-00004", 1),
    ("train-{}-of-4.tfrecord", 1),
    ("c4-train.{:03}-of-00004.tfrecord.gz", 0),
    ("shard_{:02}_of_04", 0),
    ("train-{0:05}-of-00004-{0}e7.tfrec", 0),
]
UNFINISHED = [".tmp", "_.gstmp", ".part", ".crdownload", ".6eF5b5da", ".0a1b2c3d", "._COPYING_"]
COPIES = ["{} (1){}", "{} copy{}", "{} - Copy (2){}", "Copy of {}{}", "{}{}.bak", "{}{}~"]
LEFTOVERS = [*(f"{{}}{{}}{ending}" for ending in UNFINISHED), *COPIES, "{} (1){}.part"]
ONLY_LIKE_COPIES = ["{}{}.1", "{} 2{}"]


def numbered(folder, form="train-{:05}-of-00004", first=0):
    """Four shards, with the ids 0 to 3."""
    return [write_file(folder / form.format(first + n), [{"id": n}]) for n in range(4)]


def written(prefix, shards, records, compression=None):
    with sl.Writer(prefix, shards, compression) as writer:
        for number in range(records):
            writer.write({"id": number})
    return list(map(Path, writer.paths))


def read(files, **arguments):
    return sorted(ids(batches(sl.Dataset(files, ID, **arguments), 8)))


def renamed(path, form):
    return path.with_name(form.format(path.stem, path.suffix))


@pytest.mark.parametrize(("form", "first"), FORMS)
@pytest.mark.parametrize("lost", [0, 2, 3])
def test_a_missing_shard_raises_unless_it_is_left_out_on_purpose(tmp_path, form, first, lost):
    paths = numbered(tmp_path, form, first)
    assert read(tmp_path) == [0, 1, 2, 3]
    paths.pop(lost).unlink()
    rest = sorted({0, 1, 2, 3} - {lost})
    for files in (tmp_path, tmp_path / "*of*", tmp_path / "**"):
        with pytest.raises(FileNotFoundError, match=r"lacks 1 of its 4 shards.*partial=True"):
            read(files)
        assert read(files, partial=True) == rest
    assert read(paths) == rest


def test_a_set_without_its_first_or_last_shard_names_both(tmp_path):
    numbered(tmp_path, first=1)[3].unlink()
    with pytest.raises(sl.Error, match=r"train-00000-of-00004 \(or train-00004-of-00004, if"):
        read(tmp_path)


def test_a_pattern_needs_only_the_shards_that_it_would_match(tmp_path):
    paths = numbered(tmp_path)
    assert read(tmp_path / "train-0000[1-9]-*") == [1, 2, 3]
    paths[3].unlink()
    assert read(tmp_path / "train-0000[0-2]-*") == [0, 1, 2]
    with pytest.raises(sl.Error, match="train-00003-of-00004"):
        read(tmp_path / "train-0000[23]-*")


@pytest.mark.parametrize(
    ("suffix", "name"), [("", "x.rec"), ("", "x.rec@4"), (".gz", "x.rec"), (".gz", "x.rec@4.gz")]
)
def test_a_set_by_its_prefix_or_its_count(tmp_path, suffix, name):
    paths = numbered(tmp_path, "x.rec-{:05}-of-00004" + suffix)
    assert read(tmp_path / name) == [0, 1, 2, 3]
    with pytest.raises(sl.Error, match="no shard matches"):
        read(tmp_path / "x.rec@5")
    paths[1].unlink()
    with pytest.raises(sl.Error, match=paths[1].name):
        read(tmp_path / name)
    assert read(tmp_path / name, partial=True) == [0, 2, 3]


def test_a_set_may_be_spread_over_folders_but_each_partition_needs_its_own(tmp_path):
    (tmp_path / "b").mkdir()
    for path in numbered(tmp_path / "a")[2:]:
        shutil.move(path, tmp_path / "b")
    assert read(tmp_path / "*/train-*") == read([tmp_path / "a", tmp_path / "b"]) == [0, 1, 2, 3]
    numbered(tmp_path / "a")
    with pytest.raises(sl.Error, match=r"/b/train-.* lacks 2"):
        read(tmp_path / "*/train-*")


def test_every_reader_checks_and_has_a_way_to_take_a_part(tmp_path):
    numbered(tmp_path)[1].unlink()
    size, byte = len(next(tmp_path.iterdir()).read_bytes()), {"id": sl.Raw("uint8", ())}
    for count in (
        lambda **given: len(list(sl.read(tmp_path, **given))),
        lambda **given: len(sl.Dataset.from_records(tmp_path, **given).head()),
        lambda **given: len(sl.Dataset.from_fixed(tmp_path, size, byte, **given).head()),
        lambda **given: sl.inspect(tmp_path, **given).records,
    ):
        with pytest.raises(sl.Error, match="train-00001-of-00004"):
            count()
        assert count(partial=True) == 3
    with pytest.raises(sl.Error, match="list the files"):
        tf1.match_filenames_once(tmp_path / "train-*")
    with pytest.raises(TypeError, match="partial must be True or False"):
        sl.Dataset(tmp_path, partial="no")
    summary = sl.inspect(tmp_path, partial=True)
    assert "train-00001-of-00004" in summary.notes[0]
    assert run_snippet(summary)["id"].tolist() == [0, 2, 3]


@pytest.mark.parametrize("command", ["cat", "inspect", "index", "verify", "convert -o out"])
def test_the_commands_report_a_missing_shard(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    numbered(tmp_path / "data")[1].unlink()
    assert "train-00001-of-00004" in run(*command.split(), "data", code=1).output
    run(*command.split(), "data", "--partial")


def test_the_trainer_gets_the_error_from_the_worker_that_lists(tmp_path):
    numbered(tmp_path)[1].unlink()
    with pytest.raises(FileNotFoundError, match="train-00001-of-00004"):
        batches(sl.Dataset(tmp_path / "train-*", ID), 2, workers=1)


@pytest.mark.parametrize("older", ["train-00000-of-00001", "train-00001-of-00002.gz"])
def test_an_older_set_is_refused(tmp_path, older):
    numbered(tmp_path)
    write_file(tmp_path / older, [{"id": 0}])
    for files in (tmp_path, tmp_path / "train-*"):
        with pytest.raises(sl.Error, match=r"several sets.*Remove the older set"):
            read(files, partial=True)
    assert read(tmp_path / "train@4") == read(tmp_path / "*-of-00004") == [0, 1, 2, 3]
    (report,) = run_json("verify", tmp_path, code=1)
    assert "ambiguous" in [damage["kind"] for damage in report["damage"]]


@pytest.mark.parametrize(
    "suffixes", [(".en", ".de"), ("-abc1.tfrecord", "-def4.tfrecord"), (".tfrecord", ".tfrecords")]
)
def test_sets_that_differ_only_in_their_suffix_are_read_only_by_name(tmp_path, suffixes):
    for number, suffix in enumerate(suffixes):
        write_file(tmp_path / f"x-0-of-1{suffix}", [{"id": number}])
    with pytest.raises(sl.Error, match="several sets of the same name and count"):
        read(tmp_path, partial=True)
    assert read([tmp_path / f"*{suffix}" for suffix in suffixes]) == [0, 1]


@pytest.mark.parametrize("form", ["t-{}-of-4", "t-{}-of-4.tfrecord", "part-{}", "{}.tfrecord"])
@pytest.mark.parametrize("leftover", LEFTOVERS + ONLY_LIKE_COPIES)
def test_a_copy_or_download_beside_its_shard_is_passed_over_and_reported(tmp_path, form, leftover):
    paths = numbered(tmp_path, form)
    copy = shutil.copy(paths[1], renamed(paths[1], leftover))
    assert read(tmp_path) == read(tmp_path / "*") == [0, 1, 2, 3]
    assert read([*paths, copy]) == [0, 1, 1, 2, 3]
    (report,) = run_json("verify", tmp_path)
    assert report["notes"] == sl.inspect(tmp_path).notes
    assert str(copy) in report["notes"][0]


@pytest.mark.parametrize("leftover", LEFTOVERS + ONLY_LIKE_COPIES)
def test_a_copy_or_download_does_not_replace_a_shard_of_a_set(tmp_path, leftover):
    paths = numbered(tmp_path, "t-{}-of-4.tfrecord")
    paths[1].rename(renamed(paths[1], leftover))
    with pytest.raises(sl.Error, match=paths[1].name):
        read(tmp_path)
    assert read(tmp_path, partial=True) == [0, 2, 3]


@pytest.mark.parametrize("ending", UNFINISHED)
def test_an_unfinished_download_shows_that_a_shard_is_missing_or_empty(tmp_path, ending):
    shard = numbered(tmp_path, "{}.tfrecord")[1]
    os.truncate(shard.rename(f"{shard}{ending}"), 0)
    with pytest.raises(sl.Error, match=r"1\.tfrecord is missing, and .* unfinished download"):
        read(tmp_path)
    assert read(tmp_path, partial=True) == [0, 2, 3]
    shard.touch()
    with pytest.raises(sl.Error, match=r"1\.tfrecord is empty, and"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "other"),
    [("a.rec", "a (1).rec"), ("a.rec", "a.rec.gz"), ("a-0-of-1", "a-0-of-1.new")],
)
def test_a_copy_that_differs_is_refused(tmp_path, name, other):
    write_file(tmp_path / name, [{"id": 0}])
    write_file(tmp_path / other, [{"id": 1}])
    with pytest.raises(sl.Error, match=f"named like a copy of {name}, but their bytes differ"):
        read(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["data", "data.1"],
        ["data (1).rec", "data (2).rec"],
        ["log", "log.20240101"],
        ["part-0.a1b2c3d4", "part-1.deadbeef"],
        ["x-0-of-2", "x-1-of-2.gz"],
        ["scene-5-of-3", "scene-7-of-3"],
    ],
)
def test_shards_that_only_look_like_leftovers_or_sets(tmp_path, names):
    for number, name in enumerate(names):
        write_file(tmp_path / name, [{"id": number}])
    assert read(tmp_path) == [0, 1]


def test_a_pattern_may_ask_for_such_names(tmp_path):
    numbered(tmp_path, "{}.part")
    with pytest.raises(sl.Error, match="unfinished download"):
        read(tmp_path)
    assert read(tmp_path / "*.part") == [0, 1, 2, 3]


@pytest.mark.parametrize(("records", "compression"), [(40, None), (4, "gzip")])
def test_an_empty_shard_that_no_writer_would_leave(tmp_path, records, compression):
    paths = written(tmp_path / "train", 4, records, compression)
    os.truncate(paths[3], 0)
    with pytest.raises(sl.Error, match=r"00003-of-00004 is empty.*partial=True"):
        read(tmp_path / "train-*")
    assert read(paths) == read(tmp_path, partial=True) == [n for n in range(records) if n % 4 < 3]
    (report,) = run_json("verify", tmp_path, code=1)
    assert [(d["kind"], d["path"]) for d in report["damage"]] == [("empty", str(paths[3]))]


def test_the_empty_shards_of_a_small_dataset_are_only_reported(tmp_path):
    paths = written(tmp_path / "train", 4, 3)
    assert read(tmp_path) == [0, 1, 2]
    assert sl.inspect(tmp_path).notes == [f"{paths[3]} is empty."]
    assert run("verify", tmp_path).stdout.startswith(f"Note: {paths[3]} is empty.\n")


@pytest.mark.parametrize("form", ["part-{}.tfrecord", "part-r-{:05}"])
@pytest.mark.parametrize(
    "copy", ["{}-Copy1{}", "{}_copy{}", "{} - Kopie{}", "{}{}.copy", "{}.bak{}", "{}{}_bak"]
)
def test_any_longer_name_with_the_same_bytes_is_a_copy(tmp_path, form, copy):
    shard = numbered(tmp_path, form)[0]
    path = Path(shutil.copy(shard, renamed(shard, copy)))
    assert read(tmp_path) == [0, 1, 2, 3]
    write_file(path, [{"id": 4}])
    assert read(tmp_path) == [0, 1, 2, 3] + [4] * (path.suffix != ".bak")


@pytest.mark.parametrize(
    "names", ["a.rec b.rec", "p-1.rec p-10.rec", "p-1.rec p-1-2.rec", "v1/a v10/a", "a/a b/a"]
)
def test_other_shards_may_have_the_same_bytes(tmp_path, names):
    for name in names.split():
        write_file(tmp_path / name, [{"id": 0}])
    assert read(tmp_path / "**") == [0, 0]


def test_a_copy_of_a_folder(tmp_path):
    numbered(tmp_path / "a/day")
    shutil.copytree(tmp_path / "a", tmp_path / "a_backup")
    assert read(tmp_path / "**") == read(tmp_path / "*/day") == [0, 1, 2, 3]
    write_file(tmp_path / "a/day/train-00000-of-00004", [{"id": 9}])
    with pytest.raises(sl.Error, match="a_backup/day is named like a copy"):
        read(tmp_path / "**")


def test_a_folder_that_is_reached_through_links_is_read_once(tmp_path):
    numbered(tmp_path / "v1")
    (tmp_path / "latest").symlink_to("v1")
    (tmp_path / "v1/up").symlink_to("..")
    for files in ("**", "*/train-*", "latest/train-*"):
        assert read(tmp_path / files) == [0, 1, 2, 3]
    assert read([tmp_path / "v1/train-*", tmp_path / "latest/train-*"]) == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["incomplete.AB12_1.0.0", "2.0.0.incompleteAB", "temp-beam-1f"])
def test_the_temporary_folders_of_tfds_and_beam(tmp_path, name):
    numbered(tmp_path / "1.0.0")
    numbered(tmp_path / name)
    assert read(tmp_path / "**") == read(f"{tmp_path}/*/") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("_day=1/train0001.tfrecord", "more in subfolders: _day=1/"),
        ("train0001.tfrecord.0a1b2c3d", "their bytes differ"),
        ("validate0001.tfrecord", "several splits"),
    ],
)
def test_records_in_ambiguous_files_are_refused(tmp_path, other, message):
    write_file(tmp_path / "train0001.tfrecord", [{"id": 0}])
    write_file(tmp_path / other, [{"id": 1}])
    with pytest.raises(sl.Error, match=message):
        read(tmp_path)


def test_a_download_that_is_the_start_of_its_shard_is_passed_over(tmp_path):
    write_file(tmp_path / "ev.tfrecord", [{"id": 0}, {"id": 1}])
    write_file(tmp_path / "ev.tfrecord.0a1b2c3d", [{"id": 0}])
    assert read(tmp_path) == [0, 1]
