using System.Runtime.CompilerServices;

namespace Checks;

internal static class SharingChecks
{
    public static void AValueFollowsTheArrayThatItsViewBorrows()
    {
        Variable x = Input(2);
        Function square = CNTKLib.Square(x);
        float[] buffer = [1, 2];
        var value = new Value(new NDArrayView(Shape(2), buffer, Cpu));
        Elements([1f, 4f], Numbers<float>(Evaluate(square, x, value), square));
        GC.Collect(2, GCCollectionMode.Aggressive, blocking: true, compacting: true);
        buffer[0] = 9;
        Elements([81f, 4f], Numbers<float>(Evaluate(square, x, value), square));
    }

    public static void OutputsAndTrainingWriteIntoBorrowedArrays()
    {
        float[] weights = [1, 1, 7], results = [0, 0];
        var w = new Parameter(new NDArrayView(Shape(2), weights, 3, Cpu));
        Variable x = Input(2);
        var batch = new Dictionary<Variable, Value> { [x] = Value.CreateBatch(Shape(2), [3f, 5f], Cpu) };
        Fit(w, x, 0.25).TrainMinibatch(batch, false, Cpu);
        Elements([2f, 3f, 7f], weights);

        Function sum = w + x;
        sum.Evaluate(batch, new Dictionary<Variable, Value> { [sum] = new(new NDArrayView(Shape(2, 1, 1), results, Cpu)) }, Cpu);
        Elements([5f, 8f], results);
    }

    public static void AReadOnlyViewStillFollowsItsArray()
    {
        double[] numbers = [1, 2];
        var view = new NDArrayView(Shape(2), numbers, Cpu, readOnly: true);
        var constant = new Constant(view);
        numbers[1] = 5;
        Elements([1d, 5d], Numbers<double>(new Value(constant.Value()), constant));
        Throws<ArgumentOutOfRangeException>(() => view.SetValue(0d));
        Throws<ArgumentOutOfRangeException>(() => _ = new Parameter(view));
    }

    public static void SparseViewsCopyAndEmptyOnesCanBeMade()
    {
        float[] values = [5];
        var value = new Value(new NDArrayView(Shape(2, 1), [0, 1], [1], values, Cpu));
        values[0] = 0;
        Elements([0f, 5f], Numbers<float>(value, Input(2)));
        Equal(0, new NDArrayView(Shape(0), Array.Empty<float>(), Cpu).Shape.TotalSize);
    }

    public static void AnArrayIsHeldForAsLongAsPythonCanReachIt()
    {
        (WeakReference array, NDArrayView view) = Borrow(Shape(2));
        NDArrayView part = view.SliceView([1], [1]);
        view.Dispose();
        GC.Collect();
        True(array.IsAlive);
        Elements([4f], Numbers<float>(new Value(part.DeepClone()), Input(1)));
        using (new NDArrayViewPtrVector { part })
        {
            part.Dispose();
            GC.Collect();
            True(array.IsAlive);
        }

        GC.Collect();
        True(!array.IsAlive);
    }

    public static void DisposingWhatWentInOrCameOutLeavesTheElement()
    {
        Parameter w = Weights("w");
        Variable x = Input(2);
        Variable y = Input(2, "y");
        var vector = new ParameterVector { w };
        var pair = new VariablePair(x, y);
        var map = new UnorderedMapVariableVariable { [x] = y };
        var copies = (Vector: new ParameterVector(vector), Pair: new VariablePair(pair), Map: new UnorderedMapVariableVariable(map));
        map.TryGetValue(x, out Variable found);
        IDisposable[] taken =
        [
            vector[0], vector.First(), vector.ToArray()[0], vector.GetRange(0, 1), pair.first, pair.second,
            map[x], found, map.Keys.First(), map.Values.First(), map.First().Key, map.ToArray()[0].Value,
            copies.Vector, copies.Pair, copies.Map, w, x, y,
        ];
        Array.ForEach(taken, each => each.Dispose());
        Throws<ObjectDisposedException>(() => _ = w.Name);
        Throws<ObjectDisposedException>(() => vector.Add(w));
        Equal("w", CNTKLib.SGDLearner(vector, new TrainingParameterScheduleDouble(1)).Parameters()[0].Name);
        Equal(("x", "y"), (pair.first.Name, map[pair.first].Name));

        Parameter kept = vector[0];
        Variable second = pair.second;
        Array.ForEach<IDisposable>([vector, pair, map], each => each.Dispose());
        Equal(("w", "y"), (kept.Name, second.Name));
    }

    public static void WhatCntkPassedByValueIsCopiedInAndChangedInPlace()
    {
        var row = new FloatVector { 1 };
        var rows = new FloatVectorVector { row };
        row.Add(2);
        rows.Add(row);
        rows[0].Add(3);
        rows[0].Dispose();
        row.Dispose();
        Elements([1f, 3f, 1f, 2f], rows.SelectMany(each => each));

        var stream = new StreamConfiguration("x", 1);
        var streams = new StreamConfigurationVector { stream };
        stream.m_streamName = "y";
        streams.Add(stream);
        streams[0].m_dim = 5;
        Elements([("x", 5u), ("y", 1u)], streams.Select(each => (each.m_streamName, each.m_dim)));
    }

    public static void AConfigurationSeesChangesToItsVectorOfDeserializers()
    {
        var config = new MinibatchSourceConfig(new DictionaryVector { new CNTKDictionary() });
        config.deserializers.Add(new CNTKDictionary());
        config.deserializers[1].Add("traceLevel", new DictionaryValue(2));
        Elements([0u, 1u], config.deserializers.Select(each => each.Size()));
        config.deserializers.Clear();
        Equal(0, config.deserializers.Count);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static (WeakReference, NDArrayView) Borrow(NDShape shape)
    {
        float[] array = [3, 4];
        return (new WeakReference(array), new NDArrayView(shape, array, Cpu));
    }
}
