"""`sl.Dataset`: the user's description of what to read and how to transform it.

A Dataset wraps a `Pipeline` (a source of records, feature specs and transforms), which a Loader
sends to the workers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any, ClassVar, Self, overload

from shardline_loader.checks import whole_number
from shardline_loader.plan import Purpose, derive
from shardline_loader.shards import Choice, RandomPart, describe

from .browsing import Browser
from .dataset_arguments import (
    Transforms,
    checked_columns,
    checked_fields,
    checked_pipeline,
    checked_sizes,
    checked_specs,
)
from .features import Features, FeatureSpec, Image, Parse, ParseKeyed, Raw
from .functions import Declaration
from .pipeline import Parser
from .sources import (
    Arrays,
    Examples,
    Fields,
    FixedRecords,
    ImageFiles,
    Parquet,
    RecordFiles,
    Source,
    Tars,
    list_images,
)
from .statistics import Statistics
from .storage import Files, as_patterns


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
        if features is not None and not (
            features := checked_specs("features", features, FeatureSpec)
        ):
            raise ValueError("features is empty. Name at least one, or leave it out to infer them.")
        source = Examples(as_patterns(files), split, partial=partial)
        self._pipeline = checked_pipeline(source, features, transform, outputs, Parse)

    @classmethod
    def _of(
        cls,
        source: Source,
        features: Mapping[str, FeatureSpec] | None,
        transform: Transforms = (),
        outputs: Mapping[str, Declaration] | None = None,
        parser: Parser | None = None,
    ) -> Self:
        """Make a dataset of any source. Without a parser, `features` only describes its columns."""
        dataset = cls.__new__(cls)
        dataset._pipeline = checked_pipeline(source, features, transform, outputs, parser)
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
        return cls._of(RecordFiles(as_patterns(files), partial=partial), {}, transform, outputs)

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
        specs = checked_fields(features, source.record_bytes)
        return cls._of(source, specs, transform, outputs, Fields)

    @classmethod
    def from_parquet(
        cls,
        files: Files,
        columns: Iterable[str] | Mapping[str, FeatureSpec] | None = None,
        *,
        transform: Transforms = (),
        outputs: Mapping[str, Declaration] | None = None,
        partial: bool = False,
    ) -> Self:
        """Read Parquet files, with a record for each row. It needs the `parquet` extra.

        A list is a `Ragged`, a struct's fields are the columns "a/b", and Hugging Face's images are
        decoded. Partition folders, such as `year=2024/`, are columns too. A row with a null is a
        bad record, unless that column's spec has a default.

        Args:
            files, transform, outputs, partial: As in `Dataset`.
            columns: The names of the columns to read, or a dict of names to specs, as `features`
                in `Dataset`. No other column is read. The default is all of them.

        Example:
            >>> import pyarrow, pyarrow.parquet
            >>> table = pyarrow.table({"tokens": [[5, 6], [7]], "score": [0.5, None]})
            >>> pyarrow.parquet.write_table(table, "train.parquet")
            >>> dataset = sl.Dataset.from_parquet("train.parquet", ["tokens"])
            >>> [row["tokens"].tolist() for row in dataset]
            [[5, 6], [7]]
            >>> columns = {"score": sl.Fixed("float32", default=-1)}
            >>> [float(row["score"]) for row in sl.Dataset.from_parquet("train.parquet", columns)]
            [0.5, -1.0]
        """
        keys, features = checked_columns(columns)
        source = Parquet(as_patterns(files), keys, partial=partial)
        return cls._of(source, features, transform, outputs, ParseKeyed)

    @classmethod
    def from_tar(
        cls,
        files: Files,
        features: Mapping[str, FeatureSpec] | None = None,
        *,
        transform: Transforms = (),
        outputs: Mapping[str, Declaration] | None = None,
        partial: bool = False,
    ) -> Self:
        """Read WebDataset shards: tar files in which `0001.jpg` and `0001.cls` are one record.

        Columns are named by extension, and "__key__" has the rest of the name. A sample that lacks
        a member is a bad record, unless that column's spec has a default.

        Args:
            files, transform, outputs, partial: As in `Dataset`.
            features: A dict of column names to specs, whose `key=` is an extension. By default,
                `cls` is an int64, `txt` is text, images are decoded, and the rest is bytes.

        Example:
            >>> import pathlib, tarfile
            >>> with tarfile.open("train-0.tar", "w") as shard:
            ...     for name, text in [("a.cls", "3"), ("a.txt", "a cat")]:
            ...         _ = pathlib.Path(name).write_text(text)
            ...         shard.add(name)
            >>> (row,) = sl.Dataset.from_tar("train-*.tar")
            >>> row["__key__"], int(row["cls"]), row["txt"]
            ('a', 3, 'a cat')
        """
        if features is not None and not (
            features := checked_specs("features", features, FeatureSpec)
        ):
            raise ValueError("features is empty. Name at least one, or leave it out to infer them.")
        source = Tars(as_patterns(files), partial=partial)
        return cls._of(source, features, transform, outputs, ParseKeyed)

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
            columns: A dict of names to arrays, lists or `sl.Ragged` objects of equal length, or an
                opened .npz file.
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
        own, seed = checked_sizes(sizes), whole_number("seed", seed, -(2**63))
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
