"""The trainer's data path: read tasks, the shuffle buffer, and batch assembly."""

from .batches import Step, step_count
from .catalog import Catalog, Listing
from .session import Session
from .stream import Batching

__all__ = ["Batching", "Catalog", "Listing", "Session", "Step", "step_count"]
