"""Draw saliency maps and adversarial images for a classifier. Program.cs is the same program in C#."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from cntk_bridge import CNTKLib, DataType, DeviceDescriptor, Function, ParameterCloningMethod, Value, Variable

sys.path.append(str(Path(__file__).parents[1] / "mnist"))
from idx import read_images

USAGE = "usage: saliency MODEL [FOLDER]"
FASHION_MNIST = "/usr/share/datasets/fashion-mnist"  # from Debian's dataset-fashion-mnist
TESTED, DRAWN = 500, 12  # images
EPSILON = 0.05  # how far the attack moves each pixel, which is from 0 to 1
ZOOM = 3
device = DeviceDescriptor.UseDefaultDevice()


def main(args: list[str]) -> None:
    if len(args) not in (1, 2):
        raise ValueError(USAGE)
    test = read_images([*args, FASHION_MNIST][1], "t10k")
    width, height, _ = test.shape
    labels = test.labels[:TESTED]
    pixels = test.pixels[: len(labels) * width * height]

    # Only an input that asks for a gradient has one, so the saved model's input is replaced.
    saved = Function.Load(args[0], device)
    image = CNTKLib.InputVariable(test.shape, DataType.Float, True, "image")
    model = saved.Clone(ParameterCloningMethod.Share, {saved.Arguments[0]: image})
    label = Variable.InputVariable(model.Output.Shape, DataType.Float, "label", isSparse=True)
    one_hots = Value.CreateBatch(label.Shape[0], labels, device)

    def gradient(root: Function) -> np.ndarray:
        """For the test images' pixels. Dropout is off, as it is when the model is used."""
        gradients: dict[Variable, Value | None] = {image: None}
        arguments = {image: Value.CreateBatch(test.shape, pixels, device), label: one_hots}
        root.Gradients(arguments, gradients, {}, device, training=False)
        found = gradients[image]
        assert found is not None
        return np.concatenate(found.GetDenseData(image))

    def accuracy(data: np.ndarray) -> float:
        evaluator = CNTKLib.CreateEvaluator(CNTKLib.ClassificationError(model, label))
        arguments = {image: Value.CreateBatch(test.shape, data, device), label: one_hots}
        return 100 * (1 - evaluator.TestMinibatch(arguments, device))

    # Saliency is how strongly each pixel moves the right class's score (Simonyan et al., 2014).
    saliency = np.abs(gradient(CNTKLib.ElementTimes(model, label))).reshape(len(labels), -1)
    saliency /= np.maximum(saliency.max(axis=1, keepdims=True), 1e-30)

    # The fast gradient sign method moves each pixel the way that raises the loss (Goodfellow et al., 2015).
    signs = np.sign(gradient(CNTKLib.CrossEntropyWithSoftmax(model, label)))
    adversarial = np.clip(pixels + EPSILON * signs, 0, 1)
    before, after = accuracy(pixels), accuracy(adversarial)
    print(f"Accuracy on {len(labels)} images: {before:.1f}%, and {after:.1f}% after the attack")

    rows = [np.hstack([*x.reshape(-1, height, width)[:DRAWN]]) for x in (pixels, saliency, adversarial)]
    picture = (255 * np.vstack(rows)).astype(np.uint8).repeat(ZOOM, 0).repeat(ZOOM, 1)
    Image.fromarray(picture).save("saliency.bmp")
    print("Wrote saliency.bmp: the images, their saliency maps and the attacked images")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"saliency: {failure}")
