"""Checks that a model keeps the documents of a padding-free row apart.

Nothing in a model says whether it does. Many ignore the boundaries, and train without an error.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device

from shardline_loader.data import Ragged
from shardline_loader.errors import Refused

from ._causal_lm import causal_lm

_LENGTH = 4  # tokens in each document
# How much a document's logits may change with its neighbours, as a share of the change with its
# own tokens. On a CPU it is 0. These allow for kernels that are not deterministic.
_TOLERANCE, _TOLERANCE_IN_16_BITS = 1e-4, 0.02


def require_isolation(model: Any, unwrapped: Any, names: Collection[str], args: Any) -> None:
    """Run the documents A B C and then C B A, and raise if the logits of B differ.

    Both rows have the same tokens, so even a mixture of experts rounds alike in both. `names` are
    the arguments that the model gets. Only Transformers' own models can be checked.
    """
    config: Any = getattr(unwrapped, "config", None)
    if not hasattr(config, "get_text_config"):
        return
    vocabulary = config.get_text_config().vocab_size
    # Special tokens are at either end of a vocabulary.
    documents = np.linspace(vocabulary // 4, vocabulary // 2, 3 * _LENGTH).astype(np.int64)
    documents = documents.reshape(3, _LENGTH)
    was_training = model.training
    model.eval()
    try:
        first, second = (
            _logits(model, rows, names, args.device) for rows in (documents, documents[::-1])
        )
    finally:
        model.train(was_training)
    if first is None or second is None:
        return
    change = (first - second).abs().reshape(3, -1).mean(1)
    short = args.bf16 or args.fp16 or any(one.element_size() < 4 for one in unwrapped.parameters())
    if change[1] > (_TOLERANCE_IN_16_BITS if short else _TOLERANCE) * change[0]:
        raise Refused(
            f"{type(unwrapped).__name__} lets the documents of a padding-free row see each other. "
            "Try another attn_implementation, or leave out causal_lm and give it padded rows "
            "with an attention_mask."
        )


def _logits(model: Any, documents: Any, names: Collection[str], device: Any) -> Any:
    row = causal_lm({"tokens": Ragged(documents.flatten(), np.arange(4) * _LENGTH)})
    inputs = {name: one for name, one in row.items() if name in names and name != "labels"}
    with torch.no_grad():
        outputs = model(**send_to_device(inputs, device))
    logits = outputs.get("logits") if isinstance(outputs, Mapping) else outputs[0]
    if logits is None or logits.shape[:2] != (1, documents.size):
        return None
    return logits.float()
