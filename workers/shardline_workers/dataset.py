"""`sl.Dataset` and `sl.Mix`: the user's description of what to read and how to transform it.

A Dataset checks its arguments and wraps a `Pipeline` (a source of records, feature specs and
transforms), which a Loader sends to the workers.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from itertools import islice, pairwise
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeAlias, overload

from shardline_loader.checks import whole_number
from shardline_loader.plan import Purpose, derive
from shardline_loader.shards import Choice, RandomPart, describe

from .browsing import Browser
from .chunk import Op
from .features import Features, FeatureSpec, Image, Parse, Raw
from .functions import AfterShuffle, Batched, Declaration, Map, RowFunction, as_output
from .inference import check_mixed_rates
from .ops import check_alignment
from .pipeline import Parser, Pipeline
from .sequences import RowMaker, Windows
from .sources import (
    Arrays,
    Examples,
    Fields,
    FixedRecords,
    ImageFiles,
    Source,
    TFRecords,
    list_images,
)
from .statistics import Statistics
from .storage import Files, as_patterns

Transform: TypeAlias = Op | RowFunction | Batched | Callable[..., Any]
Transforms: TypeAlias = Transform | Iterable[Transform]


class Dataset:
    """TFRecord files of Examples, and how their records become rows.

    A Dataset is immutable, and reads nothing until it is needed. Give it to `sl.Loader` to get
    batches, or call `head()` to see a few rows. The `from_...` methods read other formats.

    `len(dataset)` counts its records, `dataset[7]` gives one's row, and a slice such as
    `dataset[:1000]` is a Dataset too. Records are numbered in file order, before any transform.

    Args:
        files: A path, pattern, folder or URL, or a list of them, which is read in its order.
        features: A dict of column names to specs, such as `sl.Fixed("int64")`. By default the specs
            are inferred from TFDS metadata or from a sample of the records.
        transform: An op or a function, or a list of them, applied in order on the workers. A plain
            function takes a row, which is a dict of columns, and returns a row.
        outputs: A dict of column names to specs, for the transforms' results that vary in
            shape or are padded.
        split: The split to read when `files` is one folder: a name such as "train", or slices and
            sums as in TensorFlow Datasets, such as "train[:95%]+validation".
        partial: Whether to accept a set of shards named `-of-N` in which some are missing or
            empty. By default that is an error.

    Example:
        >>> with sl.Writer("train") as writer:
        ...     writer.write({"label": 3, "tokens": [5, 6, 7]})
        >>> features = {"label": sl.Fixed("int64"), "tokens": sl.VarLen("int64")}
        >>> (row,) = sl.Dataset("train-*", features).head()
        >>> int(row["label"]), row["tokens"].tolist()
        (3, [5, 6, 7])
    """

    _statistics: ClassVar[Callable[..., Statistics]]  # set by the client, since it needs a Loader

    def __init__(
        self,
        files: Files,
        features: Mapping[str, FeatureSpec] | None = None,
        *,
        transform: Transforms = (),
        outputs: Mapping[str, Declaration] | None = None,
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
        outputs: Mapping[str, Declaration] | None = None,
        parser: Parser | None = None,
    ) -> Self:
        """Make a dataset of any source. Without a parser, `features` only describes its columns."""
        dataset = cls.__new__(cls)
        dataset._pipeline = _pipeline(source, features, transform, outputs, parser)
        return dataset

    @classmethod
    def from_records(
        cls,
        files: Files,
        *,
        transform: Transforms = (),
        outputs: Mapping[str, Declaration] | None = None,
        partial: bool = False,
    ) -> Self:
        """Read TFRecord files without parsing them. Each record is bytes in the column "record".

        Args:
            files, transform, outputs, partial: As in `Dataset`.

        Example:
            >>> with sl.Writer("raw") as writer:
            ...     writer.write(b"any bytes")
            >>> sl.Dataset.from_records("raw-*").head()
            [{'record': b'any bytes'}]
        """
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
        outputs: Mapping[str, Declaration] | None = None,
        partial: bool = False,
    ) -> Self:
        """Read binary files whose records all have the same size, such as those of CIFAR-10.

        In a compressed file, all sizes count decompressed bytes.

        Args:
            files, transform, outputs, partial: As in `Dataset`.
            record_bytes: The size of each record.
            features: A dict of column names to `sl.Raw` specs, each with its offset in the record.
            header_bytes, footer_bytes: How many bytes to skip at the start and end of each file.

        Example:
            >>> np.array([[7, 1, 2], [8, 3, 4]], "uint8").tofile("data.bin")
            >>> features = {"label": sl.Raw("uint8", ()), "pixels": sl.Raw("uint8", (2,), offset=1)}
            >>> rows = sl.Dataset.from_fixed("data.bin", 3, features).head()
            >>> [(int(row["label"]), row["pixels"].tolist()) for row in rows]
            [(7, [1, 2]), (8, [3, 4])]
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
        outputs: Mapping[str, Declaration] | None = None,
    ) -> Self:
        """Read local image files into the column "image", and their labels into "label".

        The files are listed at once. Labels come from `labels`, or else from class folders, such as
        `pets/cat/` and `pets/dog/`. Without either, there is no "label" column.

        Args:
            folder_or_paths: A folder, a pattern, or a list of paths, which keeps its order.
            labels: A number or a class name for each path. Names are numbered in sorted order.
                Numbers keep their values, even when they are given as text.
            image: The `sl.Image` spec that decodes the files. The default is `sl.Image()`.
            transform, outputs: As in `Dataset`.

        Example:
            >>> import os, PIL.Image
            >>> for name in ("cat", "dog"):
            ...     os.makedirs(f"pets/{name}")
            ...     PIL.Image.new("RGB", (6, 4)).save(f"pets/{name}/0.png")
            >>> dataset = sl.Dataset.from_images("pets")
            >>> dataset.label_names
            {'label': ['cat', 'dog']}
            >>> [(row["image"].shape, int(row["label"])) for row in dataset.head()]
            [((4, 6, 3), 0), ((4, 6, 3), 1)]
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
        outputs: Mapping[str, Declaration] | None = None,
    ) -> Self:
        """Make a dataset of arrays, with one row for each index of their first axis.

        The arrays are copied now, and again to each worker. Read-only memory maps are not copied:
        each process reads them from their files.

        Args:
            columns: A dict of names to arrays, lists or `sl.Ragged`s of equal length, or an opened
                .npz file.
            transform, outputs: As in `Dataset`.

        Example:
            >>> dataset = sl.Dataset.from_arrays({"x": np.arange(6).reshape(3, 2), "y": [0, 1, 0]})
            >>> [row["x"].tolist() for row in dataset.head(2)]
            [[0, 1], [2, 3]]
        """
        source = Arrays(columns)
        return cls._of(source, source.features(), transform, outputs)

    @property
    def features(self) -> dict[str, FeatureSpec]:
        """The spec of each column before the transforms. If none were given, this infers them."""
        return Features(self._browser.pipeline.features or {})

    @property
    def label_names(self) -> dict[str, list[str]]:
        """The class names for each label's key, from a TFDS folder or from image labels."""
        return self._pipeline.source.label_names()

    def head(self, n: int = 5) -> list[dict[str, Any]]:
        """Return the first rows in file order, as dicts. The transforms run in this process.

        Args:
            n: The most rows to return.
        """
        return list(islice(self, whole_number("n", n)))

    def random_split(self, sizes: Sequence[float], seed: int = 0) -> list[Self]:
        """Divide the records at random into datasets that share none. Each keeps the file order.

        The same files, in the same order, and the same seed give the same parts everywhere.

        Args:
            sizes: Each part's fraction, which must add up to 1, or its number of records.
            seed: Decides which records each part gets.

        Example:
            >>> dataset = sl.Dataset.from_arrays({"x": np.arange(100)})
            >>> train, validation = dataset.random_split([0.95, 0.05])
            >>> len(train), len(validation)
            (95, 5)
        """
        own, seed = _split_sizes(sizes), whole_number("seed", seed, -(2**63))
        key = derive(seed % 2**64, Purpose.SPLIT, len(self._pipeline.choices))
        keys = tuple(derive(key, number) for number in range(len(own)))
        return [self._narrowed(RandomPart(own, number, seed, keys)) for number in range(len(own))]

    def statistics(
        self,
        columns: str | Iterable[str],
        *,
        workers: int | None = None,
        address: str | None = None,
        auth_key: Any = None,
        options: Any = None,
        skip_errors: int = 0,
    ) -> Statistics:
        """Compute statistics for each dimension of some columns, on the workers.

        They describe the features before any transform, so that transforms can be built from them.
        They cover this whole dataset, on any rank: all rows of a fixed column, all items or steps
        of a ragged or padded one, and all pixels of an image. No other column is decoded.

        Returns a dict for each column. It has the "count", and as float64 the "mean", "std" (of the
        population), "min", "max", and the 1st and 99th percentiles "q01" and "q99". A record with
        a NaN or an infinity is bad, and a column without values is an error.

        Args:
            columns: A column's name, or a list of them.
            workers, address, auth_key, options, skip_errors: As in `Loader`.

        Example:
            >>> dataset = sl.Dataset.from_arrays({"x": [[0, 10], [2, 30]]})
            >>> x = dataset.statistics(["x"], workers=0)["x"]
            >>> ops.Normalize("x", mean=x["mean"], std=x["std"])
            Normalize('x', mean=[1.0, 20.0], std=[1.0, 10.0])
        """
        service = {"workers": workers, "address": address, "auth_key": auth_key}
        return self._statistics(columns, options=options, skip_errors=skip_errors, **service)

    def __len__(self) -> int:
        """The number of records. The first call counts them in this process."""
        return self._browser.length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield the rows in file order, in this process. To train, use `sl.Loader`."""
        return self._browser.rows()

    @overload
    def __getitem__(self, index: slice) -> Self: ...
    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    def __getitem__(self, index: slice | int) -> Self | dict[str, Any]:
        """The Dataset of a slice of the records, or one record's row, whose draws never change."""
        if isinstance(index, slice):
            start, stop = (
                None if bound is None else whole_number("a slice's bound", bound, -(2**63))
                for bound in (index.start, index.stop)
            )
            step = None if index.step is None else whole_number("a slice's step", index.step, 1)
            return self._narrowed(slice(start, stop, step))
        if isinstance(index, bool) or not isinstance(index, Integral):
            raise TypeError(f"a Dataset takes a record's number or a slice, not {index!r:.80}")
        if self._pipeline.changes_row_count or self._pipeline.maker:
            raise TypeError(
                "with Filter, FlatMap, Pack or Windows, a record need not give one row. For the "
                "rows of some records, use a slice, as in dataset[7:8].head()."
            )
        if (row := self._browser.row(int(index))) is None:
            raise IndexError(f"there is no record {index:,} in a dataset of {len(self):,}")
        return row

    def _narrowed(self, choice: Choice) -> Self:
        dataset = type(self).__new__(type(self))
        dataset._pipeline = replace(self._pipeline, choices=(*self._pipeline.choices, choice))
        return dataset

    def __repr__(self) -> str:
        """Describe the dataset without reading any file."""
        pipeline = self._pipeline
        features = "to be inferred" if pipeline.features is None else list(pipeline.features)
        name = f"{pipeline.source.name()} {describe(pipeline.choices)}".rstrip()
        return (
            f"<shardline.Dataset of {name}, features: {features}, "
            f"transforms: {len(pipeline.transforms)}; see .features, .head() and sl.Loader>"
        )

    @cached_property
    def _browser(self) -> Browser:
        return Browser(self._pipeline)


class Mix:
    """Samples rows from several datasets with the same columns, as one endless stream.

    Give it to `sl.Loader` in place of a Dataset, with `repeat=True`. The added column "_source" has
    the index of each row's dataset.

    Args:
        datasets: Pairs of (dataset, weight). Each dataset supplies rows in proportion to its
            weight. Weights need not sum to 1. A dataset with a weight of 0 is not read. A saved
            state still loads after you change the weights, or add datasets at the end.

    Example:
        >>> web = sl.Dataset.from_arrays({"x": [1, 2, 3]})
        >>> books = sl.Dataset.from_arrays({"x": [10, 20]})
        >>> mix = sl.Mix([(web, 3), (books, 1)])
        >>> with sl.Loader(mix, batch_size=100, repeat=True, workers=0) as loader:
        ...     batch = next(iter(loader))
        >>> sorted(set(batch["_source"].tolist()))
        [0, 1]
    """

    def __init__(self, datasets: Iterable[tuple[Dataset, float]]) -> None:
        pairs = [datasets] if isinstance(datasets, Dataset) else list(datasets)
        if not pairs:
            raise ValueError("Mix needs at least one (dataset, weight)")
        for pair in pairs:
            match pair:
                case (Dataset(), weight):
                    if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                        raise ValueError(f"a weight must be a number, 0 or more, not {weight!r}")
                case _:
                    raise TypeError(f"Mix takes a list of (dataset, weight), and got {pair!r}")
        if not (total := sum(weight for _, weight in pairs)):
            raise ValueError("at least one weight of a Mix must be more than 0")
        given = [dataset._pipeline for dataset, _ in pairs]
        plain = [each for each in given if all(isinstance(op, Op) for op in each.transforms)]
        check_mixed_rates(each.features or {} for each in plain)
        self._parts = tuple((dataset, float(weight / total)) for dataset, weight in pairs)


def parts_of(dataset: Dataset | Mix) -> list[tuple[Pipeline, float]]:
    """The pipeline of a Dataset, or of each dataset in a Mix, with its fraction of the rows."""
    if isinstance(dataset, Dataset):
        return [(dataset._pipeline, 1.0)]
    return [
        (replace(part._pipeline, in_mix=number), share)
        for number, (part, share) in enumerate(dataset._parts)
    ]


def _specs(argument: str, specs: Any, kinds: Any) -> dict[str, Any]:
    """Check that `specs` maps column names to specs of these `kinds`, and copy it."""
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
    """Check the `features` of `from_fixed`: Raw specs of fixed size that fit in a record."""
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


def _split_sizes(sizes: Any) -> tuple[float, ...]:
    """Check the argument of `random_split`."""
    listed = list(sizes) if isinstance(sizes, Iterable) else []
    if not listed or not all(isinstance(s, Real) and 0 <= float(s) < math.inf for s in listed):
        raise ValueError(f"random_split takes a list of sizes, such as [0.9, 0.1], not {sizes!r}")
    if math.isclose(sum(listed), 1, rel_tol=1e-6):  # fractions are floats, and counts are ints
        return tuple(map(float, listed))
    if any(size % 1 for size in listed):
        raise ValueError(f"random_split's fractions must add up to 1, unlike {listed}")
    return tuple(map(int, listed))


def _check_order(transforms: Sequence[Op | RowFunction | Batched]) -> None:
    if sum(isinstance(each, RowMaker) for each in transforms) > 1:
        raise ValueError("transform= takes one Pack or one Windows. Name all the columns in that.")
    functions = [t for t in transforms if isinstance(t, RowMaker) or not isinstance(t, Op)]
    for first, second in pairwise(functions):
        if isinstance(first, AfterShuffle) and not isinstance(second, AfterShuffle):
            raise ValueError(
                f"transform= has {second!r} after {first!r}, where only built-in ops and "
                "sl.AfterShuffle can run. Put it earlier or, if it turns one row into one row, "
                "wrap it in sl.AfterShuffle."
            )


def _late_after_windows(
    transforms: list[Op | RowFunction | Batched],
) -> tuple[Op | RowFunction | Batched, ...]:
    """Make the plain functions that end a list with Windows late, so that frames stay encoded."""
    if any(isinstance(each, Windows) for each in transforms):
        for number, each in reversed(list(enumerate(transforms))):
            if isinstance(each, Windows) or not isinstance(each, Op | Map):
                break
            if type(each) is Map:
                transforms[number] = AfterShuffle(each.function)
    return tuple(transforms)


def _pipeline(
    source: Source,
    features: Mapping[str, FeatureSpec] | None,
    transform: Transforms,
    outputs: Mapping[str, Declaration] | None,
    parser: Parser | None,
) -> Pipeline:
    # A string, a dict or a set is not taken as a list of transforms. A set's order differs from run
    # to run.
    single = callable(transform) or isinstance(transform, str | Mapping | Set)
    listed = transform if isinstance(transform, Iterable) and not single else [transform]
    transforms = _late_after_windows(list(map(_transform, listed)))
    _check_order(transforms)
    declared = {n: as_output(s) for n, s in _specs("outputs", outputs or {}, Declaration).items()}
    check_alignment(features or {}, transforms)
    return Pipeline(source, features, transforms, declared, parser)
