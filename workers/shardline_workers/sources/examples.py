"""TFRecord shards of Examples, as Dataset reads them."""

from dataclasses import dataclass

from .tfrecord import TFRecords


@dataclass(frozen=True)
class Examples(TFRecords):
    split: str | None = None
