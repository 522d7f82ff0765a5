// Times the rows of tools/bench/extending.py: FOLDER DEVICE. tools/bench/workers/extending_ours.py is the Python twin.
using System.Diagnostics;
using System.Numerics;
using System.Runtime.InteropServices;
using System.Text.Json;
using CNTK;
using CNTK.Bridge;
using static CNTK.CNTKLib;
using Schedule = CNTK.TrainingParameterScheduleDouble;

const int Samples = 64, Chain = 16, Runs = 5;
const double Seconds = 0.1;
var device = args[1] == "gpu" ? DeviceDescriptor.GPUDevice(0) : DeviceDescriptor.CPUDevice;
var (images, labels) = (Read("images"), Read("labels"));
var (x, y) = (InputVariable(new[] { 784 }, DataType.Float, true, "x"), InputVariable(new[] { 10 }, DataType.Float, "y"));
var (xShape, yShape) = (x.Shape, y.Shape);
var clipping = new AdditionalLearningOptions { gradientClippingGlobalNorm = 0.5 };
var mlp = Mlp();
var results = new Dictionary<string, double[]>
{
    ["gradients"] = Gradients(mlp, [.. mlp.Parameters()]),
    ["update"] = Gradients(mlp, [.. mlp.Parameters()], AdamWLearner(mlp.Parameters(), new Schedule(1e-3))),
    ["saliency"] = Gradients(Cnn(), [x]),
    ["adamw"] = Training(Mlp(), all => AdamWLearner(all, CosineSchedule(new Schedule(1e-3), 1_000_000), additionalOptions: clipping)),
    ["lion"] = Training(Mlp(), all => UniversalLearner(all, new Schedule(1e-4, 1), Lion)),
    ["softsign"] = Training(Mlp(hidden => new Softsign().Apply([hidden]))),
    ["check"] = Training(Mlp(), check: true),
    ["no chain"] = Training(Plus(y, Weights("b2", 10))),
    ["chain"] = Training(Enumerable.Range(0, Chain).Aggregate(Plus(y, Weights("b2", 10)), (last, _) => new Idle().Apply([last]))),
};
EnableNodeTiming();
results["profile"] = Training(Mlp());
Console.WriteLine(JsonSerializer.Serialize(results));

float[] Read(string name) => MemoryMarshal.Cast<byte, float>(File.ReadAllBytes(Path.Combine(args[0], name))).ToArray();

Parameter Weights(string name, params int[] shape) => new(new NDArrayView(shape, Read(name), DeviceDescriptor.CPUDevice).DeepClone(device));

Dictionary<Variable, Value> Minibatch() => new() { [x] = Value.CreateBatch(xShape, images, device), [y] = Value.CreateBatch(yShape, labels, device) };

Function Mlp(Func<Function, Function>? activation = null)
{
    var hidden = (activation ?? (sum => ReLU(sum)))(Plus(Times(Weights("w1", 200, 784), x), Weights("b1", 200)));
    return CrossEntropyWithSoftmax(Plus(Times(Weights("w2", 10, 200), hidden), Weights("b2", 10)), y);
}

Function Cnn()
{
    var image = Reshape(x, new[] { 28, 28, 1 });
    foreach (var kernel in new[] { Weights("k1", 3, 3, 1, 16), Weights("k2", 3, 3, 16, 32) })
    {
        image = Convolution(kernel, image, new[] { 1, 1, kernel.Shape[2] }, new[] { true }, new[] { true, true, false });
        image = Pooling(ReLU(image), PoolingType.Max, new[] { 2, 2 }, new[] { 2, 2 });
    }

    return CrossEntropyWithSoftmax(Times(Weights("w3", 10, 32 * 7 * 7), Reshape(image, new[] { 32 * 7 * 7 })), y);
}

Function Lion(Parameter parameter, Variable gradient, Variable rate)
{
    var average = new Constant(parameter.Shape, DataType.Float, 0.0, device);
    Constant Number(double value) => Constant.Scalar(DataType.Float, value);
    Function Blend(double decay) => Plus(ElementTimes(Number(decay), average), ElementTimes(Number(1 - decay), gradient));
    var direction = Blend(0.9);
    var sign = Minus(Greater(direction, Number(0)), Less(direction, Number(0)));
    return Function.Combine([Assign(parameter, Minus(parameter, ElementTimes(rate, sign))), Assign(average, Blend(0.99))]);
}

double[] Gradients(Function loss, Variable[] wanted, Learner? learner = null)
{
    Dictionary<Variable, Value> found = [], none = [];
    void Step()
    {
        Array.ForEach(wanted, variable => found[variable] = null!);
        loss.Gradients(Minibatch(), found, none, device);
        learner?.Update(found, Samples);
    }

    return Measure(Step, () => wanted.Sum(variable => found[variable].GetDenseData<float>(variable).Sum(row => row.Sum(Math.Abs))));
}

double[] Training(Function loss, Func<IList<Parameter>, Learner>? learn = null, bool check = false)
{
    var learner = learn?.Invoke(loss.Parameters()) ?? SGDLearner(loss.Parameters(), new Schedule(0.1));
    var trainer = Trainer.CreateTrainer(loss, loss, null, [learner]);
    trainer.CheckFinite = check;
    return Measure(() => trainer.TrainMinibatch(Minibatch(), false, device), trainer.PreviousMinibatchLossAverage);
}

static double[] Measure(Action step, Func<double> result)
{
    for (int i = 0; i < 3; i++)
    {
        step();
    }

    double check = result();
    var times = new List<double>();
    while (times.Count < 2 * Runs)
    {
        var (steps, clock) = (0, Stopwatch.StartNew());
        for (; clock.Elapsed.TotalSeconds < Seconds; steps++)
        {
            step();
        }

        result();
        times.Add(clock.Elapsed.TotalSeconds / steps);
    }

    return [times.Skip(Runs).Order().ElementAt(Runs / 2), check];
}

/// <summary>The mlp's hidden layer is a whole number of vectors.</summary>
internal sealed class Softsign : UserFunction<float>
{
    public override void Forward(InputBuffer<float>[] inputs, OutputBuffer<float>[] outputs)
    {
        var x = Vectors(inputs[0]);
        var y = Vectors(outputs[0]);
        for (int i = 0; i < x.Length; i++)
        {
            y[i] = x[i] / (Vector<float>.One + Vector.Abs(x[i]));
        }
    }

    public override void Backward(InputBuffer<float>[] inputs, InputBuffer<float>[] outputs, InputBuffer<float>[] outputGradients, OutputBuffer<float>[] inputGradients)
    {
        var y = Vectors(outputs[0]);
        var gradient = Vectors(outputGradients[0]);
        var result = Vectors(inputGradients[0]);
        for (int i = 0; i < y.Length; i++)
        {
            var root = Vector<float>.One - Vector.Abs(y[i]);
            result[i] = gradient[i] * root * root;
        }
    }

    private static ReadOnlySpan<Vector<float>> Vectors(InputBuffer<float> buffer) =>
        MemoryMarshal.Cast<float, Vector<float>>(MemoryMarshal.CreateReadOnlySpan(in buffer[0], buffer.Length));

    private static Span<Vector<float>> Vectors(OutputBuffer<float> buffer) =>
        MemoryMarshal.Cast<float, Vector<float>>(MemoryMarshal.CreateSpan(ref buffer[0], buffer.Length));
}

internal sealed class Idle : UserFunction<float>
{
    public override void Forward(InputBuffer<float>[] inputs, OutputBuffer<float>[] outputs)
    {
    }

    public override void Backward(InputBuffer<float>[] inputs, InputBuffer<float>[] outputs, InputBuffer<float>[] outputGradients, OutputBuffer<float>[] inputGradients)
    {
    }
}
