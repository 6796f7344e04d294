"""The demo's model: one hidden layer, trained by gradient descent with momentum."""

import numpy as np

from shardline_loader.data import Array

_HIDDEN = 64
_MOMENTUM = 0.9


class Classifier:
    """A two-layer perceptron in NumPy, with ReLU and a softmax cross-entropy loss."""

    def __init__(self, inputs: int, classes: int, rng: np.random.Generator) -> None:
        self._parameters: list[Array] = []
        for rows, columns in ((inputs, _HIDDEN), (_HIDDEN, classes)):
            weights = rng.normal(0, (2 / rows) ** 0.5, (rows, columns)).astype(np.float32)
            self._parameters += [weights, np.zeros(columns, np.float32)]
        self._velocities = [np.zeros_like(parameter) for parameter in self._parameters]

    def predict(self, inputs: Array) -> Array:
        labels: Array = self._forward(inputs)[1].argmax(axis=1)
        return labels

    def train_step(self, inputs: Array, labels: Array, rate: float) -> float:
        """Takes one gradient step, and returns the batch's loss before that step."""
        hidden, logits = self._forward(inputs)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        targets = np.arange(len(labels)), labels
        output_grad = np.exp(logits)
        output_grad[targets] -= 1
        output_grad *= rate / len(labels)
        hidden_grad = output_grad @ self._parameters[2].T * (hidden > 0)
        steps = (
            inputs.T @ hidden_grad,
            hidden_grad.sum(0),
            hidden.T @ output_grad,
            output_grad.sum(0),
        )
        for parameter, velocity, step in zip(
            self._parameters, self._velocities, steps, strict=True
        ):
            velocity *= _MOMENTUM
            velocity += step
            parameter -= velocity
        return float(-logits[targets].mean())

    def _forward(self, inputs: Array) -> tuple[Array, Array]:
        """Returns the hidden activations and the logits."""
        first, first_bias, second, second_bias = self._parameters
        hidden = np.maximum(inputs @ first + first_bias, 0)
        return hidden, hidden @ second + second_bias
