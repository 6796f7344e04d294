"""The workloads in tf.data, tuned for two cores.

Several whole pipelines run side by side, each sequential and with its part of the shuffle buffer,
and whichever has a batch ready goes next. This gives up a reproducible order and exact epochs,
both of which Shardline keeps, so that the baseline is tf.data at its fastest.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import tensorflow as tf

from benchmarks.records import (
    CATEGORY_KEYS,
    CIFAR_PLANES,
    CIFAR_RECORD_BYTES,
    DENSE_KEYS,
    JPEG_KEY,
    JPEG_LABEL_KEY,
)
from benchmarks.workloads import CROP_SIZE, HASH_BUCKETS, IMAGENET_MEAN, IMAGENET_STD, Workload

VERSION = tf.__version__
LANES = 3  # whole pipelines that run side by side
READ_BUFFER_BYTES = 2**20
PREFETCH_BATCHES = 8

_BYTES = tf.io.FixedLenFeature((), tf.string)
_FLOAT = tf.io.FixedLenFeature((), tf.float32)
_INTEGER = tf.io.FixedLenFeature((), tf.int64)
_PADDED_INTEGERS = tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True)

Batch = dict[str, tf.Tensor]


def _mnist(payloads: tf.Tensor) -> Batch:
    batch: Batch = tf.io.parse_example(payloads, {"image_raw": _BYTES, "label": _INTEGER})
    pixels = tf.io.decode_raw(batch.pop("image_raw"), tf.uint8)
    batch["image"] = tf.cast(pixels, tf.float32) * (1 / 255) - 0.5
    return batch


def _cifar(payloads: tf.Tensor) -> Batch:
    # Reshaping to a known width gives every later op a static shape.
    rows = tf.reshape(tf.io.decode_raw(payloads, tf.uint8), (-1, CIFAR_RECORD_BYTES))
    planes = tf.reshape(rows[:, 1:], (-1, *CIFAR_PLANES))
    flipped = tf.image.random_flip_left_right(tf.transpose(planes, (0, 2, 3, 1)))
    # tf.image's own brightness and contrast draw once for a whole batch.
    per_image = (tf.shape(rows)[0], 1, 1, 1)
    bright = tf.cast(flipped, tf.float32) + tf.random.uniform(per_image, -63, 63)
    means = tf.reduce_mean(bright, axis=(1, 2), keepdims=True)
    contrasted = means + (bright - means) * tf.random.uniform(per_image, 0.2, 1.8)
    return {"image": tf.image.per_image_standardization(contrasted), "label": rows[:, 0]}


def _jpeg(payload: tf.Tensor, antialias: bool = False) -> Batch:
    features = tf.io.parse_single_example(payload, {JPEG_KEY: _BYTES, JPEG_LABEL_KEY: _INTEGER})
    file = features[JPEG_KEY]
    corner, extent, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(file),
        bounding_boxes=tf.zeros((1, 0, 4)),
        use_image_if_no_bounding_boxes=True,
        min_object_covered=0.0,
        area_range=(0.08, 1.0),
        aspect_ratio_range=(3 / 4, 4 / 3),
    )
    crop = tf.io.decode_and_crop_jpeg(file, tf.concat((corner[:2], extent[:2]), 0), channels=3)
    resized = tf.cast(tf.image.resize(crop, CROP_SIZE, antialias=antialias), tf.uint8)
    return {"image": tf.image.random_flip_left_right(resized), "label": features[JPEG_LABEL_KEY]}


def _jpeg_normalized(payload: tf.Tensor) -> Batch:
    row = _jpeg(payload)
    # Channels go first at the start, because broadcasts are faster over whole planes.
    planes = tf.cast(tf.transpose(row["image"], (2, 0, 1)), tf.float32)
    mean, std = (tf.constant(values, shape=(3, 1, 1)) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return row | {"image": (planes - mean) * (1 / std)}


def _tabular(payloads: tf.Tensor) -> Batch:
    floats = dict.fromkeys(DENSE_KEYS, _FLOAT)
    integers = dict.fromkeys((*CATEGORY_KEYS, "label"), _INTEGER)
    return dict(tf.io.parse_example(payloads, floats | integers))


def _strings(payloads: tf.Tensor) -> Batch:
    floats, strings = dict.fromkeys(DENSE_KEYS, _FLOAT), dict.fromkeys(CATEGORY_KEYS, _BYTES)
    batch: Batch = tf.io.parse_example(payloads, floats | strings | {"label": _INTEGER})
    for key in CATEGORY_KEYS:
        batch[key] = tf.strings.to_hash_bucket_fast(batch[key], HASH_BUCKETS)
    return batch


def _tokens(payloads: tf.Tensor) -> Batch:
    return dict(tf.io.parse_example(payloads, {"tokens": _PADDED_INTEGERS, "label": _INTEGER}))


# A whole batch at a time pays tf.data's cost per call once for all its records.
BATCH_DECODERS: dict[str, Callable[[tf.Tensor], Batch]] = {
    "mnist": _mnist,
    "cifar": _cifar,
    "tabular": _tabular,
    "strings": _strings,
    "tokens": _tokens,
    "tabular-gzip": _tabular,
}
RECORD_DECODERS: dict[str, Callable[[tf.Tensor], Batch]] = {
    "jpeg": _jpeg,
    "jpeg-small": _jpeg,
    "jpeg-normalized": _jpeg_normalized,
    "jpeg-antialiased": partial(_jpeg, antialias=True),
}


def _lane(workload: Workload, paths: list[str]) -> tf.data.Dataset:
    queue = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    if record_bytes := workload.data.record_bytes:
        read = tf.data.FixedLengthRecordDataset(queue, record_bytes, buffer_size=READ_BUFFER_BYTES)
    else:
        read = tf.data.TFRecordDataset(queue, workload.data.compression, READ_BUFFER_BYTES)
    payloads = read.shuffle(workload.shuffle // LANES)
    if workload.name in RECORD_DECODERS:
        return payloads.map(RECORD_DECODERS[workload.name]).batch(workload.batch_size)
    return payloads.batch(workload.batch_size).map(BATCH_DECODERS[workload.name])


def tuned(workload: Workload, paths: list[str]) -> tf.data.Dataset:
    # The lanes already fill the cores: threads within an op and the autotuner would only compete.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.max_intra_op_parallelism = 1
    merged = tf.data.Dataset.range(LANES).interleave(
        lambda _: _lane(workload, paths),
        cycle_length=LANES,
        num_parallel_calls=LANES,
        deterministic=False,
    )
    return merged.prefetch(PREFETCH_BATCHES).with_options(options)


def open_batches(workload: Workload, paths: list[str]) -> AbstractContextManager[tf.data.Dataset]:
    return nullcontext(tuned(workload, paths))
