"""Runs users' functions, and turns their results back into columns."""

from .calls import ColumnCall, FunctionCall, RowCalls
from .carried_generators import CarriedGenerators
from .global_generators import globals_by_name
from .outputs import ApplyOutputs, Outputs
from .padding import CheckStepPadding, ProtectPadding, columns_of
from .views import Views, shown
from .wrappers import Batched, Filter, FlatMap, Map, RowFunction

__all__ = [
    "ApplyOutputs",
    "Batched",
    "CarriedGenerators",
    "CheckStepPadding",
    "ColumnCall",
    "Filter",
    "FlatMap",
    "FunctionCall",
    "Map",
    "Outputs",
    "ProtectPadding",
    "RowCalls",
    "RowFunction",
    "Views",
    "columns_of",
    "globals_by_name",
    "shown",
]
