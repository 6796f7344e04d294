"""Runs users' transform functions, and turns their results back into columns.

- `wrappers.py`: Map, Filter, FlatMap, Batched and AfterShuffle, which say how to call a function.
- `calls.py`: the pipeline stages that make the calls. `batch_transform.py` calls one on batches.
- `views.py` converts columns to what a function sees, and `stacking.py` converts its results back.
- `outputs.py`: the last stage, which applies `outputs=`.
- `frames.py`: lets ops work on the frames that a function picked from `Steps(Image())`.
- `padding.py`: tracks padding through a function, so that later ops leave it alone.
- `global_rngs.py` and `carried_rngs.py` seed the random generators that functions use.
  `references.py` finds the generators that a function holds.
"""

from .batch_transform import BatchTransform
from .calls import ColumnCall, FunctionCall, RowCalls
from .carried_rngs import CarriedGenerators
from .global_rngs import globals_by_name
from .outputs import ApplyOutputs, Declaration, Outputs, PadTensors, as_output, ragged_of
from .padding import CheckStepPadding, ProtectPadding, columns_of, with_marks
from .views import Views, as_plain
from .wrappers import AfterShuffle, Batched, Filter, FlatMap, Map, RowFunction

__all__ = [
    "AfterShuffle",
    "ApplyOutputs",
    "BatchTransform",
    "Batched",
    "CarriedGenerators",
    "CheckStepPadding",
    "ColumnCall",
    "Declaration",
    "Filter",
    "FlatMap",
    "FunctionCall",
    "Map",
    "Outputs",
    "PadTensors",
    "ProtectPadding",
    "RowCalls",
    "RowFunction",
    "Views",
    "as_output",
    "as_plain",
    "columns_of",
    "globals_by_name",
    "ragged_of",
    "with_marks",
]
