"""Converts the features.json of a TensorFlow Datasets (TFDS) folder to feature specs.

TFDS has written this file in three formats, and all are read. The classes that the file names are
never imported.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.errors import SchemaError, printable
from shardline_workers.features import (
    ESCAPED,
    FLAT_VALUES,
    Audio,
    FeatureSpec,
    Fixed,
    Image,
    Raw,
    Steps,
    Tensor,
    VarLen,
)

from .folder import FEATURES, Folder

_LEVELS = ("Sequence", "Dataset")
# A feature subclass has its own class name, but in the newest format the content's field shows its
# base class.
_BASES = {
    "audio": "Audio",
    "boundingBox": "BBoxFeature",
    "classLabel": "ClassLabel",
    "featuresDict": "FeaturesDict",
    "image": "Image",
    "sequence": "Sequence",
    "tensor": "Tensor",
    "text": "Text",
    "translation": "Translation",
    "video": "Video",
}
_ABSENT = {"bytes": b"", "bool": False, "float64": -np.inf}  # a float64 passes through float32
_NOT_RAW = ("bfloat", "complex")  # dtypes that only Tensor reads


class _Node(NamedTuple):
    kind: str
    content: Any


_TEXT = _Node("Text", {})


class _Level(NamedTuple):
    """A Sequence, a Dataset or a Video."""

    as_steps: bool
    length: int | None


class _Leaf(NamedTuple):
    path: tuple[str, ...]
    spec: FeatureSpec | None


def declared(folder: Folder) -> dict[str, FeatureSpec | None]:
    """Map each key in features.json to its spec, or to None if no spec can decode it."""
    specs = {"/".join(leaf.path): leaf.spec for leaf in _all_leaves(folder)}
    return dict(sorted(specs.items()))


def label_names(folder: Folder) -> dict[str, list[str]]:
    """The class names for each key. A label file is named for its feature's path, joined by "-"."""
    keys = {
        "-".join(part.replace("/", ".") for part in leaf.path): "/".join(leaf.path)
        for leaf in _all_leaves(folder)
    }
    stems = folder.label_files()
    return {keys.get(stem, stem.replace("-", "/")): names for stem, names in stems.items()}


def _all_leaves(folder: Folder) -> list[_Leaf]:
    if (stated := folder.features()) is None:
        return []
    try:
        return [leaf for leaf in _leaves(stated, (), ()) if leaf.path]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise SchemaError(
            printable(
                f"{os.path.join(folder.path, FEATURES)} is in no known form ({error!r}). "
                "Give features=."
            )
        ) from None


def _node(stated: Any) -> _Node:
    """Normalise one feature. The older formats have "type", the newest "pythonClassName"."""
    if "type" in stated:
        kind, content = stated["type"].rpartition(".")[2], stated.get("content") or {}
        content = json.loads(content) if isinstance(content, str) else content
        if kind == "FeaturesDict" and "proto_cls" not in stated:
            content = {"features": content}
        return _Node(kind, content)
    if "jsonFeature" in stated:
        return _node({"type": stated["pythonClassName"], "content": stated["jsonFeature"]["json"]})
    kind = stated["pythonClassName"].rpartition(".")[2]
    field = next((field for field in _BASES if field in stated), "")
    return _Node(kind if kind in _LEVELS else _BASES.get(field, kind), stated.get(field, {}))


def _leaves(stated: Any, path: tuple[str, ...], levels: tuple[_Level, ...]) -> Iterator[_Leaf]:
    """Yield the leaf features. `levels` are the sequences that enclose this one."""
    kind, content = node = _node(stated)
    if kind == "FeaturesDict":
        for name, inner in content.get("features", {}).items():
            yield from _leaves(inner, (*path, name), levels)
    elif kind in _LEVELS:
        level = _Level(kind == "Dataset", _size(content.get("length")))
        yield from _leaves(content["feature"], path, (*levels, level))
    elif kind == "Video":
        length, *frame = _shape(content) or (None, None, None, 3)
        image = _Node("Image", {"shape": frame, "dtype": content.get("dtype")})
        yield _leaf(path, image, (*levels, _Level(True, length)))
    elif kind == "TranslationVariableLanguages" or content.get("variableLanguagesPerExample"):
        for name in ("language", "translation"):
            yield _leaf((*path, name), _TEXT, (*levels, _Level(False, None)))
    elif kind == "Translation":
        for language in content["languages"]:
            yield _leaf((*path, language), _TEXT, levels)
    else:
        yield _leaf(path, node, levels)


def _leaf(path: tuple[str, ...], node: _Node, levels: tuple[_Level, ...]) -> _Leaf:
    key = "/".join(path)
    try:
        spec = _single(node)
        return _Leaf(path, _within(levels, spec, key) if spec and levels else spec)
    except ValueError:  # a dtype, shape or number of channels that the specs refuse
        return _Leaf(path, None)


def _single(node: _Node) -> FeatureSpec | None:
    kind, content = node
    if kind == "ClassLabel":
        return Fixed("int64")
    if kind == "BBoxFeature":
        return Fixed("float32", (4,))
    if kind == "Text":
        # The file does not say whether a text is optional, and TFDS never checks its encoding.
        text = Fixed("str", default="", errors=ESCAPED)
        return VarLen("int64") if content.get("use_encoder") else text
    if kind == "Image":
        *sides, channels = _shape(content) or (None, None, 3)
        shape = None if None in sides or not channels else sides
        return Image(channels or None, shape, dtype=content.get("dtype") or "uint8")
    if kind == "Audio" and (content.get("lazyDecode") or content.get("lazy_decode")):
        return _audio_file(content)
    return _tensor(content) if kind in ("Tensor", "Scalar", "Audio") else None


def _audio_file(content: Any) -> Audio:
    shape, dtype = _shape(content), content["dtype"]
    if _encoding(content) != "none":
        raise ValueError("TFDS can't read such audio either")
    return Audio(
        int(content.get("sampleRate") or content.get("sample_rate") or 0) or None,
        shape[1] if len(shape) > 1 else None,
        mono=len(shape) < 2,
        dtype=dtype,
        normalize=not dtype.startswith("float"),  # TFDS only casts the stored integers
    )


def _tensor(content: Any) -> FeatureSpec:
    """The simplest spec that reads the tensor."""
    shape, encoding = _shape(content), _encoding(content)
    dtype = {"string": "bytes", "object": "bytes"}.get(content["dtype"], content["dtype"])
    is_regular = None not in shape[1:] and 0 not in shape
    if encoding != "none":
        if is_regular and encoding in ("bytes", "zlib") and not dtype.startswith(_NOT_RAW):
            return Raw(dtype, shape, compression="zlib" if encoding == "zlib" else None)
        return Tensor(dtype, shape, encoding=encoding)
    dtype = "float32" if dtype == "bfloat16" else dtype
    if shape.count(None) > 1:
        raise ValueError("TFDS stores no shape for such a tensor")
    if not is_regular:
        return Tensor(dtype, shape, encoding="list")
    if None in shape:
        return VarLen(dtype, shape[1:])
    return Fixed(dtype, shape, _lowest(dtype) if content.get("optional") else None)


def _lowest(dtype: str) -> Any:
    """What TFDS gives for an optional tensor that is absent."""
    if dtype in _ABSENT:
        return _ABSENT[dtype]
    return float(np.finfo(dtype).min) if dtype.startswith("float") else np.iinfo(dtype).min


def _encoding(content: Any) -> str:
    return str(content.get("encoding") or "none").lower()


def _shape(content: Any) -> tuple[int | None, ...]:
    shape = content.get("shape") or ()
    return tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))


def _size(stated: Any) -> int | None:
    return None if stated is None or int(stated) < 0 else int(stated)


def _within(levels: tuple[_Level, ...], spec: FeatureSpec, key: str) -> FeatureSpec | None:
    """Adapt a leaf's spec to the sequences around it. None if the items can't be told apart."""
    outer, *inner = levels
    if isinstance(spec, VarLen | Tensor) and spec._width is None:
        shape = (None, *spec.shape) if isinstance(spec, VarLen) else spec.shape
        known = outer.length and not inner
        return Tensor(spec.dtype, (outer.length, *shape), encoding="list") if known else None
    if isinstance(spec, Fixed):
        spec = replace(spec, default=None)
        if all(lengths := [level.length for level in inner]):  # then the items make one array
            shape, flat_key = (*lengths, *spec.shape), key + FLAT_VALUES if inner else None
            if outer.as_steps:
                return Steps(replace(spec, shape=shape), key=flat_key)
            if outer.length:
                return replace(spec, shape=(outer.length, *shape), key=flat_key)
            return VarLen(spec.dtype, shape, errors=spec.errors, key=flat_key)
    for _ in levels:
        spec = Steps(spec)
    return spec
