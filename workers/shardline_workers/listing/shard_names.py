"""Parses file names, to recognise shards, metadata, copies and unfinished downloads.

A *set* is the shards of one name and count, such as `train-00003-of-00010` and its siblings. A
*mark* is the part of a name that shows a copy or a download, such as `.bak`, `.part` or ` (1)`.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

Mark: TypeAlias = Literal["unfinished", "backup", "copy"]

MAX_SHARDS = 2**20  # in a set

_COMPRESSION = r"\.(?:gz|gzip|z|zz|zlib|zst|zstd|xz|bz2|snappy)"
COMPRESSED = re.compile(rf"{_COMPRESSION}$", re.IGNORECASE)

_SHORT_TAR = re.compile(r"\.t(gz|bz2?|xz)$", re.IGNORECASE)
_MEMBER = re.compile(r"(.*)(?<![0-9])([0-9]+)([-_]of[-_]([0-9]+))(.*)", re.DOTALL)
_EXTENSION = re.compile(rf"\.[a-z][^.]*(?:{_COMPRESSION})?$", re.IGNORECASE)
_TFRECORD = re.compile(rf"\.(tfr|tfrec[a-z]*|records?)[-_.0-9]*({_COMPRESSION})?$", re.IGNORECASE)
_DIGITS = re.compile(r"[0-9]+")
_LETTER = re.compile(r"[^\W\d_]")

# Checksums, indexes and TF-Agents' specs. The last two can be TFRecord files themselves.
_COMPANION = re.compile(
    r"(\.(crc|crc32c?|idx|index|md5|sha1|sha256|sha512|spec)|:zone\.identifier)$", re.IGNORECASE
)
_METADATA = re.compile(
    r"^(_success|_(common_)?metadata|readme|licen[sc]e|notice|makefile|thumbs\.db"
    r"|(md5|sha1|sha256|sha512)sums)$|_\$folder\$$"
    r"|\.(csv|done|html?|ini|ipynb|json|lock|log|md|pb|pbtxt|py|rst|sh|success|tsv|txt|ya?ml)$",
    re.IGNORECASE,
)

_MARK = re.compile(
    r"(?=[._~ (c])"  # a lookahead for the possible first characters, for speed
    r"(?:(?P<unfinished>(_?\.gstmp|(\.[0-9a-f]{8})?\.partial|\.tmp[-_.]?[0-9a-f]*|\._copying_"
    r"|\.(temp|part|filepart|crdownload|download|inprogress|incomplete\w*))$)"
    r"|(?P<backup>(\.(bak|backup|old|orig)|~)$)"
    r"|(?P<copy>^copy of |( ?\(([0-9]+|copy)\)|( -)? copy( [0-9]+)?)(?=(\.[^. ]+)*$)))",
    re.IGNORECASE,
)
# On the AWS CLI's unfinished downloads.
_RANDOM_SUFFIX = re.compile(r"\.(?![0-9]{8})([0-9a-fA-F]{8})$")
_TEMPORARY_FOLDER = re.compile(
    r"_temporary$|_te?mp$|__magic|beam-temp-|temp-beam-|incomplete\.|.*\.incomplete\w*$"
)


class ShardName(NamedTuple):
    """The parts of a shard's name, such as `train-`, `00003`, `-of-00010` and `.gz`."""

    stem: str
    digits: str
    of: str
    suffix: str
    number: int
    total: int


@lru_cache(maxsize=2**16)
def parse_shard_name(name: str) -> ShardName | None:
    """Parse a name such as `train-00003-of-00010.gz`. Returns None if it has no valid `-of-N`."""
    if not (found := _MEMBER.fullmatch(name)):
        return None
    stem, digits, of, total, suffix = found.groups()
    member = ShardName(stem, digits, of, suffix, int(digits), int(total))
    return member if 0 < member.total <= MAX_SHARDS and member.number <= member.total else None


def extension(name: str) -> str:
    """The extension, such as `.bin` or `.tfrecord.gz`, with each number replaced by 0, or ""."""
    found = _EXTENSION.search(member.suffix if (member := parse_shard_name(name)) else name)
    return name_pattern(found[0].lower()) if found else ""


def name_pattern(name: str) -> str:
    """The name with each number replaced by 0 and no leading underscore, to compare names by."""
    return _DIGITS.sub("0", name.lstrip("_"))


def decompressed_name(name: str) -> str:
    """The name that decompressing gives the file: `a.tar` for both `a.tar.gz` and `a.tgz`."""
    return _SHORT_TAR.sub(".tar", COMPRESSED.sub("", name))


def has_tfrecord_extension(name: str) -> bool:
    return bool(_TFRECORD.search(name))


def is_companion(name: str) -> bool:
    """Whether it is named like a file that accompanies a shard: a checksum, an index or a spec."""
    return bool(_COMPANION.search(name))


def is_metadata(name: str) -> bool:
    """Whether it is named like a file that holds no records, such as `_SUCCESS` or `info.json`."""
    return bool(_METADATA.search(name))


def is_temporary_folder(name: str) -> bool:
    """Whether Spark, Hadoop, Beam or TFDS keep the output of unfinished attempts in it."""
    return bool(_TEMPORARY_FOLDER.match(name))


def has_random_suffix(name: str) -> bool:
    """Whether the name ends in a dot and eight hex digits, like an unfinished AWS CLI download."""
    return bool(_RANDOM_SUFFIX.search(name))


def extended_names(names: Collection[str], folders: bool = False) -> Iterator[tuple[str, str]]:
    """Yield (name, other) where the name adds letters to the other's stem: `a_old.bin`, `a.bin`."""
    # Fast path: the names differ only in their numbers.
    if len(set(_DIGITS.sub("0", "/".join(names)).split("/"))) < 2:
        return
    stems = defaultdict(list)
    for name in names:
        found = None if folders else _EXTENSION.search(name, 1)
        stems[name[: found.start()] if found else name].append(name)
    lengths = sorted(set(map(len, stems)))
    for name in names:
        for cut in lengths:
            if cut >= len(name):
                break
            for other in stems.get(name[:cut], ()):
                if len(other) >= len(name) or name[cut - 1 : cut + 1].isdigit():
                    continue
                if _LETTER.search(name[cut:].replace(other[cut:], "", 1)):
                    yield name, other


def mark_of(name: str) -> tuple[Mark, str] | None:
    """If the name marks a copy, backup or unfinished download: which, and the original's name."""
    if not (found := _MARK.search(name)):
        return None
    original = name[: found.start()] + name[found.end() :]
    mark: Mark = "unfinished" if found["unfinished"] else "backup" if found["backup"] else "copy"
    if inner := mark_of(original):
        return inner[0] if mark == "copy" else mark, inner[1]
    return mark, original


def marks_among(names: list[str]) -> dict[str, tuple[Mark, str]]:
    """Apply `mark_of` to one folder's files, and also find downloads with only a random suffix.

    Such a suffix could be a hash in a shard's own name. So it counts only if it mixes upper and
    lower case, or if other files are named like this one without it.
    """
    marks = {name: mark for name in names if (mark := mark_of(name))}
    suffixes = {name: found[1] for name in names if (found := _RANDOM_SUFFIX.search(name))}
    others = [name for name in names if name not in suffixes] if suffixes else []
    patterns, extensions = set(map(name_pattern, others)), set(map(extension, others)) - {""}
    for name, suffix in suffixes.items():
        original, mixed = name.rpartition(".")[0], suffix not in (suffix.lower(), suffix.upper())
        if mixed or name_pattern(original) in patterns or extension(original) in extensions:
            marks[name] = "unfinished", original
    return marks
