"""`Writer`, which writes sets of TFRecord shards."""

from .writer import Writer, to_example

__all__ = ["Writer", "to_example"]
