using System.Collections;
using System.Reflection;
using System.Text.Json;
using CNTK.Bridge;
using Python.Runtime;

namespace Checks;

/// <summary>Repeats each way of crossing into Python, and prints how the interpreter's counts moved.</summary>
internal static class ReferenceCounts
{
    private const int Repeats = 500;

    // The assembly keeps a bounded number of NumPy views, by address. Their growth would look like a leak.
    private static readonly IDictionary CachedViews = (IDictionary)typeof(CNTKLib).Assembly.GetType("CNTK.Bridge.Interpreter")!
        .GetField("Views", BindingFlags.Static | BindingFlags.NonPublic)!.GetValue(null)!;

    public static void Print()
    {
        PythonHost.ShareObjects();
        DeviceDescriptor cpu = Cpu;
        NDShape shape = Shape(2);
        Variable x = Input(2);
        Variable condition = Input(1);
        Variable disposed = Input(2);
        Parameter w = Weights();
        Function square = CNTKLib.Square(x);
        Variable output = square.Output;
        Trainer trainer = Fit(w, x, 0.01);
        float[] data = [1, 2];
        Value value = Value.CreateBatch(shape, data, cpu);
        var inputs = new Dictionary<Variable, Value> { [x] = value };
        var source = new ArrayMinibatchSource(new Dictionary<string, Value> { ["x"] = value });
        var dictionary = new CNTKDictionary();
        byte[] model = square.Save();
        disposed.Dispose();
        PyObject watched = Watch(cpu, shape, x, w, square, output, trainer, value, source, dictionary);

        void Evaluate(Dictionary<Variable, Value> given, Value? target = null)
        {
            var outputs = new Dictionary<Variable, Value?> { [output] = target };
            square.Evaluate(given, outputs, cpu);
            if (target is null)
            {
                outputs[output]!.Dispose();
            }
        }

        var crossings = new Dictionary<string, Action>
        {
            ["scalars"] = () => _ = (x.Name, x.IsInput, x.DataType, shape.TotalSize, trainer.TotalNumberOfSamplesSeen()),
            ["dropped wrappers"] = () => _ = (x.Shape, square.Output, square.Arguments),
            ["disposed wrappers"] = () => x.Shape.Dispose(),
            ["constructor"] = () => new Parameter(shape, DataType.Float, 0.5, cpu, "name").Dispose(),
            ["list"] = () => NDShape.CreateNDShape([1000, 2000]).Dispose(),
            ["pair"] = () => CNTKLib.SequenceGather(x, condition, new PairSizeTInt(1000, 2000)).Dispose(),
            ["text"] = () => dictionary.Contains("key"),
            ["array"] = () => Value.CreateBatch(shape, data, cpu).Dispose(),
            ["sequences"] = () => Value.CreateBatchOfSequences<float>(shape, [data, data], cpu).Dispose(),
            ["borrowed array"] = () => new NDArrayView(shape, new float[2], cpu).Dispose(),
            ["fetch"] = () => value.GetDenseData<float>(x),
            ["bytes"] = () => Function.Load(model, cpu).Save(),
            ["evaluate"] = () => Evaluate(inputs),
            ["train"] = () => trainer.TrainMinibatch(inputs, false, cpu),
            ["read"] = () => source.GetNextMinibatch(1, cpu).Dispose(),
            ["Python raises"] = () => Throws<ArgumentOutOfRangeException>(() => Value.CreateBatch(shape, new float[3], cpu)),
            ["Python raises with outputs"] = () => Throws<ArgumentOutOfRangeException>(() => Evaluate([], value)),
            ["a later argument is disposed"] = () => Throws<ObjectDisposedException>(() => CNTKLib.Plus(x, disposed)),
            ["a list's element is disposed"] = () => Throws<ObjectDisposedException>(() => Function.Combine([x, disposed])),
            ["an array has the wrong type"] = () => Throws<ArgumentException>(() => Value.CreateBatch(shape, ["text"], cpu)),
            ["the result overflows"] = () => Throws<OverflowException>(() => _ = Shape(1 << 20, 1 << 20).TotalSize),
            ["deliberate leak"] = () => InPython("import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object([watched[0]]))", watched),
        };
        Console.WriteLine(JsonSerializer.Serialize(crossings.ToDictionary(each => each.Key, each => Growth(each.Value, watched))));
    }

    private static PyList Watch(params object[] wrappers)
    {
        using Py.GILState gil = Py.GIL();
        return new PyList([.. wrappers.Append(DataType.Float).Select(wrapper => wrapper.ToPython())]);
    }

    /// <summary>For one call: the allocated blocks that it leaves, and the references to the watched objects.</summary>
    private static double[] Growth(Action action, PyObject watched)
    {
        long[] CountsAfterRepeating()
        {
            for (int i = 0; i < Repeats; i++)
            {
                action();
            }

            CachedViews.Clear();
            GC.Collect();
            GC.WaitForPendingFinalizers();
            return InPython("gc.collect(); counts = [sys.getallocatedblocks(), sum(map(sys.getrefcount, watched))]", watched);
        }

        long[] before = CountsAfterRepeating();
        return [.. CountsAfterRepeating().Zip(before, (late, early) => (double)(late - early) / Repeats)];
    }

    private static long[] InPython(string code, PyObject watched)
    {
        using Py.GILState gil = Py.GIL();
        Finalizer.Instance.Collect();
        using PyModule scope = Py.CreateScope();
        scope.Set("watched", watched).Exec($"import gc, sys; counts = []; {code}");
        return scope.Get<long[]>("counts");
    }
}
