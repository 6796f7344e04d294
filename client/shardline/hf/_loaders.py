"""Reads a Loader for the Trainer. No other file in this folder uses a Loader's private members."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from accelerate.utils import gather_object

from shardline_loader.errors import Refused

from .._loader import Loader
from .._progress import Progress
from ._inputs import InputMaker, Inputs
from ._replacing import replacing


class Batches:
    """Stands where the Trainer has a DataLoader, and yields Inputs. It reads nothing ahead.

    It has no `set_epoch`, since the Trainer's epoch numbers need not be the loader's.
    """

    def __init__(self, loader: Loader, make_inputs: InputMaker) -> None:
        self.loader, self._make_inputs = loader, make_inputs
        self.batch_size = batch_size(loader)
        self.endless = loader._batching.repeat
        self.sized = not (self.endless or loader._filtered)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Inputs]:
        loader, loop = self.loader, iter(self.loader)
        while True:
            with replacing(loader, _collate=partial(self._make_inputs, loader._collate)):
                inputs = next(loop, None)
            if inputs is None:
                return
            yield inputs

    def epoch_rows(self) -> int:
        """The rows of all ranks in a whole epoch, if `sized`."""
        return self.loader._epoch_rows()

    def next_loop_length(self) -> int:
        """If `sized`, this rank's batches in the next loop. A restore can make it short."""
        return self.loader._steps_from(self.loader._progress.beginning.positions[0])

    def begin_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, or stay at a position in it that was restored."""
        if not self.endless:
            self.loader._begin_epoch(epoch)
            self.loader._begin_loop()  # undoes a peek now, so that no state counts it


def batch_size(loader: Loader) -> int:
    return loader._batching.batch_size


def require_every_row(loader: Loader) -> None:
    """Raise unless one loop over the loader gives each row once, as evaluation needs."""
    if loader._batching.repeat:
        raise Refused(
            "an endless loader can't be evaluated. Leave out repeat=True. For a Mix, pass a dict "
            "with a Loader for each of its datasets."
        )
    if loader._batching.last == "drop":
        raise Refused(
            'last="drop" would leave rows out of the evaluation. Use last="keep" or last="pad".'
        )


def copy_for_evaluation(loader: Loader) -> Loader:
    """A loader at the start of epoch 0, with workers of its own. The original does not move.

    Its ranks may be uneven, so it takes any number of rows, and a Filter.
    """
    require_every_row(loader)
    copy = object.__new__(Loader)
    vars(copy).update(vars(loader))
    copy._session, copy._device, copy._inherited = None, None, loader._listings()
    copy._batching = replace(loader._batching, even=False)
    copy._progress, copy._agreed = Progress([1.0], False, bool(loader._shuffle)), False
    return copy


class Readers:
    """Which processes read which part of the data. All processes must create this together.

    With tensor or context parallelism, several processes read the same rows. `first` has the first
    process for each of the `parts`. `share_state` says that one state serves all processes.
    """

    def __init__(self, loader: Loader, parts: int) -> None:
        places = gather_object([(loader.rank, json.dumps(loader.state_dict()))])
        self.first = sorted(map(places.index, set(places)))
        self.share_state = len({state for _, state in places}) == 1
        if len(self.first) != parts:
            raise Refused(
                f"the job has {parts} data-parallel ranks, and their loaders divide the data into "
                f"{len(self.first)}. Leave out rank= and world_size=. With tensor or context "
                "parallelism, pass those of the data-parallel group."
            )
