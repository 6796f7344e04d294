"""Infers a dataset's feature specs from stored metadata, or from a sample of its records.

- `sampling.py` reads the sample, and `key_stats.py` counts what it has under each key.
- `keyed_samples.py` samples the formats that have a schema, for their images and sound.
- `infer_features.py` picks the specs, with `encoded_values.py` for images and tensors.
- `audio_formats.py` takes an Audio spec's sample rate and channels from the sample.
- `saved_features.py` is the file of specs that `sl.save` stores, in the form of `spec_json.py`.
- `spelling.py` uses the same sample to catch misspelt keys in the user's own specs.
- `summary.py` is `sl.inspect`.
"""

from . import saved_features, spec_json
from .audio_formats import check_mixed_rates, lacks_audio_format, with_audio_formats
from .infer_features import infer_to_load
from .spelling import check_spelling
from .summary import inspect

__all__ = [
    "check_mixed_rates",
    "check_spelling",
    "infer_to_load",
    "inspect",
    "lacks_audio_format",
    "saved_features",
    "spec_json",
    "with_audio_formats",
]
