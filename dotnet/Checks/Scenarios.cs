namespace Checks;

/// <summary>Checks that need a process of their own. Each returns the exit code.</summary>
internal static class Scenarios
{
    public static int PrintSignatures()
    {
        Console.WriteLine(string.Join('\n', Signatures.Of(typeof(CNTKLib).Assembly)));
        return 0;
    }

    public static int ServeTimings()
    {
        Timings.Serve();
        return 0;
    }

    public static int TimeLoadingVectors()
    {
        static int Load() => CNTK.Bridge.WordVectors.Load(Environment.GetEnvironmentVariable("VECTORS")!).Vocabulary.Count;

        Load();
        var clock = System.Diagnostics.Stopwatch.StartNew();
        int words = Load();
        Console.WriteLine($"{clock.Elapsed.TotalSeconds} {words}");
        return 0;
    }

    public static int PrintReferenceCounts()
    {
        ReferenceCounts.Print();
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
        DeviceDescriptor gpu = DeviceDescriptor.AllDevices().First(device => device.Type == DeviceKind.GPU);
        float[] array = [3];
        var value = new Value(new NDArrayView(Shape(1), array, gpu));
        array[0] = 0;
        Variable x = Input(1);
        Elements([9f], Numbers<float>(Evaluate(CNTKLib.Square(x), x, value, gpu), x));
        Console.WriteLine(gpu.AsString());
        return 0;
    }

    public static int UseNonAsciiText()
    {
        Variable x = Input(1, "größe 数 😀");
        Equal("größe 数 😀", x.Name);
        CNTKLib.Square(x).Save("größe 数 😀.model");
        True(File.Exists("größe 数 😀.model"));
        Function square = Function.Load("größe 数 😀.model", Cpu);
        Equal(x.Name, square.Arguments[0].Name);
        Elements([9f], Numbers<float>(Evaluate(square, square.Arguments[0], Value.CreateBatch(Shape(1), [3f], Cpu)), square));
        return 0;
    }

    public static int ReturnWhileThreadsWork()
    {
        StartBusyThreads();
        Console.WriteLine("ready");
        return 7;
    }

    public static int ThrowWhileThreadsWork()
    {
        StartBusyThreads();
        Console.WriteLine("ready");
        return Shape(2)[5];
    }

    public static int TrainUntilInterrupted()
    {
        StartBusyThreads();
        TrainForever(() => Console.WriteLine("ready"));
        return 0;
    }

    public static int HandleTheInterrupt()
    {
        Console.CancelKeyPress += (_, _) => Environment.Exit(9);
        return TrainUntilInterrupted();
    }

    /// <summary>Drops Values of 4 bytes, 40 KB and 4 MB, 6 GB in all. Prints the peak megabytes after a fifth and at the end.</summary>
    public static int DropAMillionValues()
    {
        NDShape shape = Shape(1);
        DeviceDescriptor cpu = Cpu;
        float[][] data = [[1], new float[10_000], new float[1 << 20]];
        Value kept = Value.CreateBatch(shape, [3f, 4f], cpu);
        for (int i = 1; i <= 1_000_000; i++)
        {
            Value.CreateBatch(shape, data[i % 2000 == 0 ? 2 : i % 10 == 0 ? 1 : 0], cpu);
            if (i is 200_000 or 1_000_000)
            {
                PrintPeak();
            }
        }

        Elements([3f, 4f], Numbers<float>(kept, Input(1)));
        return 0;
    }

    /// <summary>Each view borrows a new array, of 40 KB or 4 MB, and some become constants.</summary>
    public static int DropBorrowedArrays()
    {
        for (int i = 1; i <= 20_000; i++)
        {
            float[] array = new float[i % 50 == 0 ? 1 << 20 : 10_000];
            Array.Fill(array, i);
            var view = new NDArrayView(Shape(array.Length), array, Cpu);
            _ = i % 100 == 0 ? new Constant(view) : (object)new Value(view);
            if (i is 8_000 or 20_000)
            {
                PrintPeak();
            }
        }

        return 0;
    }

    /// <summary>Each graph has a parameter of 4 MB, and a trainer that has run.</summary>
    public static int DropModels()
    {
        float[] data = new float[1 << 20];
        for (int i = 1; i <= 150; i++)
        {
            Variable x = Input(data.Length);
            Fit(Weights(size: data.Length), x, 0.1)
                .TrainMinibatch(new Dictionary<Variable, Value> { [x] = Value.CreateBatch(x.Shape, data, Cpu) }, false, Cpu);
            if (i is 50 or 150)
            {
                PrintPeak();
            }
        }

        return 0;
    }

    /// <summary>Each source holds 4 MB, and is read for long enough to grow old.</summary>
    public static int DropSources()
    {
        string path = Path.GetTempFileName();
        File.WriteAllLines(path, Enumerable.Repeat("|x" + string.Concat(Enumerable.Repeat(" 1", 1024)), 1024));
        for (int i = 1; i <= 300; i++)
        {
            var source = MinibatchSource.TextFormatMinibatchSource(path, [new StreamConfiguration("x", 1024)]);
            for (int sweep = 0; sweep < 8; sweep++)
            {
                source.GetNextMinibatch(1024, Cpu);
            }

            if (i is 100 or 300)
            {
                PrintPeak();
            }
        }

        File.Delete(path);
        return 0;
    }

    /// <summary>A gigabyte of Values in 100,000 steps. Prints the peak megabytes after 20,000 and at the end.</summary>
    public static int TrainWithoutDisposing()
    {
        Parameter w = Weights(size: 50);
        Variable x = Input(50);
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

    /// <summary>Starts two threads. One builds graphs, which is all Python, and the other trains, mostly in kernels.</summary>
    private static void StartBusyThreads()
    {
        using var started = new CountdownEvent(2);
        new Thread(() => TrainForever(() => started.Signal())) { IsBackground = true }.Start();
        new Thread(() =>
        {
            CNTKLib.Square(Input(1));
            started.Signal();
            while (true)
            {
                CNTKLib.Square(Input(1));
            }
        })
        { IsBackground = true }.Start();
        started.Wait();
    }

    private static void TrainForever(Action afterTheFirstStep)
    {
        Parameter w = Weights(size: 1000);
        Variable x = Input(1000);
        Trainer trainer = Fit(w, x, 1e-4);
        var batch = new Dictionary<Variable, Value> { [x] = Value.CreateBatch(x.Shape, new float[1_000_000], Cpu) };
        trainer.TrainMinibatch(batch, false, Cpu);
        afterTheFirstStep();
        while (true)
        {
            trainer.TrainMinibatch(batch, false, Cpu);
        }
    }

    private static void PrintPeak() => Console.WriteLine(System.Diagnostics.Process.GetCurrentProcess().PeakWorkingSet64 >> 20);
}
