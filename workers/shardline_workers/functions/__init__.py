"""Runs users' functions, and turns their results back into columns."""

from .calls import ColumnCall, FunctionCall, RowCalls
from .carried_generators import Carried
from .global_generators import globals_by_name
from .outputs import Declare, Outputs
from .padding import CheckStepPadding, SparePadding, columns_of
from .views import Views, shown
from .wrappers import Batched, Filter, FlatMap, Map, RowFunction

__all__ = [
    "Batched",
    "Carried",
    "CheckStepPadding",
    "ColumnCall",
    "Declare",
    "Filter",
    "FlatMap",
    "FunctionCall",
    "Map",
    "Outputs",
    "RowCalls",
    "RowFunction",
    "SparePadding",
    "Views",
    "columns_of",
    "globals_by_name",
    "shown",
]
