"""Commands that read or write data files. Each public module is the command of that name.

The private modules support them:

- `_shards`: finds shards and iterates over them, for most of the commands.
- `_record_contents`: parses a record without feature specs, for `cat` and `preview`.
- `_convert_inputs`, `_array_files`, `_disk_shuffle`: read and reorder the input of `convert`.
- `_preview_content`, `_preview_grid`: find and draw the images of `preview`.
"""

from . import bench, cat, convert, index, inspect, preview, verify

__all__ = ["bench", "cat", "convert", "index", "inspect", "preview", "verify"]
