"""Turns a loader's batch into the keyword arguments of a model's `forward`."""

import inspect
import logging
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from transformers.utils import TransformersKwargs

from shardline_loader.data import Ragged, take
from shardline_loader.errors import Refused

from .._frameworks import to_torch

IGNORED = -100  # the label that Transformers' losses leave out

_ADDED_BY_LOADER = {"_valid", "_source", "_path", "_record"}
# What Transformers' models take through **kwargs.
_UNNAMED_ARGUMENTS = {*TransformersKwargs.__annotations__, "shift_labels", "use_cache"}

_log = logging.getLogger("shardline")


class Inputs(dict[str, Any]):
    """The arguments for one call of a model.

    `rows` counts the loader's real rows in them. With none, the call only keeps this rank in step
    with the others, and must not count. `flattened` says that they are in the padding-free form.
    """

    rows = 0
    flattened = False

    def as_filler(self) -> "Inputs":
        """A copy on the CPU that doesn't count, for another rank."""
        filler = Inputs(send_to_device(dict(self), "cpu"))
        filler.flattened = self.flattened
        return filler


class InputMaker:
    """Makes Inputs for one model. `drop_unused` is the Trainer's `remove_unused_columns`."""

    def __init__(
        self, model: Any, label_names: Collection[str], drop_unused: bool, device: Any
    ) -> None:
        parameters = inspect.signature(model.forward).parameters
        self._taken = {*parameters, *label_names}
        if any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            self._taken |= _UNNAMED_ARGUMENTS
        self._model_name = type(model).__name__
        self._drop_unused, self._device = drop_unused, device
        self._reported: set[str] = set()

    def __call__(self, collate: Callable[[Any], Any] | None, batch: dict[str, Any]) -> Inputs:
        """Padding rows go before `collate` runs, since it may drop "_valid" or join the rows."""
        rows = int(batch["_valid"].sum()) if "_valid" in batch else len(next(iter(batch.values())))
        if rows:
            batch = without_padding_rows(batch)
        columns = batch if collate is None else collate(batch)
        if not isinstance(columns, Mapping):
            raise Refused(
                f"the loader's collate returned a {type(columns).__name__}. For the Trainer it "
                "must return a dict of the model's arguments."
            )
        inputs = Inputs(to_torch(self._select(dict(columns)), device=self._device))
        inputs.rows, inputs.flattened = rows, "cu_seq_lens_q" in columns
        if inputs.flattened and not inputs.keys() & {"position_ids", "cu_seq_lens_q"}:
            raise Refused(
                f"{self._model_name}.forward takes no position_ids, so it can't tell where the "
                "documents of a row begin. Add that argument, or use padded batches."
            )
        return inputs

    def _select(self, columns: dict[str, Any]) -> dict[str, Any]:
        for name in ("label", "label_ids"):  # as Transformers' default collator renames them
            if name in columns and name not in self._taken and "labels" in self._taken:
                columns.setdefault("labels", columns[name])
        droppable = set(columns) if self._drop_unused else columns.keys() & _ADDED_BY_LOADER
        dropped = droppable - self._taken
        if len(dropped) == len(columns):
            raise Refused(
                f"{self._model_name}.forward takes none of the columns {list(columns)}. Rename "
                "them, or pass remove_unused_columns=False if it takes them as **kwargs."
            )
        if new := dropped - self._reported:
            _log.info("%s.forward does not get the columns %s", self._model_name, sorted(new))
            self._reported |= new
        return {name: column for name, column in columns.items() if name not in dropped}


def without_padding_rows(batch: dict[str, Any]) -> dict[str, Any]:
    """The rows whose "_valid" is true. The columns may be NumPy's or torch's."""
    if "_valid" not in batch or all(valid := batch["_valid"].tolist()):
        return batch
    rows = np.flatnonzero(valid)
    return {name: _take(column, rows, len(valid)) for name, column in batch.items()}


def _take(column: Any, rows: Any, count: int) -> Any:
    if isinstance(column, Ragged) and torch.is_tensor(column.offsets):
        offsets: Any = column.offsets
        taken = take(Ragged(column.values, offsets.cpu().numpy()), rows)
        return Ragged(taken.values, offsets.new_tensor(taken.offsets))
    # A batch_transform may add a value for the whole batch, such as Mixup's weight.
    by_row = isinstance(column, Ragged) or tuple(getattr(column, "shape", ()))[:1] == (count,)
    return take(column, rows) if by_row else column
