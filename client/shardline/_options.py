"""The loader's limits and deadlines."""

import os
from dataclasses import dataclass
from numbers import Real

from shardline_loader.checks import whole_number
from shardline_loader.tasks import MAX_IMAGE_PIXELS, MAX_RECORD_BYTES, Settings


@dataclass(frozen=True, kw_only=True)
class Options:
    """Limits and deadlines. None changes the batches, except as shuffle=True heeds the first."""

    max_buffer_bytes: int = 4 * 2**30
    """The most that the shuffle buffer may hold, and a batch that is repeated or padded."""
    max_record_bytes: int = MAX_RECORD_BYTES
    """The largest record that is read. Under 2 GiB, which is protobuf's own limit."""
    max_image_pixels: int = MAX_IMAGE_PIXELS
    """The largest image that is decoded, as height times width."""
    prefetch_bytes: int = 256 * 2**20
    """The most that may be ordered from the workers and not yet in the shuffle buffer."""
    prefetch_batches: int = 2
    """How many batches a thread assembles while the trainer is in its step."""
    timeout: float = 600.0
    """Seconds that the trainer waits for one task's answer."""
    connect_timeout: float | None = None
    """Seconds that the trainer waits while there is no broker, or no worker.

    By default 60, but 5 until a service at an address has first been seen to have workers.
    """
    index_cache: str | os.PathLike[str] | None = None
    """The folder for indexes, if not `shardline` in the user's cache folder."""
    progress: bool = True
    """Whether a slow start is shown: a bar for indexing, a log line for filling the buffer."""

    def __post_init__(self) -> None:
        for name in ("max_buffer_bytes", "max_record_bytes", "max_image_pixels", "prefetch_bytes"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 1))
        whole_number("prefetch_batches", self.prefetch_batches)
        if self.max_record_bytes >= 2**31:
            raise ValueError(f"max_record_bytes must be under 2 GiB, not {self.max_record_bytes:,}")
        _require_seconds("timeout", self.timeout)
        if self.connect_timeout is not None:
            _require_seconds("connect_timeout", self.connect_timeout)


def _require_seconds(name: str, seconds: object) -> None:
    if not (isinstance(seconds, Real) and float(seconds) > 0):
        raise ValueError(f"{name} must be positive seconds, not {seconds!r}")


def worker_settings(options: Options, skip_errors: int) -> Settings:
    cache = options.index_cache and os.fsencode(
        os.path.abspath(os.path.expanduser(options.index_cache))
    )
    return Settings(
        options.max_record_bytes, cache or None, not skip_errors, options.max_image_pixels
    )
