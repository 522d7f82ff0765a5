"""The saliency sample, in both languages, on a model whose gradients are known."""

import numpy as np
from PIL import Image

from cntk_bridge import CNTKLib, DataType, DeviceDescriptor, NDArrayView, Parameter, Variable
from tests.samples.test_networks import agreed_output, assert_refused, images, numbers, run_both, sdk  # noqa: F401

CPU = DeviceDescriptor.CPUDevice


def test_the_map_shows_what_the_model_looks_at(run_both, images):  # noqa: F811
    # Each class's score is its bar's brightness, less so much that the attack can turn it.
    weights = np.zeros((8, 12, 3), np.float32)
    for label in range(3):
        weights[:, 4 * label + 1, label] = 1
    image = Variable.InputVariable([12, 8, 1], DataType.Float)
    scores = CNTKLib.Times(
        Parameter(NDArrayView([3, 12, 8, 1], weights.ravel(), CPU)), CNTKLib.Dropout(image, 0.5)
    )
    handicap = Parameter(NDArrayView([3], np.float32([5, 0, 0]), CPU))
    CNTKLib.Plus(scores, handicap).Save(images / "model")
    before, after = numbers(agreed_output(run_both("saliency", images / "model", images)))
    assert after < before - 10
    python, csharp = (
        np.array(Image.open(images / x / "saliency.bmp").convert("L")) for x in ("Python", "C#")
    )
    np.testing.assert_array_equal(python, csharp)
    originals, maps, attacked = np.split(python[::3, ::3].astype(int), 3)
    np.testing.assert_array_equal(maps, 255 * (originals == 255))
    assert np.abs(attacked - originals).max() in (12, 13)
    assert_refused(run_both("saliency", "absent.model", images), "absent.model")
