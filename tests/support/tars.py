"""Writes WebDataset shards with tarfile, and reads them by the webdataset library's rules."""

import io
import re
import tarfile

from shardline_workers.chunk import RECORD
from shardline_workers.sources import Tars, chunks


def tarred(members, format=tarfile.PAX_FORMAT):
    """Each member is a name and its contents, and perhaps a type such as tarfile.DIRTYPE."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=format) as archive:
        for name, contents, *kind in members:
            entry = tarfile.TarInfo(name)
            entry.size, entry.type = len(contents), kind[0] if kind else tarfile.REGTYPE
            archive.addfile(entry, io.BytesIO(contents))
    return buffer.getvalue()


def text(name):
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def by_tarfile(data):
    """Each sample's key and members, without the files that macOS adds."""
    samples = []
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:", encoding="utf-8") as archive:
        for entry in archive:
            found = re.match(r"^((?:.*/|)[^.]+)[.]([^/]*)$", entry.name)
            if not entry.isreg() or not found or re.match(r"__[^/]*__($|/)", entry.name):
                continue
            if entry.name.rpartition("/")[2].startswith(("._", ".DS_Store")):
                continue
            if not samples or samples[-1][0] != found[1]:
                samples.append((found[1], {}))
            samples[-1][1][text(found[2]).lower()] = archive.extractfile(entry).read()
    return [{"__key__": text(key).encode()} | members for key, members in samples]


def by_shardline(path):
    """Yields the same, and raises at the first bad record."""
    source = Tars((str(path),))
    for chunk in chunks(source, *source.manifest().shards):
        good, fault = chunk.until_fault()
        samples = good.columns[RECORD]
        columns = {key: samples.stored(key, False).tolist() for key in list(samples.keys())}
        for row in range(len(samples)):
            yield {key: own[row] for key, own in columns.items() if own[row] is not None}
        if fault:
            raise fault
