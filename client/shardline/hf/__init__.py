"""Trains and evaluates Hugging Face Transformers models with Loaders.

- _trainer.py: `Trainer`, which connects the files below to the methods of transformers.Trainer.
- _causal_lm.py: `causal_lm`, the collate for Transformers' padding-free form.
- _inputs.py: turns a loader's batch into the arguments of a model's `forward`.
- _loaders.py: reads a Loader for the Trainer. No other file here uses its private members.
- _training.py: follows the training loader's position, and saves and restores it.
- _schedule.py: works out the steps and epochs that are left from that position.
- _evaluation.py: keeps the ranks in step during evaluation, and combines their results.
- _isolation.py: checks that a model keeps the documents of one row apart.
- _replacing.py: replaces an attribute for the length of a `with` block.
"""

from shardline_workers.extras import require as _require
from shardline_workers.pipeline import publish as _publish

for _module in ("transformers", "accelerate", "torch"):
    _require(_module, "hf")

from ._causal_lm import causal_lm  # noqa: E402
from ._trainer import Trainer  # noqa: E402

__all__ = ["Trainer", "causal_lm"]

_publish(__name__)
