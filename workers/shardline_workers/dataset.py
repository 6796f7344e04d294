"""Dataset and Mix: users' descriptions of their records."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from functools import cached_property
from itertools import islice
from numbers import Real
from typing import Any, Self, TypeAlias

from shardline_loader.checks import whole_number
from shardline_loader.plan import Purpose, derive

from .chunk import Op
from .features import Features, FeatureSpec, Fixed, Image, Parse, Raw, VarLen
from .functions import Batched, Map, Outputs, RowFunction, Views
from .pipeline import Parser, Pipeline
from .sources import (
    Arrays,
    Examples,
    Fields,
    FixedRecords,
    ImageFiles,
    Source,
    TFRecords,
    chunks,
    list_images,
)
from .storage import Files, as_patterns

Transform: TypeAlias = Op | RowFunction | Batched | Callable[..., Any]
Transforms: TypeAlias = Transform | Iterable[Transform]


class Dataset:
    """TFRecord files of Examples, and how their records become rows. It is immutable.

    `files` is a path, pattern or folder, or a list of them, which is read in its order. `features`
    maps column names to specs, and is inferred when left out. `transform` is applied in order, on
    the workers. `outputs` declares those of its results that are ragged or padded. `split` picks
    one split of a folder. A missing shard of a set `-of-N` is an error, unless `partial` is true.
    Nothing is read until it is needed.
    """

    def __init__(
        self,
        files: Files,
        features: Mapping[str, FeatureSpec] | None = None,
        *,
        transform: Transforms = (),
        outputs: Outputs | None = None,
        split: str | None = None,
        partial: bool = False,
    ) -> None:
        if features is not None and not (features := _specs("features", features, FeatureSpec)):
            raise ValueError("features is empty. Name at least one, or leave it out to infer them.")
        source = Examples(as_patterns(files), split, partial=partial)
        self._pipeline = _pipeline(source, features, transform, outputs, Parse)

    @classmethod
    def _of(
        cls,
        source: Source,
        features: Mapping[str, FeatureSpec],
        transform: Transforms = (),
        outputs: Outputs | None = None,
        parser: Parser | None = None,
    ) -> Self:
        """A dataset of any source. Without a parser, `features` only describes its columns."""
        dataset = cls.__new__(cls)
        dataset._pipeline = _pipeline(source, features, transform, outputs, parser)
        return dataset

    @classmethod
    def from_records(
        cls,
        files: Files,
        *,
        transform: Transforms = (),
        outputs: Outputs | None = None,
        partial: bool = False,
    ) -> Self:
        """TFRecord files of any content, as bytes in the column "record"."""
        return cls._of(TFRecords(as_patterns(files), partial=partial), {}, transform, outputs)

    @classmethod
    def from_fixed(
        cls,
        files: Files,
        record_bytes: int,
        features: Mapping[str, Raw],
        header_bytes: int = 0,
        footer_bytes: int = 0,
        *,
        transform: Transforms = (),
        outputs: Outputs | None = None,
        partial: bool = False,
    ) -> Self:
        """Files of records that each have `record_bytes`, read by Raw specs with offsets.

        Each file has `header_bytes` before its records, and `footer_bytes` after them. In a
        compressed file all three count inflated bytes.
        """
        source = FixedRecords(
            as_patterns(files),
            whole_number("record_bytes", record_bytes, 1),
            whole_number("header_bytes", header_bytes),
            whole_number("footer_bytes", footer_bytes),
            partial=partial,
        )
        specs = _fields(features, source.record_bytes)
        return cls._of(source, specs, transform, outputs, Fields)

    @classmethod
    def from_images(
        cls,
        folder_or_paths: Files,
        labels: Iterable[Any] | None = None,
        *,
        image: Image | None = None,
        transform: Transforms = (),
        outputs: Outputs | None = None,
    ) -> Self:
        """Image files in the column "image", decoded by the spec `image`. They are listed at once.

        The column "label" comes from class folders, or from `labels`, which has a number or a name
        for each path. Names are numbered in sorted order, and numbers keep their values, also as
        text. A list keeps its order.
        """
        if not isinstance(image, Image | None) or (image and image.key is not None):
            raise TypeError(f"image= takes a spec such as sl.Image(channels=1), not {image!r}")
        source = ImageFiles(list_images(folder_or_paths, labels), image or Image())
        return cls._of(source, source.features(), transform, outputs)

    @classmethod
    def from_arrays(
        cls,
        columns: Mapping[str, Any],
        *,
        transform: Transforms = (),
        outputs: Outputs | None = None,
    ) -> Self:
        """Columns of equal length: arrays, lists or Raggeds, in a dict or an opened .npz file.

        They are copied, here and to each worker. Read-only memory maps stay in their files.
        """
        source = Arrays(columns)
        return cls._of(source, source.features(), transform, outputs)

    @property
    def features(self) -> dict[str, FeatureSpec]:
        """The given or inferred specs."""
        return Features(self._with_inferred.features or {})

    @property
    def label_names(self) -> dict[str, list[str]]:
        """By key, the names of the classes, where a TFDS folder or class folders give them."""
        return self._pipeline.source.label_names()

    def head(self, n: int = 5) -> list[dict[str, Any]]:
        """The first rows, transformed in this process."""
        return list(islice(self._rows(), whole_number("n", n)))

    def __repr__(self) -> str:
        """It reads nothing."""
        pipeline = self._pipeline
        features = "to be inferred" if pipeline.features is None else list(pipeline.features)
        return (
            f"<shardline.Dataset of {pipeline.source.name()}, features: {features}, "
            f"transforms: {len(pipeline.transforms)}; see .features, .head() and sl.Loader>"
        )

    @cached_property
    def _with_inferred(self) -> Pipeline:
        """The pipeline, with its features inferred in this process if none were given."""
        pipeline = self._pipeline
        if pipeline.features is not None:
            return pipeline
        return pipeline.with_inferred(pipeline.inferred(pipeline.source.manifest()))

    def _rows(self) -> Iterator[dict[str, Any]]:
        """In file order, with the random draws of seed 0 and epoch 0."""
        pipeline, key = self._with_inferred, derive(0, Purpose.RECORD, 0)
        for number, shard in enumerate(pipeline.manifest().shards):
            for chunk in chunks(pipeline.source, shard, number, key):
                good, fault = pipeline.process(chunk).until_fault()
                yield from Views().rows(good.columns) if len(good) else ()
                if fault:
                    raise fault


class Mix:
    """Datasets with the same columns, in one endless stream. Weights are shares of the rows.

    The column "_source" has the number of each row's dataset.
    """

    def __init__(self, datasets: Iterable[tuple[Dataset, float]]) -> None:
        pairs = list(datasets)
        if not pairs:
            raise ValueError("Mix needs at least one (dataset, weight)")
        for pair in pairs:
            match pair:
                case (Dataset(), weight):
                    if not isinstance(weight, Real) or not 0 < float(weight) < math.inf:
                        raise ValueError(f"a weight must be a positive number, not {weight!r}")
                case _:
                    raise TypeError(f"Mix takes a list of (dataset, weight), and got {pair!r}")
        total = sum(weight for _, weight in pairs)
        self._parts = tuple((dataset, float(weight / total)) for dataset, weight in pairs)


def parts_of(dataset: Dataset | Mix) -> list[tuple[Pipeline, float]]:
    """Each pipeline, with its share of the rows."""
    if isinstance(dataset, Dataset):
        return [(dataset._pipeline, 1.0)]
    return [
        (replace(part._pipeline, in_mix=number), share)
        for number, (part, share) in enumerate(dataset._parts)
    ]


def _specs(argument: str, specs: Any, kinds: Any) -> dict[str, Any]:
    if not isinstance(specs, Mapping):
        raise TypeError(f"{argument} must be a dict of column names to specs, not {specs!r}")
    for name, spec in specs.items():
        if not isinstance(name, str) or not isinstance(spec, kinds):
            raise TypeError(
                f"{argument} has {name!r}: {spec!r}. It takes a column's name and a spec, such as "
                "sl.Fixed('int64') or sl.VarLen('float32')."
            )
    return dict(specs)


def _fields(features: Any, record_bytes: int) -> dict[str, Raw]:
    example = "such as sl.Raw('uint8', (3, 32, 32), offset=1)"
    if not (specs := _specs("features", features, FeatureSpec)):
        raise ValueError(f"features is empty. Give at least one, {example}.")
    for name, spec in specs.items():
        if not isinstance(spec, Raw) or spec.key is not None or spec._varies or spec.compression:
            raise TypeError(
                f"features has {name!r}: {spec!r}. Records of a fixed size take only Raw specs "
                f"without key=, compression= or None in their shape, {example}."
            )
        if spec._end > record_bytes:
            raise ValueError(
                f"feature {name!r}, {spec!r}, ends at byte {spec._end:,}, past "
                f"record_bytes={record_bytes}. Correct its dtype, shape or offset."
            )
    return specs


def _transform(given: Any) -> Op | RowFunction | Batched:
    if isinstance(given, Op | RowFunction | Batched):
        return given
    if isinstance(given, type) and issubclass(given, Op | RowFunction | Batched):
        raise TypeError(f"transform= has the class {given.__name__}. Call it with its arguments.")
    if not callable(given):
        raise TypeError(f"transform= takes a function or an op, or a list of them, not {given!r}")
    return Map(given)


def _pipeline(
    source: Source,
    features: Mapping[str, FeatureSpec] | None,
    transform: Transforms,
    outputs: Outputs | None,
    parser: Parser | None,
) -> Pipeline:
    # Text, a dict and a set are no lists of transforms: a set's order differs from run to run.
    single = callable(transform) or isinstance(transform, str | Mapping | Set)
    listed = transform if isinstance(transform, Iterable) and not single else [transform]
    transforms = tuple(map(_transform, listed))
    declared = _specs("outputs", outputs or {}, Fixed | VarLen)
    return Pipeline(source, features, transforms, declared, parser)
