"""Neural collaborative filtering on a MovieLens file. Program.cs is the same program in C#."""

import argparse
import sys

from cntk_bridge import (
    AdditionalLearningOptions,
    Axis,
    CNTKLib,
    DataType,
    DataUnit,
    DeviceDescriptor,
    Function,
    Interactions,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    TrainingSession,
    Validation,
    Variable,
)

WIDTH = 32
MINIBATCH_SIZE = 16_384
LEARNING_RATE = 0.005
WEIGHT_DECAY = 2e-6
STARTING_SCALE = 0.05
TRAINING_NEGATIVES = 4
PATIENCE = 5
VALIDATION_SIZES = [100, 4_321, 100_000]


def train(options: argparse.Namespace) -> None:
    device = DeviceDescriptor.UseDefaultDevice()
    if options.ratings is None:
        print("No ratings file was given, so this runs on generated data.")
    data = Interactions.Generate(1000, 600) if options.ratings is None else Interactions(options.ratings)
    print(f"{data.UserCount:,} users, {data.ItemCount:,} items and {data.Count:,} ratings")

    # The inputs have the names of the sources' streams. A product with a one-hot picks one vector.
    user = Variable.InputVariable([1], DataType.Float, "user")
    item = Variable.InputVariable([1], DataType.Float, "item")
    label = Variable.InputVariable([1], DataType.Float, "label")

    def embed(index: Variable, count: int) -> Function:
        table = Parameter([WIDTH, count], DataType.Float, CNTKLib.UniformInitializer(STARTING_SCALE), device)
        return CNTKLib.Reshape(CNTKLib.Times(table, CNTKLib.OneHotOp(index, count, True, Axis(0))), [WIDTH])

    def dense(x: Function, size: int) -> Function:
        weights = Parameter(
            [size, x.Output.Shape[0]], DataType.Float, CNTKLib.GlorotUniformInitializer(), device
        )
        return CNTKLib.Plus(CNTKLib.Times(weights, x), Parameter([size], DataType.Float, 0.0, device))

    # One half of the model multiplies a user's vector by an item's; the other passes two more through layers.
    product = CNTKLib.ElementTimes(embed(user, data.UserCount), embed(item, data.ItemCount))
    pair = CNTKLib.Splice([embed(user, data.UserCount), embed(item, data.ItemCount)], Axis(0))
    hidden = CNTKLib.ReLU(dense(CNTKLib.ReLU(dense(pair, WIDTH)), WIDTH // 2))
    score = dense(CNTKLib.Splice([product, hidden], Axis(0)), 1)
    loss = CNTKLib.BinaryCrossEntropy(CNTKLib.Sigmoid(score), label)

    # A minibatch size of 1 makes the rate Adam's usual step size; the momenta are for each minibatch.
    rate = TrainingParameterScheduleDouble(LEARNING_RATE, 1)
    momentum, variance = TrainingParameterScheduleDouble(0.9), TrainingParameterScheduleDouble(0.999)
    decay = AdditionalLearningOptions()
    decay.l2RegularizationWeight = WEIGHT_DECAY
    learner = CNTKLib.AdamLearner(score.Parameters(), rate, momentum, True, variance, 1e-8, False, decay)
    trainer = Trainer.CreateTrainer(score, loss, None, [learner])

    # Each user's last item is held out, and ranked among 99 that the user has not rated.
    metrics = [CNTKLib.HitRatioAtK(score, label, 10), CNTKLib.NDCGAtK(score, label, 10)]
    groups = data.ValidationSource(99)

    session = TrainingSession(trainer, data.TrainingSource(TRAINING_NEGATIVES), MINIBATCH_SIZE)
    validation = Validation(metrics, groups, 50_000)
    session.ValidateEvery(
        1, DataUnit.Sweep, validation, higherIsBetter=True, patience=PATIENCE, bestModelPath=options.output
    )
    if options.checkpoint is not None:
        session.CheckpointEvery(1, DataUnit.Sweep, options.checkpoint)
    session.Train(options.epochs, DataUnit.Sweep, device)

    score.Restore(options.output)
    print(f"Wrote {options.output}, from iteration {session.BestIteration:,} of {session.Iterations:,}.")
    for size in VALIDATION_SIZES:
        figures = Validation(metrics, groups, size).Measure(device)
        print(f"In minibatches of {size:,}: hit ratio at 10 {figures[0]:.4f}, NDCG at 10 {figures[1]:.4f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Neural collaborative filtering on a MovieLens file.")
    add = parser.add_argument
    add("ratings", nargs="?", help="u.data, ratings.dat, ratings.csv or a .inter file (generated data)")
    add("--output", default="ncf.model", help="where to keep the best model (%(default)s)")
    add("--epochs", type=int, default=40, help="the most passes over the ratings (%(default)s)")
    add("--checkpoint", help="save here after every epoch, and carry on from here if it exists")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be a whole number above 0")
    return options


if __name__ == "__main__":
    try:
        train(parse_options())
    except (ArithmeticError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"ncf: {error}")
