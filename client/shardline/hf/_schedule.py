"""Works out the steps and epochs that a training run has left.

Transformers divides the global step by the length of an epoch. That is wrong once the number of
ranks or the batch size has changed, so this starts from the batches that the loader has left.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """A run that begins at optimizer step `step`, with `left` of the `batches` of `epoch` to go."""

    step: int
    epoch: int
    batches: int
    left: int
    accumulation: int

    def steps_for(self, batches: int) -> int:
        """An epoch's last step may have fewer batches than the others."""
        return math.ceil(batches / self.accumulation)

    @property
    def skipped(self) -> int:
        """The batches before the run's first, rounded up to whole steps as Transformers needs."""
        return self.steps_for(self.batches - self.left) * self.accumulation

    def last_step(self, epochs: float) -> int:
        """The global step at which this many epochs are done."""
        per_epoch = self.steps_for(self.batches)
        done = (self.epoch + 1) * per_epoch - self.steps_for(self.left)
        return self.step + math.ceil(epochs * per_epoch) - done

    def epochs_until(self, last_step: int) -> int:
        """How many epochs have begun by that global step."""
        later = max(0, last_step - self.step - self.steps_for(self.left))
        return self.epoch + 1 + math.ceil(later / self.steps_for(self.batches))
