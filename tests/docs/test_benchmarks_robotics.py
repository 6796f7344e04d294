"""The robotics benchmark at a tiny size, its checks and its arithmetic. No speed is asserted."""

import json
import sys

import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner

from benchmarks import records, robotics
from benchmarks.episode_shards import SHARDS, paths_in, write_episodes
from benchmarks.episodes import require_windows
from benchmarks.errors import BenchmarkError
from benchmarks.pipelines.windows_with_shardline import open_batches
from support.images import photograph

pytestmark = pytest.mark.slow


@pytest.fixture
def photos(tmp_path, monkeypatch):
    PIL.Image.fromarray(photograph(96, 96, 0)).save(tmp_path / "photo.jpg")
    monkeypatch.setattr(records, "PHOTOS", tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
def test_the_command_runs_without_tensorflow(tmp_path, photos):
    words = "--no-tfdata --episodes 16 --shuffle 400 --batch-size 16 --runs 1 --seconds 0.01"
    result = CliRunner().invoke(robotics.main, [*words.split(), "--work", str(tmp_path)])
    assert result.exit_code == 0, result.output
    assert "Episodes in a batch" in result.stdout
    figures = json.loads((tmp_path / "robotics.json").read_text())
    (run,) = figures["Shardline"]
    assert 2 < run["episodes"] < 16
    assert 300 * figures["frame_bytes"] < run["buffer_bytes"] < run["peak_bytes"]
    assert not (tmp_path / "environments").exists()


def test_missing_photographs_name_their_package(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "PHOTOS", tmp_path / "absent")
    with pytest.raises(BenchmarkError, match="install mate-backgrounds"):
        write_episodes(tmp_path, SHARDS)


def test_a_batch_of_other_work_is_refused(tmp_path, photos):
    write_episodes(tmp_path, SHARDS)
    paths = [str(path) for path in paths_in(tmp_path)]
    with open_batches(paths, 4, shuffle=False, workers=0, index_cache=str(tmp_path)) as loader:
        batch = next(iter(loader))
    require_windows(batch, 4)
    images = batch["image"]
    for change, message in [
        ({"image": images[:, :1]}, "'image' is uint8"),
        ({"image": np.stack([images[:, 0], images[:, 1, ::-1]], 1)}, "not cropped alike"),
        ({"state": batch["state"][:, ::-1]}, "does not have the steps"),
        ({"image/valid": np.ones((4, 2), bool)}, "does not mark"),
    ]:
        with pytest.raises(ValueError, match=message):
            require_windows(batch | change, 4)


def test_the_table_has_medians_and_each_rounds_ratio():
    both = {"peak_bytes": 4e9, "episodes": 220, "version": "2"}
    own = both | {"cold_first_batch_s": 6, "first_batch_s": 2, "buffer_bytes": 3e9}
    ours = [own | {"rows_per_s": rate} for rate in (400, 600, 900)]
    theirs = [both | {"first_batch_s": 8, "rows_per_s": rate} for rate in (400, 200, 300)]
    table = " ".join(robotics.table(ours, theirs, encoded_bytes=2e9).split())
    assert "| 600 | 300 | 2.00 (1.00 to 3.00) |" in table
    assert "counted, s | 6.0 | 8.0 | 0.75 " in table and "cached, s | 2.0 | 8.0 | 0.25 " in table
    assert "encoded size | 1.50 |" in table
