"""Converts the features.json of a TensorFlow Datasets (TFDS) folder to feature specs.

TFDS has written this file in three formats, and all are read. The classes that the file names are
never imported.
"""

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardline_loader.errors import SchemaError, printable
from shardline_workers.features import FeatureSpec, Fixed, Image, Raw, Steps, VarLen

from .folder import FEATURES, Folder

_CONTENTS = ("featuresDict", "sequence", "tensor", "image", "classLabel", "text", "translation")
_LEVELS = ("Sequence", "Dataset")
# A feature subclass has its own class name, but in the newest format the content's field shows its
# base class.
_BASES = {"featuresDict": "FeaturesDict", "sequence": "Sequence", "image": "Image"}


class _Node(NamedTuple):
    kind: str
    content: Any


class _Leaf(NamedTuple):
    path: tuple[str, ...]
    spec: FeatureSpec | None


def declared(folder: Folder) -> dict[str, FeatureSpec | None]:
    """Map each key in features.json to its spec, or to None if no spec can decode it."""
    return dict(sorted(("/".join(leaf.path), leaf.spec) for leaf in _all_leaves(folder)))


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
    field = next((field for field in _CONTENTS if field in stated), "")
    return _Node(kind if kind in _LEVELS else _BASES.get(field, kind), stated.get(field, {}))


def _leaves(stated: Any, path: tuple[str, ...], levels: tuple[_Node, ...]) -> Iterator[_Leaf]:
    """Yield the leaf features. `levels` are the Sequences and Datasets that enclose this one."""
    node = _node(stated)
    if node.kind == "FeaturesDict":
        for name, inner in node.content.get("features", {}).items():
            yield from _leaves(inner, (*path, name), levels)
    elif node.kind in _LEVELS:
        yield from _leaves(node.content["feature"], path, (*levels, node))
    elif node.kind == "Translation":
        for language in node.content["languages"]:
            yield _Leaf((*path, language), _within(levels, Fixed("str")))
    else:
        try:
            spec = _single(node)
        except ValueError:  # a dtype, shape or number of channels that the specs refuse
            spec = None
        yield _Leaf(path, _within(levels, spec))


def _single(node: _Node) -> FeatureSpec | None:
    kind, content = node
    if kind == "ClassLabel":
        return Fixed("int64")
    if kind == "BBoxFeature":
        return Fixed("float32", (4,))
    if kind == "Text":
        return None if content.get("use_encoder") else Fixed("str")
    if kind == "Image":
        *sides, channels = _shape(content) or (None, None, None)
        dtype = content.get("dtype") or "uint8"
        if dtype != "uint8" and (dtype not in ("uint16", "float32") or channels != 1):
            return None
        return Image(channels or 3, None if None in sides else sides, dtype=dtype)
    return _tensor(content) if kind in ("Tensor", "Scalar") else None


def _tensor(content: Any) -> FeatureSpec | None:
    shape, dtype = _shape(content), content["dtype"]
    encoding = (content.get("encoding") or "none").lower()
    if encoding in ("bytes", "zlib"):
        if dtype == "bfloat16":
            return None
        return Raw(dtype, shape, compression="zlib" if encoding == "zlib" else None)
    if encoding != "none" or content.get("optional"):
        return None
    dtype = {"string": "bytes", "object": "bytes", "bfloat16": "float32"}.get(dtype, dtype)
    return VarLen(dtype, shape[1:]) if shape[:1] == (None,) else Fixed(dtype, shape)


def _shape(content: Any) -> tuple[int | None, ...]:
    shape = content.get("shape") or ()
    return tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))


def _size(stated: Any) -> int | None:
    return None if stated is None or int(stated) < 0 else int(stated)


def _within(levels: tuple[_Node, ...], spec: FeatureSpec | None) -> FeatureSpec | None:
    """Adapt a leaf's spec to the Sequences and Datasets around it. None if no spec fits.

    TFDS stores two variable-length levels as flat values and row lengths, which no spec joins.
    """
    if spec is None or not levels:
        return spec
    if len(levels) > 1 or isinstance(spec, VarLen):
        return None
    if levels[0].kind == "Dataset" or not isinstance(spec, Fixed):
        return Steps(spec)
    length = _size(levels[0].content.get("length"))
    return Fixed(spec.dtype, (length, *spec.shape)) if length else VarLen(spec.dtype, spec.shape)
