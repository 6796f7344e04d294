"""The Audio spec, which reads an encoded sound file as samples by channels."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.checks import (
    changed_by_cast,
    feature_key,
    true_or_false,
    value_dtype,
    whole_number,
)
from shardline_loader.data import Array, Column, Ragged, offsets_of
from shardline_loader.native import _core

from ..parsing import BYTES
from ..printed_as_code import PrintedAsCode
from .audio_files import AudioFile, BadAudio, open_audio
from .base import FeatureSpec
from .value_lists import ValueLists

_DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64")


@dataclass(frozen=True, repr=False)
class Audio(PrintedAsCode, FeatureSpec):
    """Reads a WAV, FLAC, Ogg or MP3 file as an array (samples, channels). A batch is a Ragged.

    Needs the `audio` extra. Nothing is resampled: a file of another rate is a bad record.

    Args:
        sample_rate: The rate in Hz that every file must have. By default, that of the first
            sampled file.
        channels: The number of channels. A mono file is repeated to fill them, and a file with any
            other number is a bad record. By default, that of the first sampled file.
        mono: Whether to average the channels instead, which gives an array of shape (samples,).
        dtype: A float or signed integer dtype. Integers are the values that the file stores.
        normalize: Whether floats run from -1 to 1. Otherwise they are the stored values too.
        key: The record's key to read. Defaults to the column's name.

    Example:
        >>> import io, soundfile
        >>> soundfile.write(file := io.BytesIO(), np.zeros((800, 2)), 8000, format="FLAC")
        >>> with sl.Writer("data") as writer:
        ...     writer.write({"sound": file.getvalue()})
        >>> dataset = sl.Dataset("data", {"sound": sl.Audio()})
        >>> dataset.head(1)[0]["sound"].shape, dataset.features["sound"].sample_rate
        ((800, 2), 8000)
    """

    sample_rate: int | None = None
    channels: int | None = None
    _: KW_ONLY
    mono: bool = False
    dtype: Any = "float32"
    normalize: bool = True
    key: str | None = None

    _kind, _width = BYTES, 1

    def __post_init__(self) -> None:
        self._set(dtype=value_dtype(self.dtype), key=feature_key(self.key))
        self._set(mono=true_or_false("mono", self.mono))
        self._set(normalize=true_or_false("normalize", self.normalize))
        if self.sample_rate is not None:
            self._set(sample_rate=whole_number("sample_rate", self.sample_rate, 1))
        if self.channels is not None:
            self._set(channels=whole_number("channels", self.channels, 1))
        if self.dtype not in _DTYPES:
            raise ValueError(f"an Audio's dtype is one of {', '.join(_DTYPES)}, not {self.dtype!r}")
        if self.mono and self.channels:
            raise ValueError("mono=True leaves no axis of channels. Give it or channels=.")

    @property
    def _is_complete(self) -> bool:
        """Whether nothing is left to take from the first file."""
        return bool(self.sample_rate and (self.channels or self.mono))

    def _completed(self, first: AudioFile) -> "Audio":
        channels = None if self.mono else self.channels or first.channels
        return replace(self, sample_rate=self.sample_rate or first.sample_rate, channels=channels)

    def _decode(self, lists: ValueLists) -> Column:
        spans, records = lists.single_values("Audio"), lists.chunk.records
        blank = np.zeros((0,) if self.mono else (0, self.channels or 1), self.dtype)
        rows = [blank] * len(spans)
        files = _core.slice_bytes(spans.data, spans.starts, spans.stops)
        for row, (data, origin) in enumerate(zip(files, lists.chunk.origins.tolist(), strict=True)):
            records.mark_record(origin)
            try:
                with open_audio(data) as file:
                    self._require_format(file, lists)
                    if lists.try_reserve(row, self._peak_bytes(file)):
                        rows[row] = self._samples(file, lists)
            except BadAudio as error:
                lists.reject_row(row, str(error))
        records.clear_mark()
        return Ragged(np.concatenate([blank, *rows]), offsets_of(list(map(len, rows))))

    def _require_format(self, file: AudioFile, lists: ValueLists) -> None:
        if file.sample_rate != self.sample_rate:
            own = lists.code(repr(replace(self, sample_rate=file.sample_rate)))
            raise BadAudio(
                f"has the sample rate {file.sample_rate}, not {self.sample_rate}. If all files do, "
                f"use {own}. If the rates differ, read the files with sl.Fixed('bytes'), and "
                "resample them in a transform."
            )
        if not self.mono and file.channels not in (1, self.channels):
            own = lists.code(repr(replace(self, channels=file.channels)))
            mono = lists.code(repr(replace(self, channels=None, mono=True)))
            raise BadAudio(
                f"has {file.channels} channels, not {self.channels}. Use {own}, or {mono} to "
                "average them."
            )

    @property
    def _scaled(self) -> bool:
        return self.normalize and self.dtype.startswith("float")

    @property
    def _decoded_dtype(self) -> str:
        return "float32" if self._scaled and self.dtype != "float64" else "float64"

    def _peak_bytes(self, file: AudioFile) -> int:
        """The size of the decoded file, from its header, since a small file can hold hours."""
        channels = max(file.channels, self.channels or 1)
        return file.samples * channels * np.dtype(self._decoded_dtype).itemsize

    def _samples(self, file: AudioFile, lists: ValueLists) -> Array:
        samples = file.decode(self._decoded_dtype) if self._scaled else file.decode_integers()
        if self.mono:
            samples = samples.mean(axis=1) if self._scaled else np.floor(samples.mean(axis=1))
        else:
            samples = np.broadcast_to(samples, (len(samples), self.channels or 1))
        with np.errstate(all="ignore"):
            typed = samples.astype(self.dtype, copy=False)
        if typed is not samples and changed_by_cast(samples, typed).any():
            wider = lists.code(repr(replace(self, dtype="float64")))
            raise BadAudio(f"has a sample that {self.dtype} can't hold. Use {wider}.")
        return typed
