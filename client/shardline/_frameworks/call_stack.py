"""Detects a training framework that iterates over a loader on the user's behalf.

Lightning and Accelerate read ahead of the training step, divide the batches among ranks again, or
save only rank 0's state. Neither tells the loader, so it has to search the call stack.
"""

import sys
from types import FrameType
from typing import Any


def caller(module: str) -> Any:
    """The `self` of the innermost running method in a module whose name ends in `module`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).endswith(module) and "self" in frame.f_locals:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None
