"""`cntk-bridge glove`: trains word vectors. samples/glove/Program.cs is the same program in C#."""

import argparse
from typing import Any

from cntk_bridge import (
    Axis,
    CNTKLib,
    Constant,
    CooccurrenceMinibatchSource,
    DataType,
    DeviceDescriptor,
    Parameter,
    ProgressBar,
    Trainer,
    TrainingParameterScheduleDouble,
    Variable,
    Vocabulary,
    WordVectors,
)
from cntk_bridge.cli.text import show

LEARNING_RATE = 0.2
STARTING_SCALE = 0.1
EXAMPLE_WORDS = ["navy", "france", "money", "water", "school", "three"]


def train(options: argparse.Namespace) -> None:
    device = choose_device(options.device)
    WordVectors.CheckOutput(options.output, options.corpus)

    # Count which words stand near which.
    vocabulary = Vocabulary(options.corpus, options.min_count)
    source = CooccurrenceMinibatchSource(options.corpus, vocabulary, options.window, options.epochs)
    words = vocabulary.Count
    show(f"{words:,} words and {source.PairCount:,} pairs; training on {device.AsString()}")

    # Each word has a vector and a bias as a row of the matrix, and again as a column.
    shape = [options.dim, words]
    row_vectors = Parameter(shape, DataType.Float, CNTKLib.UniformInitializer(STARTING_SCALE, 1), device)
    column_vectors = Parameter(shape, DataType.Float, CNTKLib.UniformInitializer(STARTING_SCALE, 2), device)
    row_biases = Parameter([1, words], DataType.Float, 0.0, device)
    column_biases = Parameter([1, words], DataType.Float, 0.0, device)

    # Together they predict the logarithm of the pair's count. A product with a one-hot picks one word.
    one_number = [1]
    row = Variable.InputVariable(one_number, DataType.Float, "row")
    column = Variable.InputVariable(one_number, DataType.Float, "column")
    count = Variable.InputVariable(one_number, DataType.Float, "count")
    row_hot = CNTKLib.OneHotOp(row, words, True, Axis(0))
    column_hot = CNTKLib.OneHotOp(column, words, True, Axis(0))
    row_vector = CNTKLib.Times(row_vectors, row_hot)
    column_vector = CNTKLib.Times(column_vectors, column_hot)
    product = CNTKLib.ReduceSum(CNTKLib.ElementTimes(row_vector, column_vector), Axis(0))
    biases = CNTKLib.Plus(CNTKLib.Times(row_biases, row_hot), CNTKLib.Times(column_biases, column_hot))
    prediction = CNTKLib.Plus(product, biases)

    # The loss is the squared error, with less weight for rare pairs: min(1, (count / x_max) ^ 0.75).
    one = Constant.Scalar(DataType.Float, 1.0, device)
    alpha = Constant.Scalar(DataType.Float, 0.75, device)
    x_max = Constant.Scalar(DataType.Float, options.x_max, device)
    weight = CNTKLib.ElementMin(one, CNTKLib.Pow(CNTKLib.ElementDivide(count, x_max), alpha), "weight")
    loss = CNTKLib.ElementTimes(weight, CNTKLib.Square(CNTKLib.Minus(prediction, CNTKLib.Log(count))))

    # Plain AdaGrad, with a rate per sample and no average multiplier.
    rate = TrainingParameterScheduleDouble(LEARNING_RATE, 1)
    learner = CNTKLib.AdaGradLearner(loss.Parameters(), rate, False)
    trainer = Trainer.CreateTrainer(prediction, loss, loss, [learner])

    # Large minibatches are quick, but a small corpus needs small ones to get enough updates.
    minibatch_size = min(max(source.PairCount // 100, 64), 262_144)
    rows, columns, counts = source.StreamInfo("row"), source.StreamInfo("column"), source.StreamInfo("count")
    progress = ProgressBar(trainer, source.PairCount * options.epochs, "pairs")
    while minibatch := source.GetNextMinibatch(minibatch_size, device):
        arguments = {row: minibatch[rows], column: minibatch[columns], count: minibatch[counts]}
        trainer.TrainMinibatch(arguments, device)
        progress.Update()
    progress.Close()

    # A word's vector is the sum of its two.
    vectors = WordVectors(vocabulary, row_vectors.Value(), column_vectors.Value())
    vectors.Save(options.output)
    show(f"Wrote {options.output}. Nearest neighbours:")
    examples = [word for word in EXAMPLE_WORDS if vocabulary.Contains(word)]
    for word in examples or [vocabulary.Word(index) for index in range(min(words, 5))]:
        show(f"  {word}: {', '.join(vectors.Nearest(word, 6))}")


def choose_device(name: str | None) -> DeviceDescriptor:
    if name is None:
        return DeviceDescriptor.UseDefaultDevice()
    return DeviceDescriptor.GPUDevice(0) if name == "gpu" else DeviceDescriptor.CPUDevice


def add_arguments(parser: argparse.ArgumentParser, default_corpus: str | None = None) -> None:
    add = parser.add_argument
    add(
        "corpus",
        nargs="?" if default_corpus else None,
        default=default_corpus,
        help="UTF-8 text, plain or .gz",
    )
    add("--output", default="vectors.txt", help="where to write the vectors (%(default)s)")
    for name, kind, default, meaning in (
        ("--dim", int, 50, "numbers in a vector"),
        ("--window", int, 15, "words of context on each side"),
        ("--x-max", float, 10, "the count at which a pair has full weight"),
        ("--min-count", int, 5, "rarer words are left out"),
        ("--epochs", int, 15, "passes over the pairs"),
    ):
        add(name, type=kind, action=_Positive, default=default, help=f"{meaning} (%(default)s)")
    add("--device", choices=["cpu", "gpu"], help="where to train (the GPU if there is one)")


class _Positive(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, options: Any, value: Any, name: Any = None) -> None:
        if not 0 < value < 2**31:
            parser.error(f"{name} must be above 0 and below 2^31")
        setattr(options, self.dest, value)
