"""FeatureSpec specs for a dataset that names none: from TFDS's features.json, or from a sample."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from shardline_loader.data import Spans
from shardline_loader.errors import Error, SchemaError, printable
from shardline_loader.native import _core
from shardline_loader.shards import Manifest

from ..extras import require
from ..features import FeatureSpec, Fixed, Image, Steps, VarLen, describe_tensor
from ..parsing import BYTES, KIND_DTYPES
from ..sources import FEATURES, Examples, Source, schema
from ..storage import is_image
from . import encoded_values
from .key_stats import Census, Tally, census
from .sampling import sample

Holds: TypeAlias = Literal["Example", "SequenceExample", "other"]

_SNIFFED = 4096  # values, shared among the keys of images and tensors
_LEAST_SNIFFED = 4


class UndecodableImages(Error):
    """Inference has found images, and the `image` extra is not installed."""


@dataclass
class Inference:
    basis: str  # the words that follow "inferred from"
    sampled: bool = True  # or else TFDS declares the features
    holds: Holds = "Example"
    features: dict[str, FeatureSpec] = field(default_factory=dict)
    hints: list[str] = field(default_factory=list)  # only sl.inspect shows these
    warnings: list[str] = field(default_factory=list)  # loading logs these too
    conflicts: list[str] = field(default_factory=list)  # loading raises these
    undecodable: list[str] = field(default_factory=list)  # images, given as bytes: loading raises


def infer(source: Source, manifest: Manifest) -> Inference:
    prepared = source.tfds(manifest) if isinstance(source, Examples) else None
    if prepared and (declared := schema.declared(prepared)):
        found = _from_declared(declared, manifest)
    else:
        found = _from_census(_census(manifest))
    found.features = dict(sorted(found.features.items()))
    return found


def infer_to_load(source: Source, manifest: Manifest) -> Inference:
    """As `infer`, but it raises unless the specs read the records."""
    found, path = infer(source, manifest), printable(manifest.shards[0].path)
    if found.holds == "other":
        raise SchemaError(
            f"{path}: the records are not Examples with features. "
            "Dataset.from_records gives them unparsed."
        )
    rest = ", ".join(f"{name!r}: sl.{spec!r}" for name, spec in found.features.items())
    if found.conflicts:
        remedy = f"Leave it out with features={{{rest}}}, or use" if rest else "Use"
        raise SchemaError(f"{path}: {' '.join(found.conflicts)} {remedy} Dataset.from_records.")
    if found.undecodable:
        raise UndecodableImages(
            f"{path}: feature {found.undecodable[0]!r} holds images, and {_lacking_extra()}\n"
            f"Or read them as bytes, with features={{{rest}}}."
        )
    return found


def _lacking_extra() -> Error | None:
    """The error that says how to install the `image` extra, unless it is installed."""
    try:
        require("PIL.Image", "image")
        require("simplejpeg", "image")
    except Error as error:
        return error
    return None


def _decodes_images(key: str, found: Inference) -> bool:
    """Whether the `image` extra is installed. If not, the feature is noted as undecodable."""
    if error := _lacking_extra():
        found.undecodable.append(key)
        found.hints.append(f"feature {key!r} holds images, but is shown as bytes, since {error}")
    return not error


def _from_declared(declared: dict[str, FeatureSpec | None], manifest: Manifest) -> Inference:
    found = Inference(FEATURES, sampled=False)
    for key, spec in declared.items():
        inner = spec.spec if isinstance(spec, Steps) else spec
        if isinstance(inner, Image) and not _decodes_images(key, found):
            found.features[key] = Fixed("bytes") if spec is inner else Steps(Fixed("bytes"))
        elif spec:
            found.features[key] = spec
    undecoded = [key for key, spec in declared.items() if spec is None]
    tallies = _census(manifest).tallies if undecoded else []
    for key in undecoded:
        lists: dict[str, FeatureSpec] = {
            tally.key: VarLen(KIND_DTYPES[tally.kinds[0]])
            for tally in tallies
            if tally.kinds and tally.key not in found.features
            if tally.key == key or tally.key.startswith(f"{key}/")
        }
        found.features |= lists
        if lists:
            found.hints.append(f"no spec decodes feature {key!r}, so it comes as it is stored.")
        else:
            found.warnings.append(f"feature {key!r} is left out, since no sampled record has it.")
    return found


def _census(manifest: Manifest) -> Census:
    try:
        return census(sample(manifest))
    except SchemaError as error:  # a record past the limits
        others = " or a shard beside it" if len(manifest.shards) > 1 else ""
        raise SchemaError(f"{printable(manifest.shards[0].path)}{others}: {error}") from None


def _from_census(counted: Census) -> Inference:
    found = Inference(f"{'all' if counted.whole else 'a sample of'} {counted.records:,} records")
    if counted.records and not any(tally.kinds for tally in counted.tallies):
        return replace(found, holds="other")
    if any(tally.stepwise for tally in counted.tallies):
        found.holds = "SequenceExample"
    encoded = {(tally.key, tally.stepwise) for tally in counted.tallies if _is_encoded(tally)}
    share = max(_LEAST_SNIFFED, _SNIFFED // max(1, len(encoded)))
    keys = {tally.key for tally in counted.tallies}
    optional = []
    for tally in counted.tallies:
        dtypes = [KIND_DTYPES[kind] for kind in tally.kinds]
        if not dtypes:
            found.hints.append(f"feature {tally.key!r} is left out, since it never has a list.")
            continue
        if len(dtypes) > 1:
            found.conflicts.append(
                f"feature {tally.key!r} holds {dtypes[0]} in some records "
                f"and {dtypes[1]} in others."
            )
            continue
        spec = _plain(dtypes[0], tally)
        if isinstance(spec, VarLen) and not tally.stepwise and tally.counts.max(initial=0) == 1:
            optional.append(tally.key)
        if (tally.key, tally.stepwise) in encoded:
            spec = _decoder(tally, share, counted.whole, found) or spec
        name = tally.key
        if tally.stepwise:
            while name in found.features or (name != tally.key and name in keys):
                name += "/steps"
            spec = Steps(spec, key=None if name == tally.key else tally.key)
        found.features[name] = spec
    if optional:
        others = f" and {len(optional) - 1:,} more" if len(optional) > 1 else ""
        found.hints.append(
            f"some records have one value of {optional[0]!r}{others}, and others none. "
            "For plain arrays, replace sl.VarLen(dtype) by sl.Fixed(dtype, default=...)."
        )
    return found


def _plain(dtype: str, tally: Tally) -> FeatureSpec:
    least, most = (int(tally.counts.min()), tally.counts.max()) if len(tally.counts) else (0, 0)
    return Fixed(dtype, (least,) if least > 1 else ()) if 0 < least == most else VarLen(dtype)


def _is_encoded(tally: Tally) -> bool:
    """Whether its first value is an image or a tensor."""
    if tally.kinds != [BYTES] or not len(tally.values):
        return False
    first = _spread(tally.values, 1)[0]
    return is_image(first) or describe_tensor(first) is not None


def _spread(values: Spans, count: int) -> list[bytes]:
    """Evenly spaced ones, and the shortest and the longest, which are the likeliest to differ."""
    sizes = values.stops - values.starts
    even = np.arange(min(count, len(sizes))) * len(sizes) // min(count, len(sizes))
    rows = np.unique([*even, sizes.argmin(), sizes.argmax()])
    return _core.slice_bytes(values.data, values.starts[rows], values.stops[rows])


def _decoder(tally: Tally, share: int, whole: bool, found: Inference) -> FeatureSpec | None:
    """The Image or Tensor that fits `share` of the values. `whole`: the sample has all records."""
    values, key = _spread(tally.values, share), tally.key
    images = all(map(is_image, values))
    single = (tally.counts == 1).all()  # or else it stays bytes, whatever is installed
    if images and (not _decodes_images(key, found) if single else _lacking_extra()):
        return None
    if (
        spec := encoded_values.image_spec(values) if images else encoded_values.tensor_spec(values)
    ) is None:
        if any(map(is_image, values)):
            found.hints.append(
                f"not every value in {key!r} is a sound image, so it comes as bytes. "
                "sl.Image() with skip_errors= reads those that are."
            )
        return None
    loose = replace(spec, shape=None) if isinstance(spec, Image) else spec
    if not single:
        if found.holds == "Example":
            found.hints.append(f"sl.{Steps(loose)!r} may decode the values in {key!r}.")
        return None
    # One image of another size would stop the training, so only seeing all gives a shape.
    if spec == loose or (whole and len(values) == len(tally.values)):
        return spec
    found.hints.append(
        f"the sampled images in {key!r} have one size. If all do, sl.{spec!r} gives batches of "
        "one array."
    )
    return loose
