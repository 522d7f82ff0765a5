"""Classify the sequences of a CTF file with an LSTM. Program.cs is the same program in C#."""

import sys
from pathlib import Path

from cntk_bridge import (
    Axis,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    MinibatchSource,
    MinibatchSourceConfig,
    NDArrayView,
    Parameter,
    StreamConfiguration,
    Trainer,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)

USAGE = "usage: sequence_classifier [TRAINING.ctf TEST.ctf sparse|dense INPUTS CLASSES]"
EMBEDDING_SIZE = 32
UNITS = 32
EPOCHS = 50
MINIBATCH_SIZE = 200  # samples: as many whole sequences as fit
device = DeviceDescriptor.UseDefaultDevice()


def main(args: list[str]) -> None:
    if not args:
        args = [generate("generated-training.ctf", 1), generate("generated-test.ctf", 2), "sparse", "12", "3"]
        print(f"No files were given, so the data is generated, in {args[0]} and {args[1]}.")
    if len(args) != 5 or args[2] not in ("sparse", "dense") or not (args[3] + args[4]).isdecimal():
        raise ValueError(USAGE)
    is_sparse, inputs, classes = args[2] == "sparse", int(args[3]), int(args[4])

    # A sequence has a sample of x for each step, and one of y, a one-hot.
    streams = [StreamConfiguration("x", inputs, is_sparse), StreamConfiguration("y", classes)]
    training, test = open_source(args[0], streams, EPOCHS), open_source(args[1], streams, 1)
    x = Variable.InputVariable([inputs], DataType.Float, "x", isSparse=is_sparse)
    y = Variable.InputVariable([classes], DataType.Float, "y", [Axis.DefaultBatchAxis()])

    # The LSTM's last state decides the class.
    states = lstm(linear(x, EMBEDDING_SIZE).Output)
    model = linear(CNTKLib.SequenceLast(states).Output, classes)
    loss = CNTKLib.CrossEntropyWithSoftmax(model, y)
    error = CNTKLib.ClassificationError(model, y)

    rate, momentum = TrainingParameterScheduleDouble(0.005, 1), TrainingParameterScheduleDouble(0.9)
    learner = CNTKLib.AdamLearner(model.Parameters(), rate, momentum)
    trainer = Trainer.CreateTrainer(model, loss, error, [learner])
    xs, ys, epoch = training.StreamInfo("x"), training.StreamInfo("y"), 0
    while minibatch := training.GetNextMinibatch(MINIBATCH_SIZE, device):
        trainer.TrainMinibatch({x: minibatch[xs], y: minibatch[ys]}, device)
        if minibatch[xs].sweepEnd:
            epoch += 1
            print(f"Epoch {epoch}: the last minibatch's loss is {trainer.PreviousMinibatchLossAverage():.4f}")

    xs, ys, wrong, count = test.StreamInfo("x"), test.StreamInfo("y"), 0.0, 0
    while minibatch := test.GetNextMinibatch(MINIBATCH_SIZE, device):
        sequences = minibatch[ys].numberOfSequences
        wrong += sequences * trainer.TestMinibatch({x: minibatch[xs], y: minibatch[ys]}, device)
        count += sequences
    print(f"Test accuracy: {100 * (1 - wrong / count):.2f}% of {count} sequences")


def open_source(path: str, streams: list[StreamConfiguration], sweeps: int) -> MinibatchSource:
    config = MinibatchSourceConfig([CNTKLib.CTFDeserializer(path, streams)])
    config.MaxSweeps = sweeps
    return CNTKLib.CreateCompositeMinibatchSource(config)


def linear(x: Variable, outputs: int) -> Function:
    weights = Parameter([outputs, x.Shape[0]], DataType.Float, CNTKLib.GlorotUniformInitializer(), device)
    return CNTKLib.Plus(CNTKLib.Times(weights, x), Parameter([outputs], DataType.Float, 0.0, device))


def lstm(x: Variable) -> Function:
    # Placeholders stand for the previous step's state until the cell exists.
    last_h = Variable.PlaceholderVariable([UNITS], x.DynamicAxes)
    last_c = Variable.PlaceholderVariable([UNITS], x.DynamicAxes)

    def gate() -> Function:
        return CNTKLib.Plus(linear(x, UNITS), linear(last_h, UNITS))

    kept = CNTKLib.ElementTimes(CNTKLib.Sigmoid(gate()), last_c)
    added = CNTKLib.ElementTimes(CNTKLib.Sigmoid(gate()), CNTKLib.Tanh(gate()))
    c = CNTKLib.Plus(kept, added)
    h = CNTKLib.ElementTimes(CNTKLib.Sigmoid(gate()), CNTKLib.Tanh(c))
    return h.ReplacePlaceholders({last_h: CNTKLib.PastValue(h), last_c: CNTKLib.PastValue(c)})


def generate(path: str, seed: int) -> str:
    """Write sequences of 1 to 10 random words. The first word sets the class, so it must be remembered."""
    numbers = Value(NDArrayView.RandomUniform([10, 1, 300], 0, 11.99, seed, device))
    lines = []
    for number, words in enumerate(numbers.GetDenseData(Variable.InputVariable([10], DataType.Float))):
        one_hot = ["1 0 0", "0 1 0", "0 0 1"][int(words[0]) % 3]
        lines.append(f"{number} |x {int(words[0])}:1 |y {one_hot}\n")
        lines.extend(f"{number} |x {int(word)}:1\n" for word in words[1 : 1 + number % 10])
    Path(path).write_text("".join(lines))
    return path


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"sequence_classifier: {failure}")
