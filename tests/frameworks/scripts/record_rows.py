"""Runs a training script unchanged, and writes the rows that its model gets to rows-RANK.jsonl.

Arguments: the script, and its own.
"""

import json
import os
import runpy
import sys

from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel


def record(module, arguments):
    if isinstance(module, DistributedDataParallel):
        (batch,) = arguments
        with open(f"rows-{os.environ['RANK']}.jsonl", "a") as file:
            for row in zip(batch["_source"].tolist(), batch["tokens"].tolist(), strict=True):
                print(json.dumps(row), file=file)


register_module_forward_pre_hook(record)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
