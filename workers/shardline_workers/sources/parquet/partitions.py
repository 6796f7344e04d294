"""Partition folders, such as `year=2024/`, which give a column's value for all the files below."""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from shardline_loader.errors import Refused, printable
from shardline_workers.storage import is_folder, list_folder, split_query

_PARTITION = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def values_of(path: str) -> dict[str, str | None]:
    """The values in the partition folders directly above a file, outermost first."""
    found: dict[str, str | None] = {}
    for name in reversed(split_query(path)[0].split("/")[:-1]):
        if not (match := _PARTITION.fullmatch(name)):
            break
        found.setdefault(unquote(match[1]), None if match[2] == _NULL else unquote(match[2]))
    return dict(reversed(found.items()))


def dtype_of(values: Iterable[str | None]) -> str:
    """The dtype of a column with these values."""
    return "int64" if all(v is None or _INTEGER.fullmatch(v) for v in values) else "str"


def pattern_for(name: str) -> str:
    """A pattern for all the files of a folder that has partitions, or else the name itself."""
    if not is_folder(folder := os.path.expanduser(name)):
        return name
    children = {os.path.basename(path): path for path in list_folder(folder)}
    for log in children.keys() & _TABLE_LOGS:
        raise Refused(
            f"{printable(name)} is a {_TABLE_LOGS[log]} table, whose files may hold deleted and "
            "replaced rows. Give the list of its current files, from that format's own library."
        )
    inner = (path for child, path in children.items() if _PARTITION.fullmatch(child))
    return os.path.join(name, "**") if any(map(is_folder, inner)) else name
