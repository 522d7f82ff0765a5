"""The dictionaries that describe a file of images and its transforms."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping

from cntk_bridge.readers.chunks import ErrorBudget
from cntk_bridge.readers.images.file import ImageFile, ImageSettings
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

MAP_TYPE = "ImageDeserializer"
BASE64_TYPE = "Base64ImageDeserializer"
_TRANSFORMS: dict[str, Callable[[Settings], Transform]] = {
    x.__name__: x for x in (Crop, Scale, Mean, Color, Intensity)
}
# Every sample is cast to float, and a Transpose only says how the finished image is laid out.
_TRANSPOSE = "Transpose"
_CAST = "Cast"


@checked
def ImageDeserializer(
    fileName: str | os.PathLike[str],
    labelStreamName: str,
    numLabels: int,
    imageStreamName: str,
    transforms: Iterable[Mapping[str, object]] = (),
) -> CNTKDictionary:
    """Describe a map file of images and labels, for a `MinibatchSourceConfig`.

    Args:
        fileName: The map file. Each line has an optional id, an image's path and its label.
        labelStreamName: The name of the stream of labels, which are one-hot and sparse.
        numLabels: The number of classes. Labels are numbered from 0.
        imageStreamName: The name of the stream of images. A sample has the shape [width, height, channels],
            with values from 0 to 255 in the order blue, green, red.
        transforms: What to do to each image, in order; `ReaderScale`, for example.
    """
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
    transforms: Iterable[Mapping[str, object]] = (),
) -> CNTKDictionary:
    """Describe a file that holds its images in Base64, for a `MinibatchSourceConfig`.

    Args:
        fileName: The file. Each line has an optional id, a label and an encoded image.
        labelStreamName: The name of the stream of labels, which are one-hot and sparse.
        numLabels: The number of classes. Labels are numbered from 0.
        imageStreamName: The name of the stream of images. A sample has the shape [width, height, channels],
            with values from 0 to 255 in the order blue, green, red.
        transforms: What to do to each image, in order; `ReaderScale`, for example.
    """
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
    """Make a transform that cuts a rectangle out of each image.

    Args:
        cropType: "center"; "randomside" or "randomarea", which choose the position at random and mirror half
            the images; or "multiview10", which gives the corners and the centre, and each of them mirrored.
        cropSize: The width and height in pixels. With 0, the ratios set the size.
        sideRatio: The range of the crop's side, as a fraction of the image's shorter side.
        areaRatio: The range of the crop's area, as a fraction of the image's. Give this or `sideRatio`.
        aspectRatio: The range of the ratio between the crop's sides.
        jitterType: "uniratio" draws each ratio from its range, and "none" takes the low end.
    """
    ratios = {"sideRatio": sideRatio, "areaRatio": areaRatio, "aspectRatio": aspectRatio}
    texts = {key: f"{low:g}:{high:g}" for key, (low, high) in ratios.items()}
    width, height = cropSize
    return _checked_transform(
        type="Crop", cropType=cropType, cropSize=f"{width}:{height}", jitterType=jitterType, **texts
    )


def _checked_transform(**entries: object) -> CNTKDictionary:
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
    """Make a transform that resizes each image.

    Args:
        width: The new width in pixels.
        height: The new height in pixels.
        channels: 3 for colour, or 1 for grey.
        interpolations: "linear", "nearest", "cubic" or "lanczos".
        scaleMode: "fill" stretches the image. "crop" and "pad" keep its proportions.
        padValue: The value to pad with, from 0 to 255. With -1, the edge is repeated.
    """
    return _checked_transform(
        type="Scale",
        width=width,
        height=height,
        channels=channels,
        interpolations=interpolations,
        scaleMode=scaleMode,
        padValue=padValue,
    )


def ReaderMean(meanFile: str | os.PathLike[str]) -> CNTKDictionary:
    """Make a transform that subtracts a mean image.

    Args:
        meanFile: The mean image, in OpenCV's XML or YAML.

    Warning:
        As in CNTK, it is not subtracted from an image of another width or height. That gives a warning.
    """
    return CNTKDictionary(type="Mean", meanFile=os.fspath(meanFile))


def ReaderColor(
    brightnessRadius: float = 0.0, contrastRadius: float = 0.0, saturationRadius: float = 0.0
) -> CNTKDictionary:
    """Make a transform that changes each image's colours at random.

    Args:
        brightnessRadius: The largest change in brightness, as a fraction of the image's mean, from 0 to 1.
        contrastRadius: The largest relative change in contrast, from 0 to 1.
        saturationRadius: The largest relative change in saturation, from 0 to 1.
    """
    return _checked_transform(
        type="Color",
        brightnessRadius=float(brightnessRadius),
        contrastRadius=float(contrastRadius),
        saturationRadius=float(saturationRadius),
    )


def open_images(settings: Settings, errors: ErrorBudget) -> ImageFile:
    """The file that ImageDeserializer or Base64ImageDeserializer described."""
    streams = settings.streams()
    images = [name for name, stream in streams.items() if "transforms" in stream]
    labels = [name for name, stream in streams.items() if "labelDim" in stream]
    if len(images) != 1 or len(labels) != 1:
        raise ValueError(
            f"The input of {settings.place} needs one stream with transforms and one with labelDim."
        )
    steps = streams[images[0]].transforms()
    kinds = [_kind_of(step) for step in steps]
    transforms = [_TRANSFORMS[kind](x) for kind, x in zip(kinds, steps, strict=True) if kind in _TRANSFORMS]
    channels = {x.channels for x in transforms if isinstance(x, Scale)}
    grey = settings.flag("grayscale", 1 in channels)
    if channels - {1 if grey else 3}:
        raise ValueError(f"With grayscale {grey}, the channels of ReaderScale must be {1 if grey else 3}.")
    ten_views = any(isinstance(x, Crop) and x.kind == "multiview10" for x in transforms)
    description = ImageSettings(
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
