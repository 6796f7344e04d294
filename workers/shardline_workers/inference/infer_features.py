"""Picks feature specs for a dataset that was given none, from stored metadata or a sample."""

from dataclasses import dataclass, field, replace

import numpy as np

from shardline_loader.data import Spans
from shardline_loader.errors import Error, SchemaError, printable
from shardline_loader.native import _core
from shardline_loader.shards import Manifest

from ..extras import MissingExtra, require
from ..features import (
    FeatureSpec,
    Fixed,
    Image,
    PaddedRaw,
    Steps,
    VarLen,
    describe_tensor,
    innermost,
)
from ..parsing import BYTES, KIND_DTYPES
from ..sources import FEATURES, Examples, Schema, Source, schema
from ..storage import is_image
from . import encoded_values, saved_features
from .audio_formats import with_audio_formats
from .key_stats import KeyStats, SampleStats, collect_stats
from .keyed_samples import sampled_bytes
from .sampling import sample

_EXAMINED_VALUES = 4096  # how many values to examine, over all keys of images and tensors
_MIN_EXAMINED_VALUES = 4  # for each key


@dataclass
class Inference:
    """The inferred specs, and what to tell the user about them."""

    inferred_from: str  # the words that follow "inferred from"
    sampled: bool = True  # False if the features come from metadata
    holds: str = "Example"  # or "SequenceExample", "other", or what a source's schema says
    features: dict[str, FeatureSpec] = field(default_factory=dict)
    hints: list[str] = field(default_factory=list)  # only sl.inspect shows these
    warnings: list[str] = field(default_factory=list)  # loading logs these too
    conflicts: list[str] = field(default_factory=list)  # loading raises these
    # Keys of images that can't be decoded without the `image` extra. Loading raises on these.
    undecodable: list[str] = field(default_factory=list)


def infer(source: Source, manifest: Manifest) -> Inference:
    """Infer the specs. Conflicts and undecodable images are recorded in the result, not raised."""
    if own := source.schema(manifest):
        return _from_schema(own, source, manifest)
    if saved := saved_features.load(manifest.shards):
        return _from_saved(saved)
    prepared = source.tfds(manifest) if isinstance(source, Examples) else None
    if prepared and (declared := schema.declared(prepared)):
        found = _from_declared(declared, manifest)
    else:
        found = _from_sample(_sample_stats(manifest))
    found.features = dict(sorted(found.features.items()))
    return found


def infer_to_load(source: Source, manifest: Manifest) -> Inference:
    """Like `infer`, but raises unless the inferred specs can read the records."""
    found, path = infer(source, manifest), printable(manifest.shards[0].path)
    if found.holds == "other":
        raise SchemaError(
            f"{path}: the records are not Examples with features. "
            "Dataset.from_records gives them unparsed."
        )
    rest = ", ".join(f"{name!r}: sl.{spec!r}" for name, spec in found.features.items())
    given = f"{source.features_argument}={{{rest}}}"
    if found.conflicts:
        remedies = [f"leave it out with {given}"] * bool(rest)
        remedies += ["use Dataset.from_records"] * (not source.keyed)
        remedy = ", or ".join(remedies) or "write the files again"
        raise SchemaError(f"{path}: {' '.join(found.conflicts)} {remedy[0].upper()}{remedy[1:]}.")
    if found.undecodable:
        raise MissingExtra(
            f"{path}: feature {found.undecodable[0]!r} holds images, and {_missing_extra_error()}\n"
            f"Or read them as bytes, with {given}.",
            "image",
        )
    return replace(found, features=with_audio_formats(found.features, source, manifest))


def _missing_extra_error() -> Error | None:
    """The error that says how to install the `image` extra, or None if it is installed."""
    try:
        require("PIL.Image", "image")
        require("simplejpeg", "image")
    except Error as error:
        return error
    return None


def _decodes_images(key: str, found: Inference) -> bool:
    """Whether the `image` extra is installed. If not, the feature is noted as undecodable."""
    if error := _missing_extra_error():
        found.undecodable.append(key)
        found.hints.append(f"feature {key!r} holds images, but is shown as bytes, since {error}")
    return not error


def _from_schema(own: Schema, source: Source, manifest: Manifest) -> Inference:
    """Use the source's specs. Where it expects images, a sample shows what kind they are."""
    found = Inference(own.inferred_from, holds=own.holds, features=dict(own.features))
    found.hints, found.conflicts = list(own.hints), list(own.conflicts)
    images = [key for key, spec in own.features.items() if isinstance(innermost(spec), Image)]
    for key, values in sampled_bytes(source, manifest, images).items():
        spec: FeatureSpec = Fixed("bytes")
        if _decodes_images(key, found):
            sound = list(filter(is_image, values))
            sampled = encoded_values.image_spec(key, sound, found.hints) if sound else None
            spec = replace(sampled or Image(), shape=None)
        found.features[key] = _with_innermost(own.features[key], spec)
    return found


def _with_innermost(spec: FeatureSpec, inner: FeatureSpec) -> FeatureSpec:
    return Steps(_with_innermost(spec.spec, inner)) if isinstance(spec, Steps) else inner


def _from_saved(features: dict[str, FeatureSpec]) -> Inference:
    hints = [
        f"with features=, {name!r} is padded only by outputs={{{name!r}: sl.{spec.padding!r}}}."
        for name, spec in features.items()
        if isinstance(spec, PaddedRaw)
    ]
    return Inference("the specs that sl.save stored", sampled=False, features=features, hints=hints)


def _from_declared(declared: dict[str, FeatureSpec | None], manifest: Manifest) -> Inference:
    """Use the specs that TFDS declares. A feature without one is read as its stored lists."""
    found = Inference(FEATURES, sampled=False)
    for key, spec in declared.items():
        if spec and isinstance(innermost(spec), Image) and not _decodes_images(key, found):
            found.features[key] = _with_innermost(spec, Fixed("bytes"))
        elif spec:
            found.features[key] = spec
    undecoded = [key for key, spec in declared.items() if spec is None]
    per_key = _sample_stats(manifest).per_key if undecoded else []
    for key in undecoded:
        lists: dict[str, FeatureSpec] = {
            stats.key: VarLen(KIND_DTYPES[stats.kinds[0]])
            for stats in per_key
            if stats.kinds and stats.key not in found.features
            if stats.key == key or stats.key.startswith(f"{key}/")
        }
        found.features |= lists
        if lists:
            found.hints.append(f"no spec decodes feature {key!r}, so it comes as it is stored.")
        else:
            found.warnings.append(f"feature {key!r} is left out, since no sampled record has it.")
    return found


def _sample_stats(manifest: Manifest) -> SampleStats:
    try:
        return collect_stats(sample(manifest))
    except SchemaError as error:  # a record past the limits
        others = " or a shard beside it" if len(manifest.shards) > 1 else ""
        raise SchemaError(f"{printable(manifest.shards[0].path)}{others}: {error}") from None


def _from_sample(sampled: SampleStats) -> Inference:
    """Pick a spec for each key of the sample."""
    found = Inference(f"{'all' if sampled.whole else 'a sample of'} {sampled.records:,} records")
    if sampled.records and not any(stats.kinds for stats in sampled.per_key):
        return replace(found, holds="other")
    if any(stats.is_feature_list for stats in sampled.per_key):
        found.holds = "SequenceExample"
    encoded = {
        (stats.key, stats.is_feature_list) for stats in sampled.per_key if _is_encoded(stats)
    }
    values_per_key = max(_MIN_EXAMINED_VALUES, _EXAMINED_VALUES // max(1, len(encoded)))
    keys = {stats.key for stats in sampled.per_key}
    optional = []
    for stats in sampled.per_key:
        dtypes = [KIND_DTYPES[kind] for kind in stats.kinds]
        if not dtypes:
            found.hints.append(f"feature {stats.key!r} is left out, since it never has a list.")
            continue
        if len(dtypes) > 1:
            found.conflicts.append(
                f"feature {stats.key!r} holds {dtypes[0]} in some records "
                f"and {dtypes[1]} in others."
            )
            continue
        spec = _plain(dtypes[0], stats)
        if (
            isinstance(spec, VarLen)
            and not stats.is_feature_list
            and stats.counts.max(initial=0) == 1
        ):
            optional.append(stats.key)
        if (stats.key, stats.is_feature_list) in encoded:
            spec = _decoder(stats, values_per_key, sampled.whole, found) or spec
        name = stats.key
        if stats.is_feature_list:
            while name in found.features or (name != stats.key and name in keys):
                name += "/steps"
            spec = Steps(spec, key=None if name == stats.key else stats.key)
        found.features[name] = spec
    if optional:
        others = f" and {len(optional) - 1:,} more" if len(optional) > 1 else ""
        found.hints.append(
            f"some records have one value of {optional[0]!r}{others}, and others none. "
            "For plain arrays, replace sl.VarLen(dtype) by sl.Fixed(dtype, default=...)."
        )
    return found


def _plain(dtype: str, stats: KeyStats) -> FeatureSpec:
    """Fixed if every record has the same number of values, and otherwise VarLen."""
    least, most = (int(stats.counts.min()), stats.counts.max()) if len(stats.counts) else (0, 0)
    return Fixed(dtype, (least,) if least > 1 else ()) if 0 < least == most else VarLen(dtype)


def _is_encoded(stats: KeyStats) -> bool:
    """Whether the key's first value is an encoded image or a serialized tensor."""
    if stats.kinds != [BYTES] or not len(stats.values):
        return False
    first = _spread(stats.values, 1)[0]
    return is_image(first) or describe_tensor(first) is not None


def _spread(values: Spans, count: int) -> list[bytes]:
    """`count` evenly spaced values, plus the shortest and longest, which often differ most."""
    sizes = values.stops - values.starts
    even = np.arange(min(count, len(sizes))) * len(sizes) // min(count, len(sizes))
    rows = np.unique([*even, sizes.argmin(), sizes.argmax()])
    return _core.slice_bytes(values.data, values.starts[rows], values.stops[rows])


def _decoder(stats: KeyStats, count: int, whole: bool, found: Inference) -> FeatureSpec | None:
    """The Image, Mask or Tensor spec that fits `count` of the key's values, or None for bytes.

    `whole` says whether the sample has all of the dataset's records. Hints are added to `found`.
    """
    values, key = _spread(stats.values, count), stats.key
    images = all(map(is_image, values))
    single = (stats.counts == 1).all()  # or else it stays bytes, whatever is installed
    if images and (not _decodes_images(key, found) if single else _missing_extra_error()):
        return None
    spec = (
        encoded_values.image_spec(key, values, found.hints)
        if images
        else encoded_values.tensor_spec(values)
    )
    if spec is None:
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
    # One image of another size would stop the training, so a shape is inferred only if every image
    # was examined.
    if spec == loose or (whole and len(values) == len(stats.values)):
        return spec
    found.hints.append(
        f"the sampled images in {key!r} have one size. If all do, sl.{spec!r} gives batches of "
        "one array."
    )
    return loose
