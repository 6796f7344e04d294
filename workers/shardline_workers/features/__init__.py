"""Feature specs, each of which turns one key of an Example into a column.

The specs are in `fixed_varlen.py` (Fixed, VarLen), `raw.py`, `image.py`, `mask.py`, `tensor.py` and
`steps.py`. `parse.py` is the pipeline stage that runs the parser, and passes each spec its key's
values as `ValueLists` (`value_lists.py`). `sizes.py` estimates a spec's memory.

To add a spec, write a frozen dataclass of `PrintedAsCode` and `FeatureSpec` (`base.py`) in a new
file. Set `_kind` and `_width` to say which list to parse, and write `_decode`, which returns the
column and reports bad records with `ValueLists.reject`. Export it here and from
`shardline/__init__.py`. docs/extending.md has an example.
"""

from .base import Features, FeatureSpec
from .fixed_varlen import TEXT, Fixed, VarLen
from .image import EncodedImages, Image
from .mask import Mask, named_like_mask
from .padded_raw import PaddedRaw
from .parse import Parse
from .raw import Raw
from .steps import Steps
from .tensor import Tensor, describe_tensor, filled_bytes, serialize_tensor

__all__ = [
    "TEXT",
    "EncodedImages",
    "FeatureSpec",
    "Features",
    "Fixed",
    "Image",
    "Mask",
    "PaddedRaw",
    "Parse",
    "Raw",
    "Steps",
    "Tensor",
    "VarLen",
    "describe_tensor",
    "filled_bytes",
    "named_like_mask",
    "serialize_tensor",
]
