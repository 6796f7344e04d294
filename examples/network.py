"""The NumPy examples' model: 500 hidden ReLUs and 10 classes, trained by plain SGD."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Batch: TypeAlias = dict[str, Array]

HIDDEN, CLASSES = 500, 10
L2 = 0.0001  # the loss has L2 / 2 times the sum of the squared weights


class Network:
    def __init__(self, inputs: int, rate: float, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.rate = rate
        self.w1 = rng.normal(0, (2 / inputs) ** 0.5, (inputs, HIDDEN)).astype(np.float32)
        self.w2 = rng.normal(0, (2 / HIDDEN) ** 0.5, (HIDDEN, CLASSES)).astype(np.float32)
        self.b1 = np.zeros(HIDDEN, np.float32)
        self.b2 = np.zeros(CLASSES, np.float32)

    def forward(self, images: Array) -> tuple[Array, Array, Array]:
        """Each layer's values: the flat images, the hidden units and the classes' scores."""
        inputs = images.reshape(len(images), -1)
        hidden = np.maximum(inputs @ self.w1 + self.b1, 0)
        return inputs, hidden, hidden @ self.w2 + self.b2

    def learn(self, batch: Batch) -> float:
        """Take one step, and return the batch's cross-entropy before it."""
        inputs, hidden, scores = self.forward(batch["image"])
        scores -= scores.max(axis=1, keepdims=True)
        log_chances = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
        right = np.arange(len(inputs)), batch["label"]

        # Backpropagation. The rate goes in first, where the array is smallest.
        at_scores = np.exp(log_chances)
        at_scores[right] -= 1
        at_scores *= self.rate / len(inputs)
        at_hidden = at_scores @ self.w2.T * (hidden > 0)
        for weights, biases, below, above in (
            (self.w1, self.b1, inputs, at_hidden),
            (self.w2, self.b2, hidden, at_scores),
        ):
            weights *= 1 - self.rate * L2
            weights -= below.T @ above
            biases -= above.sum(axis=0)
        return float(-log_chances[right].mean())

    def accuracy(self, batches: Iterable[Batch]) -> float:
        hits = [self.forward(b["image"])[2].argmax(axis=1) == b["label"] for b in batches]
        return float(np.concatenate(hits).mean())
