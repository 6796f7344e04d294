"""Options: the loader's memory limits, timeouts and caches."""

import os
from dataclasses import dataclass
from numbers import Real

from shardline_loader.checks import whole_number
from shardline_loader.errors import printable
from shardline_loader.tasks import DATA_CACHE_BYTES, MAX_IMAGE_PIXELS, MAX_RECORD_BYTES, Settings


@dataclass(frozen=True, kw_only=True)
class Options:
    """Memory limits, timeouts and caches for a Loader.

    These options don't affect the batches, except that `max_buffer_bytes` caps the buffer that
    `shuffle=True` picks.

    Args:
        max_buffer_bytes: The size limit of the shuffle buffer, which holds one window and as much
            of the next as fits. With repeat=True or last="pad", it also limits a batch.
        max_record_bytes: The largest record to read. It must be under 2 GiB, protobuf's own limit.
        max_image_pixels: The largest image to decode, as height times width.
        prefetch_bytes: The most data that may be requested from the workers and not yet be used. It
            applies to reads, to stages after the shuffle and to assembly, each on its own.
        prefetch_batches: How many batches, at least, are prepared during the training step.
        timeout: Seconds to wait for the result of one task.
        connect_timeout: Seconds to wait while there is no broker, or no worker. By default 60, but
            5 until a service at an address has first been seen to have workers.
        index_cache: The folder for cached indexes and row counts; by default `shardline` in the
            user's cache folder.
        data_cache: A folder on a local disk, in which to keep the bytes that are read from URLs.
            The ranks and jobs of a host may share it. By default no data is kept.
        data_cache_bytes: The size limit of `data_cache`. A larger dataset is kept in part, and
            datasets that are no longer in use make room.
        progress: Whether to report a slow start, with a progress bar for indexing and a log line
            for filling the shuffle buffer.

    Example:
        >>> options = sl.Options(prefetch_bytes=64 * 2**20, timeout=30)
        >>> dataset = sl.Dataset.from_arrays({"x": np.arange(4)})
        >>> with sl.Loader(dataset, batch_size=2, workers=0, options=options) as loader:
        ...     len(loader)
        2
    """

    max_buffer_bytes: int = 4 * 2**30
    max_record_bytes: int = MAX_RECORD_BYTES
    max_image_pixels: int = MAX_IMAGE_PIXELS
    prefetch_bytes: int = 256 * 2**20
    prefetch_batches: int = 2
    timeout: float = 600.0
    connect_timeout: float | None = None
    index_cache: str | os.PathLike[str] | None = None
    data_cache: str | os.PathLike[str] | None = None
    data_cache_bytes: int = DATA_CACHE_BYTES
    progress: bool = True

    def __post_init__(self) -> None:
        limits = "max_buffer_bytes", "max_record_bytes", "max_image_pixels"
        for name in (*limits, "prefetch_bytes", "data_cache_bytes"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 1))
        whole_number("prefetch_batches", self.prefetch_batches)
        if self.max_record_bytes >= 2**31:
            raise ValueError(f"max_record_bytes must be under 2 GiB, not {self.max_record_bytes:,}")
        _require_seconds("timeout", self.timeout)
        if self.connect_timeout is not None:
            _require_seconds("connect_timeout", self.connect_timeout)
        if self.data_cache is not None:
            _require_local_folder("data_cache", self.data_cache)


def _require_local_folder(name: str, folder: object) -> None:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"{name} must be a folder's path or None, not {folder!r}")
    if "://" in (path := os.fsdecode(folder)) or "\0" in path:
        raise ValueError(f"{name} must be the path of a local folder, not '{printable(path)}'")


def _require_seconds(name: str, seconds: object) -> None:
    if not (isinstance(seconds, Real) and float(seconds) > 0):
        raise ValueError(f"{name} must be positive seconds, not {seconds!r}")


def worker_settings(options: Options, skip_errors: int) -> Settings:
    """The part of the options that is sent to workers."""
    return Settings(
        max_record_bytes=options.max_record_bytes,
        index_cache=_absolute(options.index_cache),
        strict=not skip_errors,
        max_image_pixels=options.max_image_pixels,
        data_cache=_absolute(options.data_cache),
        data_cache_bytes=options.data_cache_bytes,
    )


def _absolute(folder: str | os.PathLike[str] | None) -> bytes | None:
    return os.fsencode(os.path.abspath(os.path.expanduser(folder))) if folder else None
