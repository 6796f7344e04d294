"""Fills in the sample rate and channels that an Audio spec leaves out, from the first sound file.

This is done once for a dataset, so that every worker holds all files to the same format.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from shardline_loader.errors import Refused, SchemaError
from shardline_loader.shards import Manifest

from ..features import Audio, BadAudio, FeatureSpec, Steps, innermost, key_of, open_audio
from ..parsing import BYTES, protos
from ..sources import Source
from .keyed_samples import sampled_bytes
from .sampling import sample


def lacks_audio_format(spec: FeatureSpec) -> bool:
    return isinstance(audio := innermost(spec), Audio) and not audio._is_complete


def with_audio_formats(
    features: Mapping[str, FeatureSpec], source: Source, manifest: Manifest
) -> dict[str, FeatureSpec]:
    """The features with their Audio specs completed, as far as the sample has sound files."""
    lacking = {name: spec for name, spec in features.items() if lacks_audio_format(spec)}
    if not source.keyed:
        payloads = sample(manifest).payloads if lacking else []
        files = {name: _values(payloads, spec._key(name)) for name, spec in lacking.items()}
    else:
        keys = {name: key_of(name, spec) for name, spec in lacking.items()}
        sampled = sampled_bytes(source, manifest, set(keys.values()))
        files = {name: iter(sampled[key]) for name, key in keys.items()}
    return dict(features) | {name: _completed(spec, files[name]) for name, spec in lacking.items()}


def check_mixed_rates(datasets: Iterable[Mapping[str, FeatureSpec]]) -> None:
    """Raise unless the datasets of a Mix state one sample rate for each column that they share."""
    rates = defaultdict[str, list[int | None]](list)
    for features in datasets:
        for name, spec in features.items():
            if isinstance(audio := innermost(spec), Audio):
                rates[name].append(audio.sample_rate)
    for name, stated in rates.items():
        if len(stated) > 1 and (None in stated or len(set(stated)) > 1):
            raise Refused(
                f"the datasets of this Mix read {name!r} with the sample rates {stated}. Give each "
                "sl.Audio the same sample_rate=, or resample in a dataset's transform."
            )


def _completed(spec: FeatureSpec, files: Iterator[bytes]) -> FeatureSpec:
    if isinstance(spec, Steps):
        return replace(spec, spec=_completed(spec.spec, files))
    assert isinstance(spec, Audio)
    for data in files:
        with suppress(BadAudio), open_audio(data) as file:  # the loader reports a bad one
            return spec._completed(file)
    return spec


def _values(payloads: list[bytes], key: str) -> Iterator[bytes]:
    """The bytes values under this key, in a plain list or a feature list."""
    for payload in payloads:
        with suppress(SchemaError):  # too large to look into
            plain = (protos.lists_of(payload) or {}).get(key)
            for kind, values in [plain] if plain else protos.steps_of(payload).get(key, []):
                yield from values if kind == BYTES else ()
