"""Turns the chunks that workers return into references, and checks that they can share batches."""

from shardline_loader.data import SPAN_BYTES, Array, Packed, Refs, declaration, difference
from shardline_loader.errors import Error, Fault, TransformError
from shardline_loader.tasks import ChunkHeader

_ANY_DECLARATION = "outputs={'name': sl.VarLen('int64')}"


class ChunkOpener:
    """Opens a dataset's chunks from one side of the shuffle, which must all have one layout."""

    def __init__(self) -> None:
        self._first: ChunkHeader | None = None
        self.fixed_bytes = 0  # of each row's values that don't vary in size
        # The bytes of a row that a shuffle buffer's size leaves out: the second half of each span.
        # That size decides the batches of shuffle=True, so the rule must stay as it is.
        self.uncounted_bytes = 0

    def refs(self, header: ChunkHeader, arrays: list[Array]) -> Refs:
        """The chunk's rows and holes, in order."""
        if header.layout is None:
            return Refs.of(None, header.holes)
        if (first := self._first) is None:
            first = self._first = header
            spans = SPAN_BYTES * sum(form.has_variable_part for form in header.layout)
            self.fixed_bytes = sum(form.fixed_bytes for form in header.layout) - spans
            self.uncounted_bytes = spans // 2
        assert first.layout is not None
        if header.layout != first.layout:
            outputs = declaration(first.layout, header.layout)
            raise TransformError(
                f"{first.where} and {header.where} can't share a batch: "
                f"{difference(first.layout, header.layout) or 'their containers differ'}. "
                "Make the transform's results alike, or declare them with outputs=, such as "
                f"{outputs or _ANY_DECLARATION}."
            )
        count = sum(header.rows) - len(header.holes)
        return Refs.of(Packed(first.layout, first.names, count, *arrays), header.holes)


class HoleCounter:
    """Counts each epoch's bad records against `skip_errors`."""

    def __init__(self, allowed: int) -> None:
        self._allowed, self._epoch, self._count = allowed, -1, 0

    def count(self, epoch: int, fault: Fault) -> Error | None:
        """Count one, and return its error if it is one too many."""
        self._count, self._epoch = 1 + (self._count if epoch == self._epoch else 0), epoch
        if self._count <= self._allowed:
            return None
        note = f"\nThis epoch has more bad records than skip_errors={self._allowed}."
        return fault.error(note if self._allowed else "")
