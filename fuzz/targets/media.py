"""Fuzzes our own reading of images other than JPEG, of masks and of sound files.

A file gives an array of the size that its header states, or is refused. An input is a byte that
picks the spec's channels and dtype, and then the file.
"""

import io
import warnings
import zlib

import numpy as np
import soundfile
from PIL import Image

from shardline_workers.features import BadAudio, audio_files, open_audio
from shardline_workers.image_decoding import (
    decoder,
    mask_decoder,
    tiff_layouts,
    wide_samples,
    with_pillow,
)
from support.image_files import ALPHA, GREY, UNSPECIFIED, plain_ppm, png, ppm, tiff
from support.images import encoded, noise

MAX_INPUT_BYTES = 4000
COVERED = [audio_files, decoder, mask_decoder, tiff_layouts, wide_samples, with_pillow]
MAX_VALUES = 2**16  # pixels, or samples
IMAGES = [(channels, dtype) for channels in (None, 1, 2, 3, 4) for dtype in ("uint8", "uint16")]
SPECS = [*IMAGES, (1, "float32"), ("mask", "uint8"), ("mask", "int64")]
SOUND = len(SPECS)


def images():
    for pixels in (noise(5, 7, 4), noise(5, 7, 4, dtype="uint16")):
        yield tiff(pixels[..., :3], planar=True)
        yield from (tiff(pixels, extra=[extra], order=">") for extra in (ALPHA, UNSPECIFIED))
        yield from (png(pixels[..., :bands]) for bands in (1, 2, 3, 4))
        yield from (ppm(pixels[..., :1]), ppm(pixels[..., :3]), plain_ppm(pixels[..., :3]))
    for dtype in ("i1", "u2", "i4", "f4"):
        yield tiff(noise(5, 7, 1, dtype=dtype), GREY, deflate=dtype == "i4")
    grey = Image.fromarray(noise(5, 7))
    yield encoded(grey, "TIFF", save_all=True, append_images=[grey])
    yield from (
        encoded(grey.convert(m), form) for m in "1P" for form in ("PNG", "BMP", "GIF", "TIFF")
    )


def seeds():
    for image in images():
        yield from (bytes([spec]) + image for spec in range(0, SOUND, 3))
    for form in ("WAV", "FLAC", "OGG", "MP3"):
        soundfile.write(file := io.BytesIO(), np.sin(np.arange(200)) / 2, 8000, format=form)
        yield bytes([SOUND]) + file.getvalue()


def with_png_crcs(data):
    """With each chunk's CRC made right, since no mutation would find it."""
    data, at = bytearray(data), 8
    while (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        data[end : (at := end + 4)] = zlib.crc32(data[at + 4 : end]).to_bytes(4)
    return bytes(data)


def check_image(data, channels, dtype):
    try:
        if channels == "mask":
            image = mask_decoder.MaskDecoder(data, dtype, MAX_VALUES)
        else:
            image = decoder.ImageDecoder(data, channels, dtype, MAX_VALUES)
        pixels = image.decode()
    except with_pillow.BadImage:
        return
    assert pixels.dtype == dtype and pixels.shape[:2] == (image.height, image.width)
    assert channels is None or pixels.shape[2:] == (() if channels == "mask" else (channels,))


def check_sound(data):
    try:
        with open_audio(data) as file:
            if file.samples * file.channels > MAX_VALUES:
                return
            samples = file.decode_integers()
    except BadAudio:
        return
    assert len(samples) <= file.samples and samples.shape[1] == file.channels


def check(data):
    spec, file = int.from_bytes(data[:1]) % (SOUND + 1), data[1:]
    with warnings.catch_warnings(action="ignore"):  # as errors, Pillow's would pass for damage
        if spec == SOUND:
            check_sound(file)
        else:
            check_image(with_png_crcs(file) if file.startswith(b"\x89PNG") else file, *SPECS[spec])
