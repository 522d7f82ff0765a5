"""From the bytes of an image file to the pixels that CNTK's OpenCV gives."""

from __future__ import annotations

import io
import re
from typing import TYPE_CHECKING

import numpy as np

from cntk_bridge.readers.images.resampling import Pixels

if TYPE_CHECKING:
    from PIL.Image import Image

_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_PNM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d{1,9})" * 3 + rb"\s")
# The weights of blue, green and red in 15 bits, and what is added before the sum is cut to a byte.
_OPENCV_GREY = (3736, 19234, 9798, 2**14)
_LIBPNG_GREY = (3737, 19234, 9797, 0)
_BITS_TAG = 258
_PHOTOMETRIC_TAG = 262
_WHITE_IS_ZERO = 0


def decode(data: bytes, grey: bool, upright: bool = True) -> tuple[Pixels, bool]:
    """Bytes in OpenCV's order (blue, green, red), and whether the file is a JPEG that ends early.

    With `upright`, a JPEG is turned as its EXIF data says.
    """
    ends_early = False
    if header := _PNM_HEADER.match(data):
        pixels = _pnm(header, data)
    else:
        try:
            pixels = _pixels(data, grey, upright)
        except OSError:
            if not data.startswith(_JPEG_START):
                raise
            # Given the closing mark, libjpeg fills in whatever is missing.
            pixels = _pixels(data + _JPEG_END, grey, upright)
            ends_early = True
    if grey and pixels.shape[2] == 3:
        *weights, offset = _LIBPNG_GREY if data.startswith(b"\x89PNG") else _OPENCV_GREY
        pixels = ((pixels @ np.array(weights, np.int32)[:, None] + offset) >> 15).astype(np.uint8)
    if not grey and pixels.shape[2] != 3:
        pixels = pixels.repeat(3, 2)
    return pixels, ends_early


def _pixels(data: bytes, grey: bool, upright: bool) -> Pixels:
    """One channel or three."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image: Image.Image = Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError("it is in no image format that Pillow knows") from None
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None
    jpeg = data.startswith(_JPEG_START)
    if jpeg and grey:
        image.draft("L", None)  # the file's own luminance
    if jpeg and upright:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode[0] in "IF":
        return _high_bytes(image)[..., None]
    if image.mode == "CMYK":
        inks = np.asarray(image).astype(np.int32)
        colours = inks[..., 2::-1]
        white = 255 - inks[..., 3:]
        return np.asarray(
            white - (colours * white >> 8) if jpeg else (255 - colours) * white // 255, np.uint8
        )
    if image.mode == "RGBA" and image.format == "TIFF":  # libtiff multiplies the colours by the alpha
        return np.asarray(image.convert("RGBa"), np.uint8)[..., 2::-1]
    if image.mode not in ("L", "RGB"):
        image.info.pop("transparency", None)
        image = image.convert("RGB")
    order = "L" if image.mode == "L" else "BGR"
    return np.ndarray((image.height, image.width, len(order)), np.uint8, image.tobytes("raw", order))


def _high_bytes(image: Image) -> Pixels:
    """Of a grey image with more than 8 bits, which Pillow would clip at 255."""
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    bits = 32 if image.mode == "F" else tags.get(_BITS_TAG, (16,))[0]
    if bits <= 16:
        high: Pixels = (values >> (bits - 8)).astype(np.uint8)
        return ~high if tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO else high
    if not np.array_equal(values, values.clip(0, 255).round()):
        raise ValueError("it has 32 bits a pixel, with values other than 0 to 255; save it with 8 or 16")
    return values.astype(np.uint8)


def _pnm(header: re.Match[bytes], data: bytes) -> Pixels:
    """Pillow stretches the values to the file's maximum. OpenCV does that only for 8 bits written as text."""
    kind, width, height, most = map(int, header.groups())
    channels = 3 if kind in (3, 6) else 1
    raster = data[header.end() :]
    count = height * width * channels
    if not count or not 0 < most < 2**16:
        raise ValueError("its header is damaged")
    if kind >= 5:
        values: Pixels = np.frombuffer(raster, np.uint8)[:: 2 if most > 255 else 1]
    else:
        values = np.fromstring(re.sub(rb"#[^\r\n]*", b"", raster), np.int64, sep=" ").clip(0, most)
        values = values >> 8 if most > 255 else values * 255 // most
    if len(values) < count:
        raise ValueError("it ends early")
    return values[:count].reshape(height, width, channels)[..., ::-1].astype(np.uint8)
