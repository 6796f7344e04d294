"""Finding image files and their labels, by name alone."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.columns import Array
from shardline_loader.errors import NoFiles, Refused, printable

from .. import files
from ..listing import is_split_name

# From .avif on they can't be decoded. They are listed so that they are reported, and not just lost.
_EXTENSIONS = (
    *(".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm"),
    *(".tif", ".tiff", ".webp", ".avif", ".heic", ".heif", ".jp2", ".jxl"),
)
_TOOLS_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir")
_WILDCARD = re.compile(r"[*?[]")
_UNTIDY = re.compile(r"/[./]")


class ImageList(NamedTuple):
    paths: list[str]  # absolute and sorted
    labels: Array | None
    names: list[str]  # of the classes, where they have any


def list_images(given: files.Files, labels: Any) -> ImageList:
    names = _absolute(files.patterns(given))
    if not names:
        raise NoFiles("the list of images is empty. Give at least one path, folder or pattern.")
    return _found(names) if labels is None else _labelled(names, labels)


def _absolute(names: Iterable[str]) -> list[str]:
    """As os.path.abspath, which is too slow to call on each of a million tidy paths."""
    here, paths = os.path.join(os.getcwd(), ""), []
    for name in names:
        if "://" in name:
            raise Refused(
                f"from_images reads local files, and got '{printable(name)}'. Copy the images "
                "here, or write them to shards, which can be read from a URL."
            )
        path = os.path.expanduser(name) if name.startswith("~") else name
        path = path if path.startswith("/") else here + path
        paths.append(os.path.normpath("/" + path.lstrip("/")) if _UNTIDY.search(path) else path)
    return paths


def _labelled(paths: list[str], given: Any) -> ImageList:
    if os.path.isdir(paths[0]):
        raise TypeError(
            f"labels= goes with a list of files, and '{printable(paths[0])}' is a folder. List its "
            "images, or leave labels= out to take the labels from its class folders."
        )
    labels, names = _numbered(given)
    if len(labels) != len(paths):
        raise ValueError(
            f"the paths number {len(paths):,}, and the labels {len(labels):,}. "
            "Give one label for each path."
        )
    order = sorted(range(len(paths)), key=paths.__getitem__)
    return ImageList([paths[number] for number in order], labels[order], names)


def _numbered(given: Any) -> tuple[Array, list[str]]:
    wanted = "labels= takes a list with a number, or else a name, for each path"
    if isinstance(given, str | bytes | dict | set) or not isinstance(given, Iterable):
        raise TypeError(f"{wanted}, not a {type(given).__name__}")
    items: Any = given if isinstance(given, np.ndarray) else list(given)
    if len(items) and all(isinstance(item, str) for item in items):
        names = sorted(map(str, set(items)))
        return _numbers(items, names), names
    try:
        labels = np.array(items)
        labels = np.array(labels.tolist()) if labels.dtype == object else labels
    except ValueError:
        raise ValueError(f"{wanted}, but these differ in shape") from None
    if labels.dtype.kind not in "biuf":
        odd = (item for item in items if np.asarray(item).dtype.kind not in "biuf")
        raise TypeError(f"{wanted}, but these are neither all one nor the other: {next(odd)!r}")
    return labels.astype(np.float32 if labels.dtype.kind == "f" else np.int64), []


def _numbers(classes: Iterable[str], names: Sequence[str]) -> Array:
    numbers = {name: number for number, name in enumerate(names)}
    return np.fromiter(map(numbers.__getitem__, classes), np.int64)


def _found(names: list[str]) -> ImageList:
    loose: list[str] = []
    classes: dict[str, list[str]] = {}
    for name in names:
        if _is_image(name) and not _WILDCARD.search(name) and len(names) > 1:
            loose.append(name)  # without a look at it, since there may be a million
        elif os.path.isdir(name):
            loose += _read_folder(name, classes)
        else:
            loose += _matches(name)
    owners = {path: name for name, paths in classes.items() for path in paths}
    if not owners:
        return ImageList(sorted(set(loose)), None, [])
    if loose:
        raise Refused(
            f"{printable(min(loose))} is in no class folder, unlike {printable(min(owners))}. "
            "Move it, or take all images without labels with a pattern such as 'folder/**/*'."
        )
    paths, sorted_names = sorted(owners), sorted(classes)
    return ImageList(paths, _numbers(map(owners.__getitem__, paths), sorted_names), sorted_names)


def _read_folder(folder: str, classes: dict[str, list[str]]) -> list[str]:
    """Adds what its folders hold to `classes`, and returns the images that lie beside those."""
    loose, inner = _entries(folder)
    found = {os.path.basename(path): list(_walk(path, [folder])) for path in inner}
    if not loose and not any(found.values()):
        raise NoFiles(_no_images(folder))
    if len(held := sorted(filter(found.get, found))) > 1 and all(map(is_split_name, held)):
        example = os.path.join(folder, held[0])
        raise Refused(
            printable(
                f"{folder} holds {', '.join(held)}, which are splits and no classes. Name one, as "
                f"'{example}', or give the images' paths with labels=."
            )
        )
    for name, paths in found.items():
        classes.setdefault(name, []).extend(paths)
    return loose


def _walk(folder: str, parents: list[str]) -> Iterator[str]:
    if os.path.islink(folder) and any(os.path.samefile(folder, parent) for parent in parents):
        return
    images, inner = _entries(folder)
    yield from images
    for path in inner:
        yield from _walk(path, [*parents, folder])


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """Its images and its folders."""
    images, folders = [], []
    with files.reading(folder), os.scandir(folder) as entries:
        for entry in entries:
            if (name := entry.name).startswith("."):
                continue
            if entry.is_dir():
                folders += [] if name in _TOOLS_FOLDERS else [entry.path]
            elif _is_image(name):
                images.append(entry.path)
    return images, folders


def _matches(name: str) -> list[str]:
    if os.path.isfile(name):
        return [name]
    for pattern in (name.replace("[", "[[]"), name):  # brackets are literal where names have them
        if paths := list(filter(_is_image, glob.iglob(pattern, recursive=True))):
            return paths
    raise NoFiles(_no_images(name))


def _is_image(name: str) -> bool:
    return name.lower().endswith(_EXTENSIONS)


def _no_images(name: str) -> str:
    return (
        f"no image is found at '{printable(name)}'. Check the path, and that the files' names end "
        "in .jpg, .png or the like; others can be given as a list of paths."
    )
