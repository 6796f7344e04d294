"""The count, mean, deviation and extremes of each dimension, in a form that can be merged."""

from typing import NamedTuple

import numpy as np

from shardline_loader.data import Array


class Moments(NamedTuple):
    """Each array has a number for each dimension. The extremes keep the values' dtype."""

    samples: int
    mean: Array
    squares: Array  # the sum of squared differences from the mean
    least: Array
    greatest: Array

    @staticmethod
    def of(values: Array) -> "Moments":
        """`values` is [dimensions, samples]."""
        wide = values.astype(np.float64, order="C")
        mean = wide.mean(axis=1)
        wide -= mean[:, None]
        squares = np.square(wide, out=wide).sum(axis=1)
        return Moments(values.shape[1], mean, squares, values.min(axis=1), values.max(axis=1))

    def merged(self, other: "Moments") -> "Moments":
        """Chan's update, which never subtracts two large sums."""
        samples, step = self.samples + other.samples, other.mean - self.mean
        share = other.samples / samples
        return Moments(
            samples,
            self.mean + step * share,
            self.squares + other.squares + step**2 * (self.samples * share),
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
        )

    def results(self) -> dict[str, Array]:
        """A constant dimension gets a deviation of exactly 0, however its sums were rounded."""
        least, constant = self.least.astype(np.float64), self.least == self.greatest
        return {
            "mean": np.where(constant, least, self.mean),
            "std": np.where(constant, 0, np.sqrt(self.squares / self.samples)),
            "min": least,
            "max": self.greatest.astype(np.float64),
        }
