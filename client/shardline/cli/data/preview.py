"""`shardline preview`: draws a dataset's first images, with their labels, in one PNG file."""

import os
import re
from collections.abc import Mapping
from itertools import chain, islice

import click

import shardline as sl
from shardline_loader.errors import printable
from shardline_workers.image_decoding import BadImage
from shardline_workers.parsing import BYTES
from shardline_workers.storage import LOCAL

from .. import _options
from .._terminal import counted, echo, progress
from ._preview_content import (
    ImageFinder,
    LabelledImage,
    boxes_of,
    find_label_key,
    label_of,
    values_of,
)
from ._preview_grid import sheet, tile
from ._record_contents import StoredFeature, contents_of
from ._shards import find_shards, numbered_payloads

_DTYPES = ("uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64")
_MAX_SHEET_PIXELS = 2**26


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
    label: str | None,
    shape: tuple[int, ...] | None,
    dtype: str,
    channels_first: bool,
    size: int,
) -> None:
    """Draw the images in the first records of FILES on one sheet, with their labels and boxes.

    Images are encoded files, or raw pixels as bytes or as a list of numbers. An episode is shown
    by its first frame.

    \b
    Examples:
      shardline preview data -o sheet.png
      shardline preview data --image pixels --shape 32x48x3 --label digit
    """
    shards = find_shards(files, split, partial)
    _check_output(output, [shard.path for shard in shards], count * size**2)
    records = (
        (f"{printable(shard.path)}: record {number:,}", _values(payload))
        for shard, number, payload in islice(numbered_payloads(shards, skip), count)
    )
    if not (first := next(records, None)):
        raise sl.Error(f"these files hold no records{f' after the first {skip:,}' * bool(skip)}.")
    finder = ImageFinder(shape, dtype, channels_first)
    image, label = _keys(*first, finder, image, label)
    names = sl.Dataset(files, split=split, partial=partial).label_names.get(label or "", [])
    tiles = []
    with progress("Drawing", count) as bar:
        for where, values in chain([first], records):
            try:
                pixels = finder.read(image, values)
            except BadImage as error:
                raise sl.SchemaError(f"{where}: the image in {image!r} {error}") from None
            caption = "" if label is None else label_of(values.get(label, (0, ())), names)
            tiles.append(tile(LabelledImage(pixels, caption, boxes_of(values)), size))
            bar.update()
    LOCAL.write_bytes(output, sheet(tiles))
    labelled = "without labels" if label is None else f"labelled by {label!r}"
    echo(f"Wrote {printable(output)}: {counted(len(tiles), 'image')} of {image!r}, {labelled}.")


def _check_output(output: str, inputs: list[str], pixels: int) -> None:
    if not output.lower().endswith(".png"):
        raise click.UsageError(f"--output must end in .png, unlike {output!r}.")
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise click.UsageError(f"{output!r} is part of the input. Give --output another name.")
    if pixels > _MAX_SHEET_PIXELS:
        raise click.UsageError(
            f"the sheet would have over {_MAX_SHEET_PIXELS:,} pixels. Lower --count or --size."
        )


def _values(payload: bytes) -> dict[str, StoredFeature]:
    """Returns a record's features. A record that is not an Example may itself be an image."""
    contents = contents_of(payload)
    return values_of(contents) if contents else {"record": (BYTES, [payload])}


def _keys(
    where: str,
    values: Mapping[str, StoredFeature],
    finder: ImageFinder,
    image: str | None,
    label: str | None,
) -> tuple[str, str | None]:
    """Returns the image's key and the label's key, as given or as detected in the first record."""
    keys = ", ".join(map(repr, values))
    for key in (image, label):
        if key is not None and key not in values:
            raise sl.SchemaError(f"{where} has no key {key!r}. Choose one of {keys}.")
    if image is None and (image := finder.find_key(values)) is None:
        remedy = "For raw pixels, give --image, --shape and --dtype."
        if squares := ", ".join(repr(key) for key in values if finder.could_be_raw(key, values)):
            remedy = f"By their size, these could be raw pixels: {squares}. Name one with --image."
        raise sl.SchemaError(f"{where} has no image under its keys {keys}. {remedy}")
    return image, find_label_key(values, image) if label is None else label
