"""From the bytes of an image file to its pixels."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

from cntk_bridge.readers.images.resampling import Pixels

if TYPE_CHECKING:
    from PIL.Image import Image


def decode(data: bytes, grey: bool) -> Pixels:
    """Bytes from 0 to 255 with the channels in OpenCV's order: blue, green, red."""
    image, (mode, order) = _opened(data), ("L", "L") if grey else ("RGB", "BGR")
    pixels = (image if image.mode == mode else image.convert(mode)).tobytes("raw", order)
    return np.ndarray((image.height, image.width, len(order)), np.uint8, pixels)


def _opened(data: bytes) -> Image:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError("it is in no image format that Pillow knows") from None
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image
