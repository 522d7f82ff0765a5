"""`cntk-bridge glove`: trains word vectors. samples/glove/Program.cs is the same program in C#."""

import argparse
import math
from pathlib import Path
from typing import Any

from cntk_bridge import (
    Axis,
    CNTKLib,
    Constant,
    CooccurrenceMinibatchSource,
    DataType,
    DataUnit,
    DeviceDescriptor,
    DeviceKind,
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
    communicator = CNTKLib.MPICommunicator() if options.mpi else None
    workers = len(communicator.Workers()) if communicator else 1
    rank = communicator.CurrentWorker().m_globalRank if communicator else 0
    device = choose_device(options.device, communicator.CurrentWorker().m_localRank if communicator else 0)

    def sum_over_workers(number: int) -> int:
        return int(communicator.Sum([number])[0]) if communicator else number

    if rank == 0:
        for path in filter(None, [options.output, options.checkpoint]):
            WordVectors.CheckOutput(path, options.corpus)

    # Count which words stand near which. Each worker counts its own share of the pairs.
    vocabulary = Vocabulary(options.corpus, options.min_count)
    source = CooccurrenceMinibatchSource(
        options.corpus, vocabulary, options.window, numberOfWorkers=workers, workerRank=rank
    )
    words = vocabulary.Count
    pairs = sum_over_workers(source.PairCount)
    if rank == 0:
        show(f"{words:,} words and {pairs:,} pairs; training on {device.AsString()}")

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

    # Large minibatches are quick, but a small corpus needs small ones to get enough updates.
    # An epoch is two blocks, in each of which every worker makes the same number of steps.
    wanted_size = min(max(pairs // 100, 64), 262_144)
    block_steps = max(pairs // (2 * workers * wanted_size), 1)
    minibatch_size = math.ceil(pairs / (2 * workers * block_steps))
    block_size = workers * block_steps * minibatch_size

    # Plain AdaGrad, with a rate per sample and no average multiplier. Workers combine their progress
    # after each block, and keep their own sums of squares.
    rate = TrainingParameterScheduleDouble(LEARNING_RATE, 1)
    learner = CNTKLib.AdaGradLearner(loss.Parameters(), rate, False)
    if communicator:
        learner = CNTKLib.CreateBlockMomentumDistributedLearner(
            communicator, learner, 0, block_size, True, False
        )
    trainer = Trainer.CreateTrainer(prediction, loss, loss, [learner])

    if options.checkpoint and sum_over_workers(rank == 0 and Path(options.checkpoint).exists()):
        source.RestoreFromCheckpoint(trainer.RestoreFromCheckpoint(options.checkpoint))
    epochs_left = max(options.epochs - trainer.TotalNumberOfUnitsSeen(DataUnit.Sweep), 0)

    rows, columns, counts = source.StreamInfo("row"), source.StreamInfo("column"), source.StreamInfo("count")
    progress = ProgressBar(trainer, epochs_left * 2 * block_size, "pairs") if rank == 0 else None
    for _ in range(epochs_left):
        for step in range(1, 2 * block_steps + 1):
            minibatch = source.GetNextMinibatch(minibatch_size, device)
            arguments: dict[Variable, Any] = {
                row: minibatch[rows].data,
                column: minibatch[columns].data,
                count: minibatch[counts].data,
            }
            trainer.TrainMinibatch(arguments, step == 2 * block_steps, device)  # which ends the epoch
            if progress:
                progress.Update()
        if options.checkpoint:
            trainer.SaveCheckpoint(options.checkpoint, source.GetCheckpointState())
    if not progress:
        return  # all workers have the same vectors, and the main one writes them
    progress.Close()

    # A word's vector is the sum of its two.
    vectors = WordVectors(vocabulary, row_vectors.Value(), column_vectors.Value())
    vectors.Save(options.output)
    show(f"Wrote {options.output}. Nearest neighbours:")
    examples = [word for word in EXAMPLE_WORDS if vocabulary.Contains(word)]
    for word in examples or [vocabulary.Word(index) for index in range(min(words, 5))]:
        show(f"  {word}: {', '.join(vectors.Nearest(word, 6))}")


def choose_device(name: str | None, local_rank: int) -> DeviceDescriptor:
    if name is None and local_rank == 0:
        return DeviceDescriptor.UseDefaultDevice()
    # The workers of a machine take its GPUs in turn.
    gpus = 0 if name == "cpu" else sum(x.Type == DeviceKind.GPU for x in DeviceDescriptor.AllDevices())
    if name != "gpu" and gpus == 0:
        return DeviceDescriptor.CPUDevice
    return DeviceDescriptor.GPUDevice(local_rank % max(gpus, 1))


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
    add("--checkpoint", help="save to this file after each epoch, and resume from it if it exists")
    add("--mpi", action="store_true", help="share the work among the processes that mpirun starts")
    add("--device", choices=["cpu", "gpu"], help="where to train (the GPU if there is one)")


class _Positive(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, options: Any, value: Any, name: Any = None) -> None:
        if not 0 < value < 2**31:
            parser.error(f"{name} must be above 0 and below 2^31")
        setattr(options, self.dest, value)
