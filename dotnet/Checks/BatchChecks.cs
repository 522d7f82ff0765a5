namespace Checks;

/// <summary>Batches that are built from a view of each sample, and outputs that are read into one array.</summary>
internal static class BatchChecks
{
    public static void ViewsAreReadWhenTheBatchIsMade()
    {
        float[][] samples = [[1, 2, 99], [3, 4], [5, 6]];
        NDArrayView[] views = [.. samples.Select(x => new NDArrayView(Shape(2), x, 2, Cpu, true))];
        samples[1][0] = 30;
        Value first = Value.Create(Shape(2), views, Cpu);
        samples[1][0] = 300;
        Value second = Value.Create(Shape(2), views, Cpu, true);
        Elements([1f, 2, 30, 4, 5, 6], first.GetDenseArray<float>(Input(2)));
        Elements([1f, 2, 300, 4, 5, 6], second.GetDenseArray<float>(Input(2)));
        Equal((Shape(2, 1, 3), false, true), (first.Shape, first.IsReadOnly, second.IsReadOnly));
        True(views[0].IsReadOnly);
        Elements([1f, 2, 300, 4, 5, 6], Value.Create(Shape(2), views, Cpu).GetDenseArray<float>(Input(2)));
    }

    public static void ViewsMayBeSequencesOfAnyLength()
    {
        double[][] sequences = [[1, 2, 3, 4], [5, 6], [7, 8, 9, 10, 11, 12]];
        var views = sequences.Select(x => new NDArrayView(Shape(2, x.Length / 2), x, Cpu));
        Value value = Value.Create(Shape(2), views, [true, false, true], Cpu);
        Elements([2, 1, 3], value.GetSequenceLengths(Input(2)));
        Elements([0, -1, 0], value.Layout.Sequences.Select(x => x.Begin));
        Elements([.. sequences.SelectMany(x => x)], value.GetDenseArray<double>(Input(2)));
    }

    public static void MistakesWithViewsAreReportedAtOnce()
    {
        static NDArrayView Pair() => new(Shape(2), new float[2], Cpu);
        NDArrayView disposed = Pair();
        disposed.Dispose();
        Throws<ArgumentOutOfRangeException>(() => _ = new NDArrayView(Shape(2), new float[1], Cpu));
        Throws<ArgumentOutOfRangeException>(() => _ = new NDArrayView(Shape(2), new float[2], 1, Cpu));
        Throws<ArgumentOutOfRangeException>(() => Value.Create(Shape(3), [Pair(), Pair()], Cpu));
        Throws<ArgumentOutOfRangeException>(() => Value.Create(Shape(2), [Pair(), new(Shape(2), new double[2], Cpu)], Cpu));
        Throws<ObjectDisposedException>(() => Value.Create(Shape(2), [Pair(), disposed], Cpu));
        Throws<ObjectDisposedException>(() => _ = disposed.Shape);
    }

    public static void AViewOutlivesItsShapeAndDevice()
    {
        int[] dimensions = [3];
        float[] data = [1, 2, 3];
        NDArrayView view;
        using (NDShape shape = dimensions)
        using (DeviceDescriptor device = Cpu)
        {
            view = new NDArrayView(shape, data, device);
        }

        dimensions[0] = 2;
        view.SetValue(7f);
        Elements([7f, 7, 7], data);
        Equal((3, 2, Cpu), (view.Shape[0], Shape(dimensions)[0], view.Device));
    }

    public static void AnOutputIsCopiedIntoAnArray()
    {
        Value value = Value.CreateBatchOfSequences<float>(Shape(2), new float[][] { [1, 2, 3, 4], [5, 6] }, Cpu);
        float[] destination = [.. Enumerable.Repeat(-1f, 7)];
        Equal(6, value.CopyDenseDataTo(Input(2), destination));
        Elements([1f, 2, 3, 4, 5, 6, -1], destination);
        Throws<ArgumentOutOfRangeException>(() => value.CopyDenseDataTo(Input(2), new float[5]));
        Throws<ArgumentException>(() => value.CopyDenseDataTo(Input(2), new double[6]));
    }
}
