"""Train GloVe word vectors on a text file. Program.cs is the same program in C#."""

import argparse
import io
import sys
from pathlib import Path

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
    print(f"{words:,} words and {source.PairCount:,} pairs; training on {device.AsString()}")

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
    print(f"Wrote {options.output}. Nearest neighbours:")
    examples = [word for word in EXAMPLE_WORDS if vocabulary.Contains(word)]
    for word in examples or [vocabulary.Word(index) for index in range(min(words, 5))]:
        print(f"  {word}: {', '.join(vectors.Nearest(word, 6))}")


def choose_device(name: str | None) -> DeviceDescriptor:
    if name is None:
        return DeviceDescriptor.UseDefaultDevice()
    return DeviceDescriptor.GPUDevice(0) if name == "gpu" else DeviceDescriptor.CPUDevice


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train GloVe word vectors on a text file.")
    add = parser.add_argument
    speeches = str(Path(__file__).with_name("state-of-the-union.txt.gz"))
    add("corpus", nargs="?", default=speeches, help="UTF-8 text, plain or .gz (State of the Union addresses)")
    add("--output", default="vectors.txt", help="where to write the vectors (%(default)s)")
    add("--dim", type=int, default=50, help="numbers in a vector (%(default)s)")
    add("--window", type=int, default=15, help="words of context on each side (%(default)s)")
    add("--x-max", type=float, default=10, help="the count at which a pair has full weight (%(default)s)")
    add("--min-count", type=int, default=5, help="rarer words are left out (%(default)s)")
    add("--epochs", type=int, default=15, help="passes over the pairs (%(default)s)")
    add("--device", choices=["cpu", "gpu"], help="where to train (the GPU if there is one)")
    options = parser.parse_args()
    for name in ("dim", "window", "x_max", "min_count", "epochs"):
        if not 0 < getattr(options, name) < 2**31:
            parser.error(f"--{name.replace('_', '-')} must be above 0 and below 2^31")
    return options


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the corpus's letters
    try:
        train(parse_options())
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"glove: {error}")
