"""The robotics benchmark's loader in tf.data.

Like Octo and OpenVLA, it gathers an episode's windows at once, shuffles rows of encoded frames,
and then decodes. One *lane* is a pipeline with parallel, autotuned stages. Several lanes are
sequential pipelines side by side, each with its part of the buffer. Neither form keeps a
reproducible order or exact epochs, so that the baseline is tf.data at its fastest.
"""

import math
from contextlib import AbstractContextManager, nullcontext

import tensorflow as tf

from benchmarks.episodes import CROP_RATIO, CROP_SCALE, DIMENSIONS, FRAME_SIDE, KEYS, OFFSETS
from benchmarks.pipelines.with_tfdata import READ_BUFFER_BYTES, Batch
from benchmarks.workloads import CROP_SIZE

VERSION = tf.__version__
_OPEN_FILES = 4
_PREFETCH_BATCHES = 2

_STRINGS = tf.io.FixedLenSequenceFeature((), tf.string, allow_missing=True)
_VECTORS = tf.io.FixedLenSequenceFeature((DIMENSIONS,), tf.float32, allow_missing=True)
_FEATURES = {
    KEYS["image"]: _STRINGS,
    KEYS["state"]: _VECTORS,
    KEYS["action"]: _VECTORS,
    KEYS["instruction"]: _STRINGS,
    KEYS["episode"]: tf.io.FixedLenFeature((), tf.int64),
}


def _windows(payload: tf.Tensor) -> Batch:
    """All rows of an episode at once, with their frames still encoded."""
    parsed = tf.io.parse_single_example(payload, _FEATURES)
    rows = {name: parsed[key] for name, key in KEYS.items()}
    steps = tf.shape(rows["action"])[0]
    for name, offsets in OFFSETS.items():
        wanted = tf.range(steps)[:, None] + offsets
        clamped = tf.clip_by_value(wanted, 0, steps - 1)
        rows[name], rows[f"{name}/valid"] = tf.gather(rows[name], clamped), clamped == wanted
    return rows | {"episode": tf.fill([steps], rows["episode"]), "crop": _crops(steps)}


def _crops(count: tf.Tensor) -> tf.Tensor:
    """Each row's top, left, height and width. One call for an episode is cheaper than for a row."""
    areas = tf.random.uniform([count, 1], *CROP_SCALE)
    ratios = tf.exp(tf.random.uniform([count, 1], *map(math.log, CROP_RATIO)))
    sides = tf.round(FRAME_SIDE * tf.sqrt(tf.concat([areas / ratios, areas * ratios], 1)))
    sides = tf.minimum(sides, FRAME_SIDE)
    corners = tf.random.uniform([count, 2]) * (FRAME_SIDE - sides)
    return tf.cast(tf.concat([tf.round(corners), sides], 1), tf.int32)


def _decoded(row: Batch) -> Batch:
    # Decoding only the crop is faster than tf.image.crop_and_resize on whole frames.
    crop, files = row.pop("crop"), tf.unstack(row["image"])
    frames = tf.stack([tf.io.decode_and_crop_jpeg(file, crop, channels=3) for file in files])
    return row | {"image": tf.cast(tf.image.resize(frames, CROP_SIZE), tf.uint8)}


def _episodes(path: tf.Tensor) -> tf.data.Dataset:
    return tf.data.TFRecordDataset(path, buffer_size=READ_BUFFER_BYTES).map(_windows)


def _pipeline(
    paths: list[str], batch_size: int, shuffle: int, calls: int | None
) -> tf.data.Dataset:
    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    episodes = files.interleave(_episodes, _OPEN_FILES, num_parallel_calls=calls)
    rows = episodes.unbatch().shuffle(shuffle).map(_decoded, num_parallel_calls=calls)
    return rows.batch(batch_size, drop_remainder=True)


def open_batches(
    paths: list[str], batch_size: int, shuffle: int, lanes: int
) -> AbstractContextManager[tf.data.Dataset]:
    options = tf.data.Options()
    options.deterministic = False
    options.threading.max_intra_op_parallelism = 1
    if lanes == 1:
        batches = _pipeline(paths, batch_size, shuffle, tf.data.AUTOTUNE)
    else:
        options.autotune.enabled = False
        batches = tf.data.Dataset.range(lanes).interleave(
            lambda _: _pipeline(paths, batch_size, math.ceil(shuffle / lanes), None),
            cycle_length=lanes,
            num_parallel_calls=lanes,
        )
    return nullcontext(batches.prefetch(_PREFETCH_BATCHES).with_options(options))
