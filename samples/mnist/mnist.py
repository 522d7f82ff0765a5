"""Classify images in MNIST's format with an MLP or a CNN. Program.cs is the same program in C#."""

import sys

from idx import Images, read_images

from cntk_bridge import (
    ArrayMinibatchSource,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    Parameter,
    PoolingType,
    Trainer,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)

USAGE = "usage: mnist mlp|cnn [FOLDER [EPOCHS]]"
FASHION_MNIST = "/usr/share/datasets/fashion-mnist"  # from Debian's dataset-fashion-mnist
LEARNING_RATE = 0.002
MINIBATCH_SIZE = 64
device = DeviceDescriptor.UseDefaultDevice()


def main(args: list[str]) -> None:
    kind, folder, epochs = [*args, *["", FASHION_MNIST, "6"][len(args) :]][:3]
    if len(args) > 3 or kind not in ("mlp", "cnn") or not epochs.isdecimal() or int(epochs) < 1:
        raise ValueError(USAGE)
    training, test = read_images(folder, "train"), read_images(folder, "t10k")
    classes = int(training.labels.max()) + 1
    print(f"{len(training.labels)} images in {classes} classes; training on {device.AsString()}")

    image = Variable.InputVariable(training.shape, DataType.Float, "image")
    model = mlp(image, classes) if kind == "mlp" else cnn(image, classes)
    train(model, training, classes, int(epochs))

    # What is tested is the model from the file, as another program would load it.
    model.Save(f"{kind}.model")
    loaded = Function.Load(f"{kind}.model", device)
    print(f"Wrote {kind}.model. Test accuracy: {accuracy(loaded, test):.2f}%")


def mlp(image: Variable, classes: int) -> Function:
    return dense(CNTKLib.ReLU(dense(image, 200)).Output, classes)


def cnn(image: Variable, classes: int) -> Function:
    features = convolve_and_pool(convolve_and_pool(image, 16).Output, 32)
    hidden = CNTKLib.ReLU(dense(features.Output, 128))
    return dense(CNTKLib.Dropout(hidden, 0.25).Output, classes)


def dense(x: Variable, outputs: int) -> Function:
    inputs = x.Shape.TotalSize
    weights = Parameter([outputs, inputs], DataType.Float, CNTKLib.GlorotUniformInitializer(1, 1, 0), device)
    bias = Parameter([outputs], DataType.Float, 0.0, device)
    return CNTKLib.Plus(CNTKLib.Times(weights, CNTKLib.Reshape(x, [inputs])), bias)


def convolve_and_pool(x: Variable, maps: int) -> Function:
    channels = x.Shape[2]
    kernel = Parameter([3, 3, channels, maps], DataType.Float, CNTKLib.HeNormalInitializer(1, -1, 2), device)
    bias = Parameter([1, 1, maps], DataType.Float, 0.0, device)
    convolved = CNTKLib.Convolution(kernel, x, [1, 1, channels], [True], [True, True, False])
    return CNTKLib.Pooling(CNTKLib.ReLU(CNTKLib.Plus(convolved, bias)), PoolingType.Max, [2, 2], [2, 2])


def train(model: Function, data: Images, classes: int, epochs: int) -> None:
    image = model.Arguments[0]
    label = Variable.InputVariable([classes], DataType.Float, "label", isSparse=True)
    loss = CNTKLib.CrossEntropyWithSoftmax(model, label)
    error = CNTKLib.ClassificationError(model, label)
    rate, momentum = TrainingParameterScheduleDouble(LEARNING_RATE, 1), TrainingParameterScheduleDouble(0.9)
    learner = CNTKLib.AdamLearner(model.Parameters(), rate, momentum)
    trainer = Trainer.CreateTrainer(model, loss, error, [learner])

    # The source shuffles the images afresh for each sweep, and ends after the last.
    streams = {
        "image": Value.CreateBatch(data.shape, data.pixels, DeviceDescriptor.CPUDevice),
        "label": Value.CreateBatch(classes, data.labels, DeviceDescriptor.CPUDevice),
    }
    source = ArrayMinibatchSource(streams, epochs)
    images, labels = source.StreamInfo("image"), source.StreamInfo("label")
    epoch = 0
    while minibatch := source.GetNextMinibatch(MINIBATCH_SIZE, device):
        trainer.TrainMinibatch({image: minibatch[images], label: minibatch[labels]}, device)
        if minibatch[images].sweepEnd:
            epoch += 1
            print(f"Epoch {epoch}: the last minibatch's loss is {trainer.PreviousMinibatchLossAverage():.4f}")
            learner.ResetLearningRate(
                TrainingParameterScheduleDouble(LEARNING_RATE * (1 - epoch / epochs), 1)
            )


def accuracy(model: Function, data: Images) -> float:
    size, right = data.shape[0] * data.shape[1], 0
    for start in range(0, len(data.labels), 500):
        end = min(start + 500, len(data.labels))
        batch = Value.CreateBatch(data.shape, data.pixels[start * size : end * size], device)
        outputs: dict[Variable, Value | None] = {model.Output: None}
        model.Evaluate({model.Arguments[0]: batch}, outputs, device)
        result = outputs[model.Output]
        assert result is not None
        scores = result.GetDenseData(model.Output)
        right += sum(row.argmax() == data.labels[start + number] for number, row in enumerate(scores))
    return 100 * right / len(data.labels)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"mnist: {failure}")
