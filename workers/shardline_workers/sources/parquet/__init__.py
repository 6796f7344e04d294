"""The source behind `Dataset.from_parquet`. pyarrow decodes, and is imported at first use.

- `source.py` lists the files, divides them into parts, and reads those.
- `file.py` opens a file for pyarrow, in any storage, and `batches.py` decodes its rows.
- `columns.py` names a file's columns and picks their specs, and `partitions.py` those of folders.
- `joining.py` joins the files' columns into one schema.
- `rows.py` gives decoded rows to the specs.
"""

from .source import Parquet

__all__ = ["Parquet"]
