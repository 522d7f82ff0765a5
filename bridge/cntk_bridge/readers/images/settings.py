"""The dictionaries that describe a file of images and its transforms."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cntk_bridge.readers.chunks import Errors
from cntk_bridge.readers.images.file import Description, ImageFile
from cntk_bridge.readers.images.transforms import (
    LARGEST,
    VIEWS,
    Color,
    Crop,
    Intensity,
    Mean,
    Scale,
    Transform,
)
from cntk_bridge.readers.settings import Settings
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, copied

MAP_TYPE, BASE64_TYPE = "ImageDeserializer", "Base64ImageDeserializer"
_TRANSFORMS: dict[str, Callable[[Settings], Transform]] = {
    x.__name__: x for x in (Crop, Scale, Mean, Color, Intensity)
}
# Every sample is cast to float, and a Transpose only says how the finished image is laid out.
_TRANSPOSE, _CAST = "Transpose", "Cast"


@checked
def ImageDeserializer(
    fileName: str | os.PathLike[str],
    labelStreamName: str,
    numLabels: int,
    imageStreamName: str,
    transforms: Iterable[Mapping[str, Any]] = (),
) -> CNTKDictionary:
    """Describe a map file, whose lines have an image's path and its label, for a MinibatchSourceConfig."""
    steps = list(transforms)
    for step in steps:
        _kind_of(Settings(step, "a transform"))
    if labelStreamName == imageStreamName:
        raise ValueError(f"Two streams have the name '{labelStreamName}'.")
    streams = {
        imageStreamName: {"transforms": [*steps, {"type": _TRANSPOSE}]},
        labelStreamName: {"labelDim": SizeT(whole_number("numLabels", numLabels, 1, LARGEST))},
    }
    return CNTKDictionary(type=MAP_TYPE, file=os.fspath(fileName), input=copied(streams))


@checked
def Base64ImageDeserializer(
    fileName: str | os.PathLike[str],
    labelStreamName: str,
    numLabels: int,
    imageStreamName: str,
    transforms: Iterable[Mapping[str, Any]] = (),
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
    ratios = {"sideRatio": sideRatio, "areaRatio": areaRatio, "aspectRatio": aspectRatio}
    texts = {key: f"{low:g}:{high:g}" for key, (low, high) in ratios.items()}
    width, height = cropSize
    return _tried(
        type="Crop", cropType=cropType, cropSize=f"{width}:{height}", jitterType=jitterType, **texts
    )


def _tried(**entries: object) -> CNTKDictionary:
    """A transform's dictionary, whose mistakes are reported at once and not when a source is made."""
    _TRANSFORMS[str(entries["type"])](Settings(entries, "a transform"))
    return CNTKDictionary(entries)


def ReaderScale(
    width: int,
    height: int,
    channels: int,
    interpolations: str = "linear",
    scaleMode: str = "fill",
    padValue: int = -1,
) -> CNTKDictionary:
    """Resize each image, by stretching ("fill"), "crop" or "pad". A padValue of -1 repeats the edge."""
    return _tried(
        type="Scale",
        width=width,
        height=height,
        channels=channels,
        interpolations=interpolations,
        scaleMode=scaleMode,
        padValue=padValue,
    )


def ReaderMean(meanFile: str | os.PathLike[str]) -> CNTKDictionary:
    """Subtract a mean image, which is stored in OpenCV's XML or YAML."""
    return CNTKDictionary(type="Mean", meanFile=os.fspath(meanFile))


def ReaderColor(
    brightnessRadius: float = 0.0, contrastRadius: float = 0.0, saturationRadius: float = 0.0
) -> CNTKDictionary:
    """Change each image's brightness, contrast and saturation by random shares up to these."""
    return _tried(
        type="Color",
        brightnessRadius=float(brightnessRadius),
        contrastRadius=float(contrastRadius),
        saturationRadius=float(saturationRadius),
    )


def open_images(settings: Settings, errors: Errors) -> ImageFile:
    """The file that ImageDeserializer or Base64ImageDeserializer described."""
    streams = settings.streams()
    images, labels = ([name for name, x in streams.items() if key in x] for key in ("transforms", "labelDim"))
    if len(images) != 1 or len(labels) != 1:
        raise ValueError(
            f"The input of {settings.place} needs one stream with transforms and one with labelDim."
        )
    steps = streams[images[0]].transforms()
    kinds = [*map(_kind_of, steps)]
    transforms = [_TRANSFORMS[kind](x) for kind, x in zip(kinds, steps, strict=True) if kind in _TRANSFORMS]
    channels = {x.channels for x in transforms if isinstance(x, Scale)}
    grey = settings.flag("grayscale", 1 in channels)
    if channels - {1 if grey else 3}:
        raise ValueError(f"With grayscale {grey}, the channels of ReaderScale must be {1 if grey else 3}.")
    ten_views = any(isinstance(x, Crop) and x.kind == "multiview10" for x in transforms)
    description = Description(
        file=settings.text("file"),
        embedded=settings.text("type") == BASE64_TYPE,
        image_stream=images[0],
        label_stream=labels[0],
        labels=streams[labels[0]].whole("labelDim", 1, LARGEST),
        transforms=transforms,
        planar=_TRANSPOSE in kinds,
        grey=grey,
        views=VIEWS if settings.flag("multiViewCrop", ten_views) else 1,
    )
    return ImageFile(description, errors)


def _kind_of(transform: Settings) -> str:
    transform.ignore("module", "precision")
    if (kind := transform.text("type", "")) not in (*_TRANSFORMS, _TRANSPOSE, _CAST):
        raise ValueError(
            f"Expected a transform, such as CNTKLib.ReaderScale returns, not one of type {kind!r}."
        )
    return kind
