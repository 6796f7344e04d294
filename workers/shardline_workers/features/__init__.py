"""Feature specs, each of which turns one key of an Example into a column."""

from .base import Features, FeatureSpec
from .image import EncodedImages, Image
from .parse import Parse
from .raw import Raw
from .steps import Steps
from .tensor import Tensor, describe_tensor, filled_bytes
from .values import TEXT, Fixed, VarLen

__all__ = [
    "TEXT",
    "EncodedImages",
    "FeatureSpec",
    "Features",
    "Fixed",
    "Image",
    "Parse",
    "Raw",
    "Steps",
    "Tensor",
    "VarLen",
    "describe_tensor",
    "filled_bytes",
]
