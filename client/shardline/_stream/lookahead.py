"""Limits how far a loader works into an epoch whose loop has not begun, and hides that work.

Reading the next epoch early closes the gap between two loops. That loop may never come, as after
the last validation, so it is done only for a trainer that is slower than its loader.
"""

from collections.abc import Callable


class Lookahead:
    """`epoch` is the one whose loop is running. With repeat=True it is None: there is no limit."""

    def __init__(self, epoch: int | None) -> None:
        self._epoch = epoch
        self.allowed = False  # whether the next epoch may be read
        self._held: list[Callable[[], None]] = []

    def may_read(self, epoch: int) -> bool:
        return self._epoch is None or epoch <= self._epoch + self.allowed

    def report(self, epoch: int, action: Callable[[], None]) -> None:
        """Update statistics or log a warning, now or else once that epoch's loop begins."""
        if self._epoch is None or epoch <= self._epoch:
            action()
        else:
            self._held.append(action)

    def begin(self, epoch: int) -> None:
        self._epoch, held, self._held = epoch, self._held, []
        for action in held:
            action()
