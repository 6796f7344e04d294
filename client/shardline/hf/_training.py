"""Follows the training loader through one call of `train()`, and saves and restores its state."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from shardline_loader.errors import Refused

from ._inputs import Inputs
from ._loaders import Batches, Readers
from ._schedule import Schedule

_FILE = "shardline_state.json"
_WITHOUT_STATE = (
    "To resume the model and leave the loader where it is, pass ignore_data_skip=True to "
    "TrainingArguments."
)


class Training:
    """All processes must create this together. `parts` is the number of data-parallel ranks.

    `step` and `epoch` are the Trainer's at the start. `schedule` is None if there is no len().
    """

    def __init__(self, batches: Batches, args: Any, parts: int, checkpoint: str | None) -> None:
        self.batches, self._args, loader = batches, args, batches.loader
        self._readers = Readers(loader, parts)
        self._rows = 0
        self._fetched: tuple[int, dict[str, Any]] | None = None  # a step, and the state before it
        self.step = 0
        # The loader's epoch when the Trainer's was 0. A new run begins wherever the loader is.
        self._first_epoch = loader.epoch
        if checkpoint is not None:
            trainer_state = TrainerState.load_from_json(str(Path(checkpoint, TRAINER_STATE_NAME)))
            self.step = trainer_state.global_step
            if args.ignore_data_skip:
                self._first_epoch -= int(trainer_state.epoch or 0)
            else:
                self._restore(Path(checkpoint))
        self.epoch = 0 if batches.endless else loader.epoch - self._first_epoch
        self.schedule = self._schedule()

    def begin_epoch(self, epoch: int) -> None:
        self.batches.begin_epoch(self._first_epoch + epoch)

    def fetch(self, loop: Iterator[Inputs], count: int, step: int) -> list[Inputs]:
        """Take all the batches of the optimizer step that follows global step `step`."""
        before = self.batches.loader.state_dict()
        if taken := list(islice(loop, count)):
            self._fetched = step, before
            self._rows += sum(inputs.rows for inputs in taken)
        return taken

    def rows_of_all_ranks(self) -> int:
        """The rows fetched in this run. All processes must call this together."""
        rows = gather_object([self._rows])
        return sum(rows[process] for process in self._readers.first)

    def save(self, checkpoint: Path, step: int) -> None:
        """Save the state that goes with the weights of global step `step`.

        A checkpoint can be taken within a step, as on SIGTERM. That step's batches then come again.
        """
        if self._fetched is not None and self._fetched[0] == step:
            states = [self._fetched[1]]
        else:
            states = [self.batches.loader.state_dict()]
        if not self._readers.share_state:
            states = gather_object(states)
        if self._args.should_save:
            checkpoint.mkdir(parents=True, exist_ok=True)
            alike = states.count(states[0]) == len(states)
            saved = {"first_epoch": self._first_epoch, "states": states[:1] if alike else states}
            (checkpoint / _FILE).write_text(json.dumps(saved))

    def _restore(self, checkpoint: Path) -> None:
        try:
            saved = json.loads((checkpoint / _FILE).read_bytes())
            self._first_epoch, states = saved["first_epoch"], saved["states"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Refused(
                f"{checkpoint} has no readable loader state ({error}), so the data would start "
                f"again. Only shardline.hf.Trainer saves one. {_WITHOUT_STATE}"
            ) from None
        if len(states) not in (1, self._args.world_size):
            raise Refused(
                f"{checkpoint} has a loader state for each of {len(states)} ranks, as with Filter "
                f"or FlatMap, so it resumes only on that many. {_WITHOUT_STATE}"
            )
        try:
            self.batches.loader.load_state_dict(states[self._args.process_index % len(states)])
        except Refused as error:
            raise Refused(f"{checkpoint}: {error} {_WITHOUT_STATE}") from None

    def _schedule(self) -> Schedule | None:
        batches = self.batches
        if not batches.sized:
            if not batches.endless and len(self._readers.first) > 1:
                raise Refused(
                    "with Filter or FlatMap, ranks can't know their numbers of steps, and one "
                    "would wait for the others forever. Use repeat=True and max_steps."
                )
            return None
        length, left = len(batches), batches.next_loop_length()
        if len(set(lengths := gather_object([(length, left)]))) > 1:
            raise Refused(
                f"the ranks have {[left for _, left in lengths]} steps in this epoch, so one would "
                "wait for the others forever. Leave out even=False, or use repeat=True and "
                "max_steps."
            )
        if not length:
            raise Refused(
                f"the training loader has no batch in its {batches.epoch_rows():,} rows. With "
                'last="drop", use a smaller batch_size.'
            )
        return Schedule(self.step, self.epoch, length, left, self._args.gradient_accumulation_steps)
