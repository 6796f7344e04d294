"""`shardline preview`: draws a dataset's first images, with their labels, in one PNG file."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import click
import numpy as np

import shardline as sl
from shardline_loader.errors import printable
from shardline_workers.image_decoding import BadImage
from shardline_workers.parsing import BYTES, FLOAT
from shardline_workers.storage import LOCAL

from .. import _options
from .._terminal import counted, echo, progress
from ._preview_content import (
    ImageFinder,
    LabelledImage,
    boxes_of,
    find_label_key,
    find_mask_key,
    label_of,
    read_mask,
    values_of,
)
from ._preview_grid import bad_tile, sheet, tile
from ._record_contents import DOUBLE, StoredFeature, contents_of
from ._records import records_of
from ._shards import find_source, shards_of

_DTYPES = ("uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64")
_MAX_SHEET_PIXELS = 2**26
_SEARCHED_RECORDS = 8  # for the keys to draw, since the first record's image may be bad

_Values: TypeAlias = Mapping[str, StoredFeature]


class _Keys(NamedTuple):
    """The keys to draw. There is an image, a mask or both."""

    image: str | None
    mask: str | None
    label: str | None


def _shape(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,8}[x,][1-9][0-9]{0,8}([x,][134])?", text):
        raise click.BadParameter(
            "give height, width and perhaps 1, 3 or 4 channels, such as 28x28 or 32x48x3."
        )
    return tuple(map(int, re.split("[x,]", text)))


@click.command(short_help="Draw a sheet of images with their labels.")
@_options.files
@_options.split
@_options.partial
@click.option(
    "-o",
    "--output",
    type=_options.LocalPath(dir_okay=False),
    default="preview.png",
    help="The PNG file to write.",
)
@_options.number("-n", "--count", default=25, help="Records to draw.")
@_options.skip
@click.option("--image", metavar="KEY", help="The key of the images.  [default: detected]")
@click.option("--mask", metavar="KEY", help="The key of their masks.  [default: detected]")
@click.option("--label", metavar="KEY", help="The key of their labels.  [default: detected]")
@click.option(
    "--shape", callback=_shape, metavar="HxW[xC]", help="Of raw pixels.  [default: a square]"
)
@click.option(
    "--dtype",
    type=click.Choice(_DTYPES),
    default="uint8",
    metavar="DTYPE",
    help="Of raw pixels that are stored as bytes.",
)
@click.option("--channels-first", is_flag=True, help="Raw pixels lie one channel after another.")
@_options.number("--size", least=16, default=160, help="Each image's longer side on the sheet.")
def preview(
    files: tuple[str, ...],
    split: str | None,
    partial: bool,
    output: str,
    count: int,
    skip: int,
    image: str | None,
    mask: str | None,
    label: str | None,
    shape: tuple[int, ...] | None,
    dtype: str,
    channels_first: bool,
    size: int,
) -> None:
    """Draw the images in the first records of FILES on one sheet, with labels, boxes and masks.

    Images are encoded files, or raw pixels as bytes or as a list of numbers. An episode is shown
    by its first frame. A bad image is drawn as a cross, and reported.

    \b
    Examples:
      shardline preview data -o sheet.png
      shardline preview data --image pixels --shape 32x48x3 --label digit
    """
    shards = shards_of(source := find_source(files, split, partial))
    _check_output(output, [shard.path for shard in shards], count * size**2)
    records = (
        (f"{printable(path)}: record {number:,}", number, _values(stored))
        for path, number, stored in islice(records_of(source, shards, skip), count)
    )
    if not (first := list(islice(records, _SEARCHED_RECORDS))):
        raise sl.Error(f"these files hold no records{f' after the first {skip:,}' * bool(skip)}.")
    finder = ImageFinder(shape, dtype, channels_first)
    keys = _keys(first[0][0], [values for *_, values in first], finder, _Keys(image, mask, label))
    names = source.label_names().get(keys.label or "", [])
    tiles, faults = [], []
    with progress("Drawing", count) as bar:
        for where, number, values in chain(first, records):
            try:
                tiles.append(tile(_labelled(values, keys, finder, names), size))
            except sl.SchemaError as error:
                faults.append(f"{where}: {error}")
                tiles.append(bad_tile(f"bad record {number:,}", size))
            bar.update()
    if len(faults) == len(tiles):
        raise sl.SchemaError(faults[0])
    LOCAL.write_bytes(output, sheet(tiles))
    for fault in faults:
        echo(fault)
    echo(f"Wrote {printable(output)}: {_description(keys, len(tiles), len(faults))}")


def _labelled(
    values: _Values, keys: _Keys, finder: ImageFinder, names: Sequence[str]
) -> LabelledImage:
    """Decodes what a record's cell shows. Raises SchemaError if its image or mask is bad."""
    pixels = mask = None
    try:
        if keys.image is not None:
            pixels = finder.read(keys.image, values)
    except BadImage as error:
        raise sl.SchemaError(f"the image in {keys.image!r} {error}") from None
    try:
        if keys.mask is not None:
            shape = None if pixels is None else pixels.shape[:2]
            mask = read_mask(values.get(keys.mask, (0, ())), shape)
        if pixels is None:
            if mask is None:
                raise BadImage("is missing.")
            pixels = np.zeros((*mask.shape, 3), np.uint8)
    except BadImage as error:
        raise sl.SchemaError(f"the mask in {keys.mask!r} {error}") from None
    caption = "" if keys.label is None else label_of(values.get(keys.label, (0, ())), names)
    return LabelledImage(pixels, caption, boxes_of(values), mask)


def _description(keys: _Keys, count: int, bad: int) -> str:
    if keys.image is None:
        drawn = f"{counted(count, 'mask')} of {keys.mask!r}"
    else:
        masks = "" if keys.mask is None else f" with the masks of {keys.mask!r}"
        drawn = f"{counted(count, 'image')} of {keys.image!r}{masks}"
    labelled = "without labels" if keys.label is None else f"labelled by {keys.label!r}"
    return f"{drawn}, {labelled}." + f" Marked {bad:,} as bad." * bool(bad)


def _check_output(output: str, inputs: list[str], pixels: int) -> None:
    if not output.lower().endswith(".png"):
        raise click.UsageError(f"--output must end in .png, unlike {output!r}.")
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise click.UsageError(f"{output!r} is part of the input. Give --output another name.")
    if pixels > _MAX_SHEET_PIXELS:
        raise click.UsageError(
            f"the sheet would have over {_MAX_SHEET_PIXELS:,} pixels. Lower --count or --size."
        )


def _values(stored: bytes | dict[str, Any]) -> dict[str, StoredFeature]:
    """Returns a record's features. A record that is not an Example may itself be an image."""
    if (contents := contents_of(stored)) is None:
        return {"record": (BYTES, [stored])}
    if isinstance(stored, bytes):
        return values_of(contents)
    # Only float32 lists are drawn as boxes, and other formats have no convention for those.
    return {
        key: (DOUBLE if kind == FLOAT else kind, [value for value in values if value is not None])
        for key, (kind, values) in values_of(contents).items()
    }


def _keys(where: str, records: list[_Values], finder: ImageFinder, given: _Keys) -> _Keys:
    """Returns the keys as given, or as detected in these records. `where` locates the first."""
    keys = ", ".join(map(repr, records[0]))
    for key in given:
        if key is not None and not any(key in values for values in records):
            raise sl.SchemaError(f"{where} has no key {key!r}. Choose one of {keys}.")
    others = [{key: own for key, own in values.items() if key != given.mask} for values in records]
    image = _first(given.image, map(finder.find_key, others))
    mask = _first(given.mask, (find_mask_key(values, image) for values in records))
    if image is None and mask is None:
        remedy = "For raw pixels, give --image, --shape and --dtype."
        if squares := [repr(key) for key in records[0] if finder.could_be_raw(key, records[0])]:
            listed = ", ".join(squares)
            remedy = f"By their size, these could be raw pixels: {listed}. Name one with --image."
        raise sl.SchemaError(f"{where} has no image under its keys {keys}. {remedy}")
    labels = (find_label_key(values, (image, mask)) for values in records)
    return _Keys(image, mask, _first(given.label, labels))


def _first(given: str | None, found: Iterable[str | None]) -> str | None:
    return next((key for key in chain([given], found) if key is not None), None)
