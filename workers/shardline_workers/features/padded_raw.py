"""The spec that `sl.save` stores for a padded column whose values no Example list holds exactly."""

from dataclasses import dataclass, field

from shardline_loader.data import Column, Ragged

from .fixed_varlen import VarLen
from .raw import Raw
from .value_lists import ValueLists


@dataclass(frozen=True, repr=False)
class PaddedRaw(Raw):
    """A Raw of varying length, whose rows are then padded as `padding` says.

    The class is not public, so it prints as the Raw that reads the same rows without padding.
    """

    padding: VarLen = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if None not in self.shape or not isinstance(self.padding, VarLen):
            raise ValueError("a PaddedRaw has a varying length, and a VarLen as its padding")

    def __repr__(self) -> str:
        return repr(Raw(self.dtype, self.shape, key=self.key))

    def _decode(self, lists: ValueLists) -> Column:
        rows = super()._decode(lists)
        assert isinstance(rows, Ragged)
        return self.padding._fit_to_length(rows, lists.reject)
