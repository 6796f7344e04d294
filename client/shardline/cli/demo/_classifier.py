"""The demo's model: one hidden layer, trained by gradient descent with momentum."""

import numpy as np

from shardline_loader.data import Array

_HIDDEN = 64
_MOMENTUM = 0.9


class Classifier:
    def __init__(self, inputs: int, classes: int, rng: np.random.Generator) -> None:
        self._parameters: list[Array] = []
        for rows, columns in ((inputs, _HIDDEN), (_HIDDEN, classes)):
            weights = rng.normal(0, (2 / rows) ** 0.5, (rows, columns)).astype(np.float32)
            self._parameters += [weights, np.zeros(columns, np.float32)]
        self._velocities = [np.zeros_like(parameter) for parameter in self._parameters]

    def predict(self, inputs: Array) -> Array:
        labels: Array = self._forward(inputs)[1].argmax(axis=1)
        return labels

    def learn(self, inputs: Array, labels: Array, rate: float) -> float:
        """Take one step, and return the batch's cross-entropy before it."""
        hidden, scores = self._forward(inputs)
        scores -= scores.max(axis=1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        right = np.arange(len(labels)), labels
        at_output = np.exp(scores)
        at_output[right] -= 1
        at_output *= rate / len(labels)
        at_hidden = at_output @ self._parameters[2].T * (hidden > 0)
        steps = inputs.T @ at_hidden, at_hidden.sum(0), hidden.T @ at_output, at_output.sum(0)
        for parameter, velocity, step in zip(
            self._parameters, self._velocities, steps, strict=True
        ):
            velocity *= _MOMENTUM
            velocity += step
            parameter -= velocity
        return float(-scores[right].mean())

    def _forward(self, inputs: Array) -> tuple[Array, Array]:
        first, first_bias, second, second_bias = self._parameters
        hidden = np.maximum(inputs @ first + first_bias, 0)
        return hidden, hidden @ second + second_bias
