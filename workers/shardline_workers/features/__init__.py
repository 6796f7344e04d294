"""Feature specs, each of which turns one key of an Example into a column.

The specs are in `fixed_varlen.py` (Fixed, VarLen), `raw.py`, `image.py`, `mask.py`, `audio.py`
(with `audio_files.py`), `tensor.py` (with `flat_tensors.py`) and `steps.py` (with `nested.py`, and
`frames.py`, which decodes steps of images).
`parse.py` is the pipeline stage that runs the parser, and passes each spec its key's values as
`ValueLists` (`value_lists.py`). `parse_keyed.py` does the same for other formats' records
(`keyed.py`). `sizes.py` estimates a spec's memory.
`hashed.py` has the forms of Fixed and VarLen that hash their strings, for `ops.Hash`.

To add a spec, write a frozen dataclass of `PrintedAsCode` and `FeatureSpec` (`base.py`) in a new
file. Set `_kind` and `_width` to say which list to parse, and write `_decode`, which returns the
column and reports bad records with `ValueLists.reject`. Export it here and from
`shardline/__init__.py`. docs/extending.md has an example.
"""

from .audio import Audio
from .audio_files import BadAudio, open_audio
from .base import Features, FeatureSpec
from .fixed_varlen import ESCAPED, TEXT, Fixed, VarLen, holds_sequences
from .frames import Resolve, as_rows, flat_index, resolved
from .hashed import hash_spans, hash_strings, with_hashing
from .image import EncodedImages, Image
from .keyed import KeyedRecords, Level, Stored
from .mask import Mask, named_like_mask
from .nested import FLAT_VALUES
from .padded_raw import PaddedRaw
from .parse import Parse
from .parse_keyed import ParseKeyed, key_of
from .raw import Raw
from .steps import Steps, innermost
from .tensor import Tensor, describe_tensor, filled_bytes, serialize_tensor

__all__ = [
    "ESCAPED",
    "FLAT_VALUES",
    "TEXT",
    "Audio",
    "BadAudio",
    "EncodedImages",
    "FeatureSpec",
    "Features",
    "Fixed",
    "Image",
    "KeyedRecords",
    "Level",
    "Mask",
    "PaddedRaw",
    "Parse",
    "ParseKeyed",
    "Raw",
    "Resolve",
    "Steps",
    "Stored",
    "Tensor",
    "VarLen",
    "as_rows",
    "describe_tensor",
    "filled_bytes",
    "flat_index",
    "hash_spans",
    "hash_strings",
    "holds_sequences",
    "innermost",
    "key_of",
    "named_like_mask",
    "open_audio",
    "resolved",
    "serialize_tensor",
    "with_hashing",
]
