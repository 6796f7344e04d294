"""Runs a training script unchanged, and kills rank 1 after a number of its optimizer's steps.

Arguments: that number, the script, and the script's own.
"""

import os
import runpy
import signal
import sys
from itertools import count

from torch.optim.optimizer import register_optimizer_step_post_hook

fatal_step, steps = int(sys.argv[1]), count(1)


def after_step(*_):
    if next(steps) == fatal_step and os.environ["RANK"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)


register_optimizer_step_post_hook(after_step)
sys.argv = sys.argv[2:]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
