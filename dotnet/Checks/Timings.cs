using System.Diagnostics;

namespace Checks;

/// <summary>The C# half of tools/bench/boundary.py, which has saved the models in the working directory.</summary>
internal static class Timings
{
    private static readonly DeviceDescriptor Device = Cpu;

    /// <summary>For each name that it reads, and a number of calls, prints the seconds that one call took.</summary>
    public static void Serve()
    {
        Utils.SetMaxNumCPUThreads(1);
        float[] array = [.. Enumerable.Repeat(1f, 10_000_000)];
        List<float> list = [.. array];
        Variable x = Input(1000);
        Value held = Value.CreateBatch(x.Shape, array, Device);
        Value sequence = Value.CreateSequence(x.Shape, array, Device);
        Variable small = Input(10);
        Value samples = Value.CreateBatch(small.Shape, array, Device);
        float[] destination = new float[array.Length];
        float[][] images = [.. Enumerable.Range(0, 64).Select(_ => new float[784])];
        Action[] batches = [Evaluation(256), Evaluation(256)];
        var actions = new Dictionary<string, Action>
        {
            ["copy"] = () => array.Clone(),
            ["from-array"] = () => Value.CreateBatch(x.Shape, array, Device),
            ["from-list"] = () => Value.CreateBatch(x.Shape, list, Device),
            ["fetch-sequence"] = () => sequence.GetDenseData<float>(x),
            ["fetch"] = () => held.GetDenseData<float>(x),
            ["fetch-samples"] = () => samples.GetDenseData<float>(small),
            ["fetch-array"] = () => samples.GetDenseArray<float>(small),
            ["fetch-into"] = () => samples.CopyDenseDataTo(small, destination),
            ["from-views"] = () => FromViews(images),
            ["mlp-step"] = MlpStep(FromViews(images)),
            ["evaluate"] = Evaluation(1),
            ["train"] = Training(),
            ["one-thread"] = () => Array.ForEach(batches, batch => Repeat(batch, 20)),
            ["two-threads"] = () => Parallel.ForEach(batches, batch => Repeat(batch, 20)),
        };
        while (Console.ReadLine()?.Split(' ') is [string name, string text])
        {
            int calls = int.Parse(text, provider: null);
            var clock = Stopwatch.StartNew();
            Repeat(actions[name], calls);
            Console.WriteLine(clock.Elapsed.TotalSeconds / calls);
        }
    }

    private static void Repeat(Action action, int calls)
    {
        for (int i = 0; i < calls; i++)
        {
            action();
        }
    }

    private static Action Evaluation(int samples)
    {
        Function model = Function.Load("mlp.model", Device);
        Variable input = model.Arguments[0];
        Variable output = model.Output;
        NDShape shape = input.Shape;
        float[] data = new float[samples * shape.TotalSize];
        return () =>
        {
            var outputs = new Dictionary<Variable, Value?> { [output] = null };
            model.Evaluate(new Dictionary<Variable, Value> { [input] = Value.CreateBatch(shape, data, Device) }, outputs, Device);
            _ = outputs[output]!.GetDenseData<float>(output)[0].ToArray();
        };
    }

    private static Value FromViews(float[][] images)
    {
        int[] shape = [784];
        return Value.Create(shape, images.Select(x => new NDArrayView(shape, x, DeviceDescriptor.CPUDevice, true)), Device);
    }

    private static Action MlpStep(Value batch)
    {
        Function loss = CNTKLib.ReduceSum(CNTKLib.Square(Function.Load("mlp.model", Device)), Axis.AllStaticAxes());
        Trainer trainer = Trainer.CreateTrainer(loss, loss, loss, [Sgd(1e-6, [.. loss.Parameters()])]);
        var arguments = new Dictionary<Variable, Value> { [loss.Arguments[0]] = batch };
        return () => trainer.TrainMinibatch(arguments, false, Device);
    }

    private static Action Training()
    {
        Function loss = Function.Load("pairs.model", Device);
        Trainer trainer = Trainer.CreateTrainer(loss, loss, loss, [Sgd(1e-6, [.. loss.Parameters()])]);
        Variable[] inputs = [.. loss.Arguments];
        NDShape shape = Shape(1);
        float[] data = new float[10_000];
        return () => trainer.TrainMinibatch(inputs.ToDictionary(x => x, _ => Value.CreateBatch(shape, data, Device)), false, Device);
    }
}
