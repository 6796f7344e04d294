"""Lists the image files for `from_images`, and labels them by folder. No image is opened."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shardline_loader.data import Array
from shardline_loader.errors import NoFiles, Refused, printable
from shardline_workers.storage import Files, as_patterns, reading

from .labels import (
    class_numbers,
    given_labels,
    in_class_order,
    splits_among,
    splits_by_structure,
    wrappers_among,
)

# The formats from .avif on can't be decoded. They are included so that such files raise an error
# instead of being silently skipped.
_EXTENSIONS = (
    *(".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm"),
    *(".tif", ".tiff", ".webp", ".avif", ".heic", ".heif", ".jp2", ".jxl"),
)
_TOOLS_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir")
_NO_CLASS = re.compile(r"(jpeg)?images|imgs?", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")
_UNTIDY = re.compile(r"/[./]")


class ImageList(NamedTuple):
    """The image files of a dataset, and their labels if they have any."""

    paths: list[str]  # absolute, and in the order of the records
    labels: Array | None
    names: list[str]  # of the classes, where they have any


def list_images(given: Files, labels: Any) -> ImageList:
    """List the images that paths, folders and patterns name. `labels` may be None."""
    names = _absolute(as_patterns(given))
    if not names:
        raise NoFiles("the list of images is empty. Give at least one path, folder or pattern.")
    return _found(names) if labels is None else _labelled(names, labels)


def _absolute(names: Iterable[str]) -> list[str]:
    """Make paths absolute. `os.path.abspath` is too slow to call on each of a million paths."""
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
    labels, names = given_labels(given)
    if len(labels) != len(paths):
        raise ValueError(
            f"the paths number {len(paths):,}, and the labels {len(labels):,}. "
            "Give one label for each path."
        )
    return ImageList(paths, labels, names)


def _found(names: list[str]) -> ImageList:
    """List the images when no `labels=` is given, and label them by their class folders.

    Each path given is a record, even if it repeats. Folders and patterns add only new images.
    """
    paths: list[str] = []
    folders: dict[str, list[str]] = {}  # the images of each class folder
    taken: set[str] | None = None
    for name in names:
        if _is_image(name) and not _WILDCARD.search(name) and len(names) > 1:
            paths.append(name)  # no stat call, since there may be a million
        elif os.path.isfile(name):
            paths.append(name)
        else:
            found = _read_folder(name, folders) if os.path.isdir(name) else _matches(name)
            taken = set(names) if taken is None else taken
            paths += sorted(set(found) - taken)
            taken.update(found)
    owners = {path: os.path.basename(folder) for folder in folders for path in folders[folder]}
    if not owners:
        return ImageList(paths, None, [])
    if loose := [path for path in paths if path not in owners]:
        raise Refused(
            f"{printable(min(loose))} is in no class folder, unlike {printable(min(owners))}. "
            "Move it, or take all images without labels with a pattern such as 'folder/**/*'."
        )
    if not (classes := _classes(folders)):
        return ImageList(paths, None, [])
    return ImageList(paths, class_numbers(map(owners.__getitem__, paths), classes), classes)


def _classes(folders: dict[str, list[str]]) -> list[str]:
    """The class names of these folders, or [] if they only wrap a flat folder of images."""
    names = in_class_order(set(map(os.path.basename, folders)))
    full = sorted(filter(folders.get, folders))
    if len(names) == 1 and all(os.path.dirname(p) == f for f in full for p in folders[f]):
        return []
    wrappers = [folder for folder in full if _NO_CLASS.fullmatch(os.path.basename(folder))]
    if len(set(map(os.path.basename, full))) == 1:
        # The only folder with images is still a class if the others are empty: this split just
        # lacks the other classes.
        others = folders.keys() - set(full)
        nested = any(len(_subfolders(folder, folders[folder])) > 1 for folder in full)
        wrappers += full if len(names) == 1 or nested or not all(map(_is_empty, others)) else []
    if wrappers:
        raise _no_class(wrappers[0])
    return names


def _no_class(wrapper: str) -> Refused:
    return Refused(
        printable(
            f"{wrapper} looks like a folder of all the images, and not of one class. "
            f"Name that folder itself, as '{wrapper}', or give the images' paths with labels=."
        )
    )


def _subfolders(folder: str, images: list[str]) -> set[str]:
    """The names of the folder's direct subfolders that hold any of these images."""
    start = len(folder) + 1
    return {path[start:end] for path in images if (end := path.find("/", start)) > 0}


def _read_folder(folder: str, classes: dict[str, list[str]]) -> list[str]:
    """Return all the folder's images, and add those of each subfolder to `classes`."""
    loose, inner = _entries(folder)
    found = {path: list(_walk(path, [folder])) for path in inner}
    if not loose and not any(found.values()):
        raise NoFiles(_no_images(folder))
    subfolders = {os.path.basename(p): _subfolders(p, found[p]) for p in inner if found[p]}
    names, held = list(map(os.path.basename, inner)), sorted(subfolders)
    if held and (splits := splits_among(names, held) or splits_by_structure(subfolders)):
        example = os.path.join(folder, next((name for name in splits if name in held), held[0]))
        raise Refused(
            printable(
                f"{folder} holds {', '.join(splits)}, which are splits and no classes. Name one, "
                f"as '{example}', or give the images' paths with labels=."
            )
        )
    if wrappers := wrappers_among(subfolders):
        raise _no_class(os.path.join(folder, wrappers[0]))
    classes |= found
    return loose + [path for paths in found.values() for path in paths]


def _is_empty(folder: str) -> bool:
    with reading(folder):
        return all(name.startswith(".") for name in os.listdir(folder))


def _walk(folder: str, parents: list[str]) -> Iterator[str]:
    if os.path.islink(folder) and any(os.path.samefile(folder, parent) for parent in parents):
        return
    images, inner = _entries(folder)
    yield from images
    for path in inner:
        yield from _walk(path, [*parents, folder])


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """The paths of the folder's images, and of its subfolders."""
    images, folders = [], []
    with reading(folder), os.scandir(folder) as entries:
        for entry in entries:
            if (name := entry.name).startswith("."):
                continue
            if entry.is_dir():
                folders += [] if name in _TOOLS_FOLDERS else [entry.path]
            elif _is_image(name):
                images.append(entry.path)
    return images, folders


def _matches(name: str) -> list[str]:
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
