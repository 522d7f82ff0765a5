"""Image operations as plain loops, for the cases that CNTK refuses or gets wrong.

An array here is one sample with CNTK's axes, so it is indexed [x, y, channel].
"""

import itertools
import math

import numpy as np

import cntk_bridge
from tests.support.scenarios import numbers, operation

SAMPLES = 2


def check(device, build, reference, *operands):
    """Compare an operation's outputs with a reference, and its gradients with finite differences of that."""
    ours = operation(build, *operands, lengths=(1,) * SAMPLES, dtype=np.float64)(cntk_bridge, device)
    samples = SAMPLES if any(x.axes for x in operands) else 1
    data = []
    for i, x in enumerate(operands):
        count = math.prod(x.shape) * (SAMPLES if x.axes else 1)
        flat = numbers(count, i, x.low, x.high) if x.data is None else np.resize(x.data, count)
        data.append(np.resize(flat.astype(float), (samples, math.prod(x.shape))))

    def outputs():
        shaped = [
            [row.reshape(x.shape, order="F") for row in rows] for x, rows in zip(operands, data, strict=True)
        ]
        return [reference(*sample) for sample in zip(*shaped, strict=True)]

    def flat_outputs():
        return np.concatenate([y.ravel("F") for y in outputs()])

    assert ours["shapes"] == [outputs()[0].shape]
    np.testing.assert_allclose(ours["outputs"][0], flat_outputs(), atol=1e-9)
    weights = numbers(len(flat_outputs()), 100, 0.5, 1.5)
    moved = [rows for x, rows in zip(operands, data, strict=True) if x.gradient]
    for rows, gradient in zip(moved, ours.get("gradients", []), strict=True):
        direction = numbers(rows.shape[1], 7).astype(float)
        before = flat_outputs()
        rows += 1e-7 * direction
        slope = (flat_outputs() - before) @ weights / 1e-7
        np.testing.assert_allclose(gradient @ direction, slope, rtol=1e-5, atol=1e-5)


def _taps(image_shape, sizes, counts, strides, before, dilation):
    """Each window's position, one of its cells, and the place in the image that lies under it."""
    for position, cell in itertools.product(np.ndindex(*counts), np.ndindex(*sizes)):
        place = np.multiply(position, strides) + np.multiply(cell, dilation) - before
        if np.all((place >= 0) & (place < image_shape[: len(place)])):
            yield position, cell, tuple(place)


def convolve(kernel, image, counts, strides, before, dilation=1, groups=1):
    """The kernel is [*sizes, channels in a group, output channels]."""
    result = np.zeros((*counts, kernel.shape[-1]))
    for position, cell, place in _taps(image.shape, kernel.shape[:-2], counts, strides, before, dilation):
        parts = zip(np.split(image[place], groups), np.split(kernel[cell], groups, axis=1), strict=True)
        result[position] += np.concatenate([pixel @ weights for pixel, weights in parts])
    return result


def convolve_transposed(kernel, features, lengths, strides, before, dilation=1):
    result = np.zeros((*lengths, kernel.shape[-2]))
    for position, cell, place in _taps(
        lengths, kernel.shape[:-2], features.shape[:-1], strides, before, dilation
    ):
        result[place] += kernel[cell] @ features[position]
    return result


def pool(summary, image, sizes, counts, strides):
    """Without padding before the image. An empty window gives 0."""
    result = np.zeros((*counts, image.shape[-1]))
    for position in np.ndindex(*counts):
        cells = image[
            tuple(slice(i * s, i * s + k) for i, s, k in zip(position, strides, sizes, strict=True))
        ]
        if cells.size:
            result[position] = summary(cells.reshape(-1, image.shape[-1]), axis=0)
    return result


def unpool(values, image, size, stride):
    result = np.zeros_like(image)
    for c, y, x in np.ndindex(values.shape[::-1]):
        window = image[x * stride : x * stride + size, y * stride : y * stride + size, c]
        down, across = divmod(window.T.argmax(), size)
        result[x * stride + across, y * stride + down, c] = values[x, y, c]
    return result


def pool_regions(image, regions, bins):
    result = np.zeros((*bins, image.shape[2], regions.shape[1]))
    for *which, region in np.ndindex(*bins, regions.shape[1]):
        ranges = []
        for i, n, first, last in zip(which, bins, regions[:2, region], regions[2:, region], strict=True):
            width = max(last - first + 1, 1) / n
            ends = first + math.floor(i * width), first + math.ceil((i + 1) * width)
            ranges.append(slice(*(max(int(end), 0) for end in ends)))
        cells = image[tuple(ranges)]
        if cells.size:
            result[*which, :, region] = cells.max((0, 1))
    return result
