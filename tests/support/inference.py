"""Records and checks that the tests of inference, TFDS and sl.inspect share."""

import io
import sys

import PIL.Image
import pytest

import shardline as sl
from shardline_workers.extras import require


@pytest.fixture
def no_image_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    require.cache_clear()


def picture(height=4, width=6, mode="RGB", form="PNG", value=0):
    file = io.BytesIO()
    PIL.Image.new(mode, (width, height), value).save(file, form)
    return file.getvalue()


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
