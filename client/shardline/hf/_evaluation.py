"""Keeps the ranks in step during one evaluation, and combines their results.

Transformers' own gathering needs batches of one size on all ranks, and averages the batches' losses
without weights. Here ranks may differ in the size and the number of their batches.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from accelerate.utils import gather_object, send_to_device
from transformers import EvalPrediction
from transformers.trainer_pt_utils import nested_concat, nested_numpify
from transformers.trainer_utils import EvalLoopOutput, denumpify_detensorize

from ._inputs import IGNORED, Inputs
from ._loaders import Batches, Readers


class _Scored(NamedTuple):
    """One batch's results, on the CPU. `loss` is a mean over `items` labels or rows."""

    rows: int
    items: int
    loss: float | None
    predictions: Any
    labels: Any
    inputs: Any


class Evaluation:
    """The data loader for Transformers' evaluation loop, which gives all ranks as many steps.

    `count_labels` gives the number of labels that a batch's loss is a mean of, or None.
    """

    def __init__(
        self,
        trainer: Any,
        batches: Batches,
        parts: int,
        count_labels: Callable[[Any], Any],
        keeps_predictions: bool,
    ) -> None:
        self._trainer, self._args, self.batches = trainer, trainer.args, batches
        self._count_labels, self._keeps_predictions = count_labels, keeps_predictions
        self._scored: dict[int, list[_Scored]] = {
            process: [] for process in Readers(batches.loader, parts).first
        }
        # With batch_eval_metrics, the batch that waits to learn whether it is the last.
        self._pending: _Scored | None = None

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Inputs]:
        """A rank that has run out borrows a batch, since a sharded model needs every rank."""
        loop = (inputs for inputs in self.batches if inputs.rows)
        while True:
            inputs = next(loop, None)
            busy = gather_object([inputs is not None])
            if not any(busy):
                return
            if not all(busy):
                lends = self._args.process_index == busy.index(True)
                (borrowed,) = gather_object([inputs.as_filler()] if inputs and lends else [])
                inputs = inputs or borrowed
            assert inputs is not None
            yield inputs

    def record(self, inputs: Inputs, loss: Any, predictions: Any, labels: Any) -> None:
        """Share the results of one step, which all processes must do together."""
        trainer, main_input = self._trainer, None
        if predictions is not None and trainer.preprocess_logits_for_metrics is not None:
            predictions = trainer.preprocess_logits_for_metrics(predictions, labels)
        if "inputs" in self._args.include_for_metrics:
            main_input = inputs[getattr(trainer.model, "main_input_name", "input_ids")]
        count = self._count_labels(inputs)
        own = _Scored(
            inputs.rows,
            inputs.rows if count is None else int(count),
            None if loss is None else float(loss),
            *send_to_device((predictions, labels, main_input), "cpu"),
        )
        for process, scored in enumerate(gather_object([own if inputs.rows else None])):
            if scored is not None and process in self._scored:
                self._keep(process, scored)

    def output(self, prefix: str) -> EvalLoopOutput:
        """Rank after rank, which is the order of the files if the loader doesn't shuffle."""
        scored = [one for process in self._scored.values() for one in process]
        predictions = self._joined([one.predictions for one in scored])
        labels = self._joined([one.labels for one in scored])
        metrics = {}
        if self._pending is not None:
            metrics = self._batch_metrics(self._pending, is_last=True)
        elif self._has_metrics(predictions, labels):
            inputs = self._joined([one.inputs for one in scored])
            losses = self._joined([self._row_losses(one) for one in scored])
            metrics = self._trainer.compute_metrics(
                EvalPrediction(predictions, labels, inputs, losses)
            )
        metrics = denumpify_detensorize(metrics)
        # A batch without labels has the loss 0 / 0.
        if weighted := [
            (one.loss, one.items) for one in scored if one.loss is not None and one.items
        ]:
            total = sum(items for _, items in weighted)
            metrics["loss"] = sum(loss * items for loss, items in weighted) / total
        metrics = {
            name if name.startswith(f"{prefix}_") else f"{prefix}_{name}": value
            for name, value in metrics.items()
        }
        return EvalLoopOutput(predictions, labels, metrics, sum(one.rows for one in scored))

    def _keep(self, process: int, scored: _Scored) -> None:
        if self._args.batch_eval_metrics and self._has_metrics(scored.predictions, scored.labels):
            if self._pending is not None:
                self._batch_metrics(self._pending, is_last=False)
            self._pending = scored
        if not self._keeps_predictions:
            scored = scored._replace(predictions=None, labels=None, inputs=None)
        self._scored[process].append(scored)

    def _has_metrics(self, predictions: Any, labels: Any) -> bool:
        return all(one is not None for one in (self._trainer.compute_metrics, predictions, labels))

    def _batch_metrics(self, one: _Scored, is_last: bool) -> Any:
        tensors = one.predictions, one.labels, one.inputs, self._row_losses(one)
        prediction = EvalPrediction(*send_to_device(tensors, self._args.device))
        return self._trainer.compute_metrics(prediction, compute_result=is_last)

    def _row_losses(self, one: _Scored) -> Any:
        wanted = one.loss is not None and "loss" in self._args.include_for_metrics
        return torch.full((one.rows,), one.loss) if wanted else None

    def _joined(self, parts: list[Any]) -> Any:
        if not parts or parts[0] is None:
            return None
        return nested_numpify(_concatenate(parts) if self._args.eval_do_concat_batches else parts)


def _concatenate(parts: Sequence[Any]) -> Any:
    """Joins halves, since appending batch by batch takes quadratic time."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return nested_concat(_concatenate(parts[:half]), _concatenate(parts[half:]), IGNORED)
