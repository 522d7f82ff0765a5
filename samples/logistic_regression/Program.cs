// Learn which side of a line a point is on. logistic_regression.py is the same program in Python.

using CNTK;

const int Steps = 1000;
const int MinibatchSize = 64;
var device = DeviceDescriptor.UseDefaultDevice();

// The model: the chance of class 1 is sigmoid(weights * point + bias).
var point = Variable.InputVariable(new[] { 2 }, DataType.Float, "point");
var label = Variable.InputVariable(new[] { 1 }, DataType.Float, "label");
var weights = new Parameter(new[] { 1, 2 }, DataType.Float, 0.0, device);
var bias = new Parameter(new[] { 1 }, DataType.Float, 0.0, device);
var chance = CNTKLib.Sigmoid(CNTKLib.Plus(CNTKLib.Times(weights, point), bias));
var loss = CNTKLib.BinaryCrossEntropy(chance, label);
var correct = CNTKLib.Equal(CNTKLib.Round(chance), label);

// Draws points in a square. Those above the line y = 2x - 0.5 are class 1.
(Value Points, float[] Labels) Draw(int count, uint seed)
{
    var points = new Value(NDArrayView.RandomUniform<float>(new[] { 2, 1, count }, -1, 1, seed, device));
    return (points, [.. points.GetDenseData<float>(point).Select(xy => xy[1] > (2 * xy[0]) - 0.5 ? 1f : 0f)]);
}

// Train, at a rate per sample.
var learner = Learner.SGDLearner(chance.Parameters(), new TrainingParameterScheduleDouble(0.02, 1));
var trainer = Trainer.CreateTrainer(chance, loss, correct, [learner]);
for (uint step = 1; step <= Steps; step++)
{
    var (points, labels) = Draw(MinibatchSize, step);
    var arguments = new Dictionary<Variable, Value> { [point] = points, [label] = Value.CreateBatch(label.Shape, labels, device) };
    trainer.TrainMinibatch(arguments, false, device);
    if (step % 200 == 0)
    {
        var (average, share) = (trainer.PreviousMinibatchLossAverage(), trainer.PreviousMinibatchEvaluationAverage());
        Console.WriteLine($"Step {step}: loss {average:F4}, {100 * share:F1}% right");
    }
}

// Evaluate on points that it has not seen.
var (testPoints, testLabels) = Draw(1000, 0);
var outputs = new Dictionary<Variable, Value> { [chance.Output] = null! };
chance.Evaluate(new Dictionary<Variable, Value> { [point] = testPoints }, outputs, device);
var chances = outputs[chance.Output].GetDenseData<float>(chance.Output);
int right = chances.Zip(testLabels).Count(pair => MathF.Round(pair.First[0]) == pair.Second);
Console.WriteLine($"Test accuracy: {100.0 * right / testLabels.Length:F2}%");
