"""The dictionaries that describe a file of images and its transforms."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from cntk_bridge.readers.arguments import one_of, whole_number
from cntk_bridge.readers.chunks import Errors
from cntk_bridge.readers.images.file import ImageFile
from cntk_bridge.readers.images.resampling import INTERPOLATIONS
from cntk_bridge.values.dictionary import CNTKDictionary, copied

MAP_TYPE, BASE64_TYPE = "ImageDeserializer", "Base64ImageDeserializer"
_LARGEST, _LONGEST_SIDE = 2**31 - 1, 2**14


def ImageDeserializer(
    fileName: str | os.PathLike[str],
    labelStreamName: str,
    numLabels: int,
    imageStreamName: str,
    transforms: Iterable[CNTKDictionary] = (),
) -> CNTKDictionary:
    """Describe a map file, whose lines have an image's path and its label, for a MinibatchSourceConfig."""
    steps = list(transforms)
    for step in steps:
        if not isinstance(step, dict) or copied(step).get("type") not in ("Crop", "Scale", "Mean", "Color"):
            raise ValueError(f"Expected a transform, such as CNTKLib.ReaderScale returns, not {step!r}.")
    return CNTKDictionary(
        type=MAP_TYPE,
        file=os.fspath(fileName),
        imageStream=imageStreamName,
        labelStream=labelStreamName,
        labelDim=whole_number("numLabels", numLabels, 1, _LARGEST),
        transforms=copied(steps),
    )


def Base64ImageDeserializer(
    fileName: str | os.PathLike[str],
    labelStreamName: str,
    numLabels: int,
    imageStreamName: str,
    transforms: Iterable[CNTKDictionary] = (),
) -> CNTKDictionary:
    """Describe a file whose lines have a label and an image in Base64, for a MinibatchSourceConfig."""
    settings = ImageDeserializer(fileName, labelStreamName, numLabels, imageStreamName, transforms)
    return CNTKDictionary(settings, type=BASE64_TYPE)


def ReaderCrop(
    cropType: str = "center",
    cropSize: tuple[int, int] = (0, 0),
    sideRatio: tuple[float, float] = (0.0, 0.0),
    areaRatio: tuple[float, float] = (0.0, 0.0),
    aspectRatio: tuple[float, float] = (1.0, 1.0),
    jitterType: str = "none",
) -> CNTKDictionary:
    """Cut out a part of each image: of a (width, height), or else a share of its shorter side or its area."""
    if any(sideRatio) and any(areaRatio):
        raise ValueError("Give a sideRatio or an areaRatio, not both.")
    width, height = (whole_number("cropSize", x, 0, _LARGEST) for x in cropSize)
    return CNTKDictionary(
        type="Crop",
        cropType=one_of(
            "cropType", cropType or "center", ("center", "randomside", "randomarea", "multiview10")
        ),
        cropSize=[width, height],
        sideRatio=_ratios("sideRatio", sideRatio, 1) if any(sideRatio) else [0.0, 0.0],
        areaRatio=_ratios("areaRatio", areaRatio, 1) if any(areaRatio) else [0.0, 0.0],
        aspectRatio=_ratios("aspectRatio", aspectRatio, _LONGEST_SIDE),
        jitterType=one_of("jitterType", jitterType or "none", ("none", "uniratio")),
    )


def _ratios(name: str, pair: tuple[float, float], most: int) -> list[float]:
    low, high = map(float, pair)
    if not 0 < low <= high <= most:
        raise ValueError(f"{name} must be a range, low then high, above 0 and up to {most}, not {pair}.")
    return [low, high]


def ReaderScale(
    width: int,
    height: int,
    channels: int,
    interpolations: str = "linear",
    scaleMode: str = "fill",
    padValue: int = -1,
) -> CNTKDictionary:
    """Resize each image, by stretching ("fill"), "crop" or "pad". A padValue of -1 repeats the edge."""
    if channels not in (1, 3):
        raise ValueError(f"channels must be 1 or 3, not {channels}.")
    return CNTKDictionary(
        type="Scale",
        width=whole_number("width", width, 1, _LONGEST_SIDE),
        height=whole_number("height", height, 1, _LONGEST_SIDE),
        channels=channels,
        interpolations=one_of("interpolations", interpolations, INTERPOLATIONS),
        scaleMode=one_of("scaleMode", scaleMode, ("fill", "crop", "pad")),
        padValue=whole_number("padValue", padValue, -1, 255),
    )


def ReaderMean(meanFile: str | os.PathLike[str]) -> CNTKDictionary:
    """Subtract a mean image, which is stored in OpenCV's XML."""
    return CNTKDictionary(type="Mean", meanFile=os.fspath(meanFile))


def ReaderColor(
    brightnessRadius: float = 0.0, contrastRadius: float = 0.0, saturationRadius: float = 0.0
) -> CNTKDictionary:
    """Change each image's brightness, contrast and saturation by random shares up to these."""
    radii = {
        "brightnessRadius": brightnessRadius,
        "contrastRadius": contrastRadius,
        "saturationRadius": saturationRadius,
    }
    for name, radius in radii.items():
        if not 0 <= radius <= 1:
            raise ValueError(f"{name} must be from 0 to 1, not {radius}.")
    return CNTKDictionary({name: float(radius) for name, radius in radii.items()}, type="Color")


def open_images(settings: Mapping[str, Any], errors: Errors) -> ImageFile:
    """The file that ImageDeserializer or Base64ImageDeserializer described."""
    return ImageFile(settings, settings["type"] == BASE64_TYPE, errors)
