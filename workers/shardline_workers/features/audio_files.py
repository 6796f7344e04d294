"""Decodes one WAV, FLAC, Ogg or MP3 file with soundfile, and detects the damage that it hides."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardline_loader.data import Array
from shardline_loader.errors import printable

from ..extras import require

# Only these of libsndfile's formats. An MP3 starts with a tag or with a frame's sync bits.
_START = re.compile(rb"RIF[FX]|RF64|fLaC|OggS|ID3|\xff[\xe0-\xff]")
_UNKNOWN_LENGTH = 2**62  # libsndfile gives the largest int64
# libsndfile reads as much of a cut WAV or Ogg file as there is, and only says so in its log.
_CUT_WAV = re.compile(r"^data : (\d+) \(should be \d+\)", re.MULTILINE)
_CUT_OGG = re.compile(r"^Ogg ?: (Last page lacks|Junk after|File ended unexpectedly)", re.MULTILINE)
_STREAMED_WAV = 0x7FFF0000  # a program that writes to a pipe states a size of at least this
_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_24": 32, "PCM_32": 32, "FLOAT": 32, "DOUBLE": 32}


class BadAudio(Exception):
    """A file can't be decoded as requested. The message continues "feature 'key' ..."."""


def _damaged(reason: str) -> BadAudio:
    return BadAudio(f"is damaged audio ({printable(reason)}). Replace it, or set skip_errors=.")


class AudioFile:
    """An open file, whose header gives its `sample_rate`, `channels` and number of `samples`."""

    def __init__(self, file: Any, data: bytes) -> None:
        self._file, self._data = file, data
        self.sample_rate: int = file.samplerate
        self.channels: int = file.channels
        self.samples: int = file.frames

    def decode(self, dtype: str) -> Array:
        """The samples from -1 to 1, by channels, in a float dtype."""
        samples: Array = self._file.read(self.samples, dtype, always_2d=True)
        if len(samples) < self.samples and self._states_its_length():
            raise _damaged(f"it has {len(samples):,} of its {self.samples:,} samples")
        return samples

    def decode_integers(self) -> Array:
        """The samples as signed integers of the file's own width, held exactly in float64.

        Compressed samples have 16 bits, and those of 24 bits fill the high bytes of 32.
        """
        top = 2 ** (_BITS.get(self._file.subtype, 16) - 1)
        samples = self.decode("float64")
        samples *= top
        return np.clip(np.rint(samples, out=samples), -top, top - 1, out=samples)

    def _states_its_length(self) -> bool:
        """An MP3's length is an estimate, unless its first frame has a Xing or Info header."""
        if self._file.format != "MP3":
            return True
        start = 0
        if self._data.startswith(b"ID3"):  # its size has seven bits in each of four bytes
            start = 10 + sum(byte << 7 * n for n, byte in enumerate(self._data[9:5:-1]))
        return any(name in self._data[start : start + 48] for name in (b"Xing", b"Info"))


@contextmanager
def open_audio(data: bytes) -> Iterator[AudioFile]:
    """Read the file's header. Raises BadAudio, also for damage that decoding finds later."""
    soundfile = require("soundfile", "audio")
    if not _START.match(data):
        raise BadAudio(
            f"is no WAV, FLAC, Ogg or MP3 file: it starts with {data[:16]!r}. "
            "Use sl.Raw for raw samples, or sl.Fixed('bytes')."
        )
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            sizes = map(int, _CUT_WAV.findall(file.extra_info))
            if any(size < _STREAMED_WAV for size in sizes) or _CUT_OGG.search(file.extra_info):
                raise _damaged("its end is missing")
            if file.frames >= _UNKNOWN_LENGTH:
                raise _damaged("it does not state its length")
            yield AudioFile(file, data)
    except soundfile.LibsndfileError as error:
        raise _damaged(error.error_string.rstrip(".")) from None
