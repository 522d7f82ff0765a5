namespace Checks;

/// <summary>What needs a process of its own. Each returns the exit code.</summary>
internal static class Scenarios
{
    public static int PrintSignatures()
    {
        Console.WriteLine(string.Join('\n', Signatures.Of(typeof(CNTKLib).Assembly)));
        return 0;
    }

    public static int PrintDevice()
    {
        try
        {
            Console.WriteLine(Cpu.Type);
            return 0;
        }
        catch (ApplicationException error)
        {
            Console.WriteLine(error.Message);
            return 1;
        }
    }

    public static int ChooseTheCpuInCode()
    {
        Environment.SetEnvironmentVariable("CNTK_BRIDGE_DEVICE", "cpu");
        Console.WriteLine(DeviceDescriptor.GPUDevice(0).Type);
        return 0;
    }

    public static int UseNonAsciiText()
    {
        Variable x = Input(1, "größe 数 😀");
        Equal("größe 数 😀", x.Name);
        Function square = CNTKLib.Square(x);
        Elements([9f], Numbers<float>(Evaluate(square, x, Value.CreateBatch(Shape(1), [3f], Cpu)), square));
        return 0;
    }

    public static int ReturnWhileAThreadIsInPython()
    {
        using var started = new ManualResetEventSlim();
        new Thread(() =>
        {
            Equal(1, Shape(1).Rank);
            started.Set();
            while (true)
            {
                CNTKLib.Square(Input(1));
            }
        })
        { IsBackground = true }.Start();
        started.Wait();
        return 7;
    }

    /// <summary>A gigabyte of Values in 100,000 steps. Prints the peak megabytes after 20,000 and at the end.</summary>
    public static int TrainWithoutDisposing()
    {
        (Parameter w, Variable x) = (Weights(size: 50), Input(50));
        Trainer trainer = Fit(w, x, 1e-4);
        float[] data = new float[50 * 50];
        for (int step = 1; step <= 100_000; step++)
        {
            trainer.TrainMinibatch(new Dictionary<Variable, Value> { [x] = Value.CreateBatch(Shape(50), data, Cpu) }, false, Cpu);
            if (step is 20_000 or 100_000)
            {
                PrintPeak();
            }
        }

        return 0;
    }

    /// <summary>As above for 4 MB Values, of which the last few stay in use long enough to reach the oldest generation.</summary>
    public static int KeepTheLatestLargeValues()
    {
        float[] data = new float[1 << 20];
        var latest = new Value[40];
        for (int i = 1; i <= 1000; i++)
        {
            latest[i % latest.Length] = Value.CreateBatch(Shape(1), data, Cpu);
            if (i is 300 or 1000)
            {
                PrintPeak();
            }
        }

        return 0;
    }

    private static void PrintPeak() => Console.WriteLine(System.Diagnostics.Process.GetCurrentProcess().PeakWorkingSet64 >> 20);
}
