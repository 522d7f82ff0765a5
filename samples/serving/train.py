"""Train a small model for the server: are an image's stripes horizontal (0), vertical (1) or diagonal (2)?

It writes stripes.model to the working directory, and an image of each class, each of another size.
"""

import numpy as np
from PIL import Image

from cntk_bridge import (
    Axis,
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    NDShape,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)

DIRECTIONS = {"horizontal": (0, 1), "vertical": (1, 0), "diagonal": (0.7, 0.7)}
MAPS, SIDE, MINIBATCH_SIZE, STEPS = 16, 32, 32, 300

device = DeviceDescriptor.UseDefaultDevice()
random = np.random.default_rng(0)


def stripes(label: int, width: int, height: int) -> np.ndarray:
    """Draw stripes of two random colours, as three planes of numbers from 0 to 1."""
    across, down = list(DIRECTIONS.values())[label]
    y, x = np.mgrid[:height, :width]
    wave = np.sin((across * x + down * y) * random.uniform(0.4, 1.2) + random.uniform(0, 7))
    dark, light = random.uniform(0, 0.4, (3, 1, 1)), random.uniform(0.6, 1, (3, 1, 1))
    return np.where(wave > 0, light, dark).astype(np.float32)


def weights(*shape: int) -> Parameter:
    return Parameter(shape, DataType.Float, CNTKLib.GlorotUniformInitializer(), device)


def layer(x: Variable, inputs: int) -> Variable:
    y = CNTKLib.Convolution(weights(3, 3, inputs, MAPS), x, [2, 2, inputs], [True], [True, True, False])
    return CNTKLib.ReLU(CNTKLib.Plus(y, Parameter([1, 1, MAPS], DataType.Float, 0.0, device))).Output


# The width and the height are free, and the mean over both leaves one number for each map at any size.
image = Variable.InputVariable([NDShape.FreeDimension, NDShape.FreeDimension, 3], DataType.Float, "image")
centred = CNTKLib.Minus(image, Constant.Scalar(DataType.Float, 0.5, device)).Output
features = CNTKLib.ReduceMean(layer(layer(centred, 3), MAPS), [Axis(0), Axis(1)], False)
scores = CNTKLib.Times(weights(len(DIRECTIONS), MAPS), features)

label = Variable.InputVariable([len(DIRECTIONS)], DataType.Float, "label")
loss = CNTKLib.CrossEntropyWithSoftmax(scores, label)
rate, momentum = TrainingParameterScheduleDouble(0.01, 1), TrainingParameterScheduleDouble(0.9)
trainer = Trainer.CreateTrainer(
    scores, loss, loss, [CNTKLib.AdamLearner(scores.Parameters(), rate, momentum)]
)
for _ in range(STEPS):
    labels = random.integers(len(DIRECTIONS), size=MINIBATCH_SIZE)
    images = np.stack([stripes(each, SIDE, SIDE) for each in labels])
    one_hots = np.eye(len(DIRECTIONS), dtype=np.float32)[labels]
    arguments = {
        image: Value.CreateBatch([SIDE, SIDE, 3], images, device),
        label: Value.CreateBatch(label.Shape, one_hots, device),
    }
    trainer.TrainMinibatch(arguments, False, device)
CNTKLib.Softmax(scores).Save("stripes.model")

for number, name in enumerate(DIRECTIONS):
    planes = stripes(number, *random.integers(100, 700, 2))
    Image.fromarray(np.uint8(planes.transpose(1, 2, 0) * 255)).save(f"{name}.png")
print(f"Wrote stripes.model, with a loss of {trainer.PreviousMinibatchLossAverage():.3f}, and three images.")
