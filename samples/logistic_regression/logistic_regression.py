"""Learn which side of a line a point is on. Program.cs is the same program in C#."""

from cntk_bridge import (
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Learner,
    NDArrayView,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)

STEPS = 1000
MINIBATCH_SIZE = 64
device = DeviceDescriptor.UseDefaultDevice()

# The model: the chance of class 1 is sigmoid(weights * point + bias).
point = Variable.InputVariable([2], DataType.Float, "point")
label = Variable.InputVariable([1], DataType.Float, "label")
weights = Parameter([1, 2], DataType.Float, 0.0, device)
bias = Parameter([1], DataType.Float, 0.0, device)
chance = CNTKLib.Sigmoid(CNTKLib.Plus(CNTKLib.Times(weights, point), bias))
loss = CNTKLib.BinaryCrossEntropy(chance, label)
correct = CNTKLib.Equal(CNTKLib.Round(chance), label)


def draw(count: int, seed: int) -> tuple[Value, list[float]]:
    """Draw points in a square. Those above the line y = 2x - 0.5 are class 1."""
    points = Value(NDArrayView.RandomUniform([2, 1, count], -1, 1, seed, device))
    return points, [1.0 if y > 2 * x - 0.5 else 0.0 for x, y in points.GetDenseData(point)]


# Train, at a rate per sample.
learner = Learner.SGDLearner(chance.Parameters(), TrainingParameterScheduleDouble(0.02, 1))
trainer = Trainer.CreateTrainer(chance, loss, correct, [learner])
for step in range(1, STEPS + 1):
    points, labels = draw(MINIBATCH_SIZE, step)
    arguments = {point: points, label: Value.CreateBatch(label.Shape, labels, device)}
    trainer.TrainMinibatch(arguments, False, device)
    if step % 200 == 0:
        average, share = trainer.PreviousMinibatchLossAverage(), trainer.PreviousMinibatchEvaluationAverage()
        print(f"Step {step}: loss {average:.4f}, {100 * share:.1f}% right")

# Evaluate on points that it has not seen.
test_points, test_labels = draw(1000, 0)
outputs: dict[Variable, Value | None] = {chance.Output: None}
chance.Evaluate({point: test_points}, outputs, device)
result = outputs[chance.Output]
assert result is not None
chances = result.GetDenseData(chance.Output)
right = sum(round(found[0]) == wanted for found, wanted in zip(chances, test_labels, strict=True))
print(f"Test accuracy: {100 * right / len(test_labels):.2f}%")
