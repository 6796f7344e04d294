"""sl.Audio: the four formats, mixed rates and channels, damage and the memory limits."""

import io
import sys
import wave

import numpy as np
import pytest
import soundfile

import shardline as sl
from shardline_workers.extras import require
from support import ID, batches, ids, plain, write_file

FORMATS = ["WAV", "FLAC", "OGG", "MP3"]


def tones(samples, channels=1):
    return 0.5 * np.sin(np.arange(samples)[:, None] * (0.05 + 0.03 * np.arange(channels)))


def encoded(samples, rate=16000, form="FLAC", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=form)
    return file.getvalue()


def wav(data, channels=1, width=2):
    """Written without soundfile."""
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((channels, width, 8000, 0, "NONE", ""))
        sound.writeframes(data)
    return file.getvalue()


def dataset(folder, files, spec=None, name="data", **arguments):
    path = write_file(folder / name, [{"id": n, "x": file} for n, file in enumerate(files)])
    return sl.Dataset(path, ID | {"x": spec or sl.Audio()}, **arguments)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("channels", [1, 2])
def test_each_format(tmp_path, form, channels):
    sounds = [tones(length, channels) for length in (4000, 9000)]
    (batch,) = batches(dataset(tmp_path, [encoded(each, 22050, form) for each in sounds]), 2)
    assert (batch["x"].lengths.tolist(), batch["x"].values.dtype) == ([4000, 9000], "float32")
    error = np.abs(batch["x"].values - np.concatenate(sounds))
    assert error.shape == (13000, channels)
    assert error.max() < 1e-4 if form in ("WAV", "FLAC") else error.mean() < 0.02


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (sl.Audio(), [[-1, 0.5], [3 / 2**15, -4 / 2**15]]),
        (sl.Audio(dtype="int16"), [[-32768, 16384], [3, -4]]),
        (sl.Audio(dtype="float64", normalize=False), [[-32768, 16384], [3, -4]]),
        (sl.Audio(mono=True), [-0.25, -0.5 / 2**15]),
        (sl.Audio(mono=True, dtype="int64"), [-8192, -1]),
    ],
    ids=repr,
)
def test_the_values(tmp_path, spec, expected):
    file = wav(np.array([-32768, 16384, 3, -4], "<i2").tobytes(), channels=2)
    (row,) = dataset(tmp_path, [file], spec).head()
    np.testing.assert_array_equal(row["x"], np.array(expected, spec.dtype), strict=True)


def test_integers_are_never_narrowed(tmp_path):
    files = [wav(bytes([1, 2, 3]), width=3)]
    assert dataset(tmp_path, files, sl.Audio(dtype="int32")).head()[0]["x"] == 0x03020100
    with pytest.raises(sl.SchemaError, match="int16 can't hold"):
        dataset(tmp_path, files, sl.Audio(dtype="int16")).head()


@pytest.mark.parametrize("workers", [0, 2])
def test_the_first_file_sets_the_rate_for_all_shards(tmp_path, workers):
    dataset(tmp_path, [b"junk", encoded(tones(9), 8000)], name="a")
    dataset(tmp_path, [b"junk", *[encoded(tones(9), 44100)] * 2], name="b")
    both = sl.Dataset([tmp_path / "b", tmp_path / "a"], ID | {"x": sl.Audio()})
    assert both.features["x"] == sl.Audio(8000, 1)
    with pytest.raises(sl.SchemaError, match=r"b: record 1 .* sample rate 44100, not 8000"):
        batches(both[1:], 2, workers=workers)
    assert ids(batches(both, 1, workers=workers, skip_errors=4)) == [1]


def test_a_stated_rate_is_checked(tmp_path):
    with pytest.raises(sl.SchemaError, match=r"use sl.Audio\(sample_rate=16000, channels=1\)"):
        dataset(tmp_path, [encoded(tones(9))], sl.Audio(8000)).head()


def test_a_mix_needs_one_rate(tmp_path):
    def mix(*specs, **arguments):
        return sl.Mix([(sl.Dataset("data", {"x": spec}, **arguments), 1) for spec in specs])

    for specs in [(sl.Audio(), sl.Audio()), (sl.Audio(8000), sl.Audio(16000))]:
        with pytest.raises(sl.Error, match="same sample_rate="):
            mix(*specs)
        mix(*specs, transform=lambda row: row)
    mix(sl.Audio(8000), sl.Audio(8000, 1))


def test_mixed_channels(tmp_path):
    files = [encoded(tones(9, 1)), encoded(tones(9, 2))]
    with pytest.raises(sl.SchemaError, match=r"record 1 .* 2 channels, not 1.*mono=True"):
        batches(dataset(tmp_path, files), 2)
    (batch,) = batches(dataset(tmp_path, files, sl.Audio(channels=2)), 2)
    np.testing.assert_allclose(batch["x"][0], np.tile(tones(9), 2), atol=1e-4)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kept", [0.001, 0.5, 0.99])
def test_a_cut_file_is_a_bad_record(tmp_path, form, kept):
    whole = encoded(np.random.default_rng(0).uniform(-0.5, 0.5, 40000), form=form)
    files = dataset(tmp_path, [whole, whole[: int(len(whole) * kept)], whole])
    with pytest.raises(sl.SchemaError, match=r"record 1 .* 'x' is damaged audio"):
        batches(files, 3)
    assert ids(batches(files, 3, skip_errors=1)) == [0, 2]


def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path):
    file = wav(bytes(20))
    streamed = file[:4] + b"\xff" * 4 + file[8:40] + b"\xff" * 4 + file[44:]
    rows = dataset(tmp_path, [streamed, wav(b"")]).head()
    assert [row["x"].shape for row in rows] == [(10, 1), (0, 1)]


@pytest.mark.parametrize("file", [b"", b"<html>", encoded(tones(9), form="AIFF")], ids=len)
def test_other_contents_are_named(tmp_path, file):
    with pytest.raises(sl.SchemaError, match="no WAV, FLAC, Ogg or MP3"):
        dataset(tmp_path, [file]).head()


def test_a_file_that_expands_past_the_limit(tmp_path):
    silence = encoded(np.zeros(500_000))
    assert len(silence) < 10_000
    files = dataset(tmp_path, [silence, encoded(tones(9))])
    small = sl.Options(max_record_bytes=10**6)
    with pytest.raises(sl.SchemaError, match="decodes to more than 1,000,000 bytes"):
        batches(files, 2, options=small)
    assert ids(batches(files, 2, options=small, skip_errors=1)) == [1]


def test_steps_of_files(tmp_path):
    with sl.Writer(tmp_path / "data") as writer:
        writer.write({}, steps={"x": [encoded(tones(length, 2)) for length in (3, 5)]})
    (batch,) = batches(sl.Dataset(writer.paths, {"x": sl.Steps(sl.Audio())}), 1)
    assert [step.shape for step in batch["x"][0]] == [(3, 2), (5, 2)]


def test_buckets_and_saving(tmp_path):
    sounds = dataset(tmp_path, [encoded(tones(10 + n % 2 * 500, 2)) for n in range(32)])
    found = batches(sounds, 4, shuffle=32, bucket_by="x")
    assert sorted(ids(found)) == list(range(32))
    assert all(np.ptp(batch["x"].lengths) == 0 for batch in found)
    sl.save(sounds, tmp_path / "saved/train", workers=0)
    assert plain(batches(tmp_path / "saved/train", 32)) == plain(batches(sounds, 32))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    sounds = dataset(tmp_path, [wav(bytes(2))])
    monkeypatch.setitem(sys.modules, "soundfile", None)
    require.cache_clear()
    with pytest.raises(sl.Error, match=r'pip install "\.\[audio\]"'):
        batches(sounds, 1, skip_errors=1)


@pytest.mark.parametrize(
    "arguments", [{"sample_rate": 0}, {"dtype": "uint8"}, {"mono": True, "channels": 2}]
)
def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        sl.Audio(**arguments)
