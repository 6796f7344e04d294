"""Commands that read or write data files. Each public module is the command of that name.

The private modules support them:

- `_shards`: finds the shards, in any format, for most of the commands.
- `_records`, `_record_contents`: read and parse records without feature specs.
- `_convert_inputs`, `_array_files`, `_keyed_examples`, `_disk_shuffle`: the input of `convert`.
- `_preview_content`, `_preview_grid`: find and draw the images of `preview`.
"""

from . import bench, cat, convert, index, inspect, preview, verify
from ._shards import find_dataset

__all__ = ["bench", "cat", "convert", "find_dataset", "index", "inspect", "preview", "verify"]
