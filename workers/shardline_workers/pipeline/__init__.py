"""Turns a dataset's features and transforms into the stages that a worker runs.

- `processing.py`: `Pipeline`, which describes a dataset to workers and runs its stages.
- `compile.py`: builds and fuses the list of stages.
- `handover.py`: carries rows across the shuffle, from the early stages to the late ones.
  `shared_items.py` does so for frames and other items that several rows share.
- `pickling.py`: serializes a pipeline, with users' functions, for the workers.
"""

from . import handover, pickling
from .compile import Parser, Stage, stages
from .pickling import publish
from .processing import Pipeline

__all__ = ["Parser", "Pipeline", "Stage", "handover", "pickling", "publish", "stages"]
