"""Records and checks that the tests of inference, TFDS and sl.inspect share."""

import io

import numpy as np
import PIL.Image

import shardline as sl
from example_wire import field, varint


def picture(height=4, width=6, mode="RGB", form="PNG", value=0):
    file = io.BytesIO()
    PIL.Image.new(mode, (width, height), value).save(file, form)
    return file.getvalue()


def tensor(values):
    """Of float32, as tf.io.serialize_tensor writes it."""
    values = np.asarray(values, "<f4")
    shape = b"".join(field(2, b"\x08" + varint(size)) for size in values.shape)
    return b"\x08\x01" + field(2, shape) + field(4, values.tobytes())


def texts(*values):
    """A Feature."""
    return field(1, b"".join(field(1, value) for value in values))


def feature_lists(**lists):
    """What follows the context in a SequenceExample."""
    entries = (
        field(1, key.encode()) + field(2, b"".join(field(1, step) for step in steps))
        for key, steps in lists.items()
    )
    return field(2, b"".join(field(1, entry) for entry in entries))


def features_of(path, **arguments):
    """The inferred specs, once it is known that their printed code gives them again."""
    features = sl.Dataset(path, **arguments).features
    assert eval(repr(features), {"sl": sl}) == features
    return features


def run_snippet(summary):
    """Its batch, loaded in this process."""
    code = summary.snippet().replace("batch_size=32", "batch_size=32, workers=0")
    exec(code, names := {})
    return names["batch"]
