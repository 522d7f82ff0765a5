namespace Checks;

internal static class LifetimeChecks
{
    public static void DisposeMayBeRepeatedAndEndsUse()
    {
        Value value = Value.CreateBatch(Shape(2), [1f, 2f], Cpu);
        Variable x = Input(2);
        var vector = new VariableVector { x };
        foreach (IDisposable disposable in new IDisposable[] { value, x, vector, value, x, vector })
        {
            disposable.Dispose();
        }

        Equal("Value", Throws<ObjectDisposedException>(() => _ = value.Shape).ObjectName);
        Throws<ObjectDisposedException>(() => CNTKLib.Square(x));
        Throws<ObjectDisposedException>(() => _ = vector.Count);
    }

    public static void DisposeReleasesOnlyThatWrapper()
    {
        Variable x = Input(2);
        Function product;
        using (Parameter w = Weights(value: 3))
        using (DeviceDescriptor.CPUDevice)
        {
            product = CNTKLib.ElementTimes(w, x);
        }

        product.Output.Dispose();
        Equal("w", product.Parameters()[0].Name);
        Elements([3f, 6f], Numbers<float>(Evaluate(product, x, Value.CreateBatch(Shape(2), [1f, 2f], Cpu)), product));
    }

    public static void AProgramsFinalizerMayDisposeWhileSweepsRun()
    {
        float[] megabyte = new float[1 << 18];
        for (int i = 0; i < 100; i++)
        {
            _ = new Holder(Value.CreateBatch(Shape(1), megabyte, Cpu));
        }

        GC.Collect();
        GC.WaitForPendingFinalizers();
        True(Holder.Intact >= 99, $"{Holder.Intact} of 100 were intact");
    }

    public static void AKeptMinibatchSurvivesCollectionsAndLaterMinibatches()
    {
        string path = Path.GetTempFileName();
        File.WriteAllLines(path, Enumerable.Range(0, 100).Select(i => $"|x {i}"));
        var source = MinibatchSource.TextFormatMinibatchSource(path, [new StreamConfiguration("x", 1)], MinibatchSource.InfinitelyRepeat, false);
        Value kept = source.GetNextMinibatch(3, Cpu)[source.StreamInfo("x")].data;
        for (int i = 0; i < 100; i++)
        {
            source.GetNextMinibatch(3, Cpu);
            if (i % 20 == 0)
            {
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
        }

        File.Delete(path);
        Elements([0f, 1f, 2f], Numbers<float>(kept, Input(1)));
    }

    public static void AKeptValueSurvivesSweepsAndLaterEvaluations()
    {
        Variable x = Input(2);
        Function square = CNTKLib.Square(x);
        Value kept = Evaluate(square, x, Value.CreateBatch(Shape(2), [2f, 3f], Cpu));
        float[] fourMegabytes = new float[1 << 20];
        for (int i = 0; i < 40; i++)
        {
            Evaluate(square, x, Value.CreateBatch(Shape(2), fourMegabytes, Cpu));
        }

        Elements([4f, 9f], Numbers<float>(kept, square));
    }

    private sealed class Holder(Value value)
    {
        ~Holder()
        {
            Intact += value.IsValid ? 1 : 0;
            value.Dispose();
        }

        public static int Intact { get; private set; }
    }
}
