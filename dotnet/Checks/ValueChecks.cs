using CNTK.Bridge;

namespace Checks;

internal static class ValueChecks
{
    private static readonly float[][] Ragged = [[1, 2, 3, 4], [5, 6], [7, 8, 9, 10, 11, 12]];

    public static void SequencesOfAnyCollectionComeBack()
    {
        IEnumerable<float>[] mixed = [Ragged[0], Ragged[1].ToList(), Ragged[2].Select(x => x)];
        Value value = Value.CreateBatchOfSequences(Shape(2), mixed, Cpu);
        Equal((Shape(2, 3, 3), 3), (value.Shape, value.MaskedCount));
        Same(Ragged, value.GetDenseData<float>(Input(2)));
        Same([[Math.PI]], Value.Create<double>(Shape(1), new[] { new[] { Math.PI } }, [], Cpu).GetDenseData<double>(Input(1)));
    }

    public static void StartFlagsReachTheLayout()
    {
        Value value = Value.CreateBatchOfSequences(Shape(2), Ragged, [true, false, true], Cpu);
        Elements([0, -1, 0], value.Layout.Sequences.Select(x => x.Begin));
        Equal(-1, Value.CreateSequence(Shape(2), Ragged[0], false, Cpu).Layout.Sequences[0].Begin);
        True(Value.CreateSequence(Shape(2), Ragged[0], Cpu).Mask is null);
    }

    public static void OneHotIndicesComeBack()
    {
        int[][] indices = [[2, unchecked((int)Value.OneHotSkip)], [0]];
        Value value = Value.CreateBatchOfSequences<float>(3, indices, Cpu);
        True(value.IsSparse);
        Same(indices, value.GetOneHotData(Input(3)));
        Same(indices, Value.Create<double>(Shape(3), indices, [], Cpu).GetOneHotData(Input(3)));
        Same([[0f, 0, 1, 0, 0, 0], [1f, 0, 0]], value.GetDenseData<float>(Input(3)));
        Same([[1], [2]], Value.CreateBatch<float>(3, [1, 2], Cpu).GetOneHotData(Input(3)));
        Same([[1, 2]], Value.CreateSequence<float>(3, [1, 2], Cpu).GetOneHotData(Input(3)));
    }

    public static void SparseColumnsComeBack()
    {
        int[] starts = [0, 2, 2, 3], rows = [0, 3, 1];
        float[] numbers = [1, 2, 3];
        Value[] values =
        [
            Value.CreateSequence(4, 3, starts, rows, numbers, Cpu),
            Value.CreateSequence(Shape(4), 3, starts, rows, numbers, false, Cpu),
            new Value(new NDArrayView(Shape(4, 3), starts, rows, numbers, Cpu)),
            Value.Create(Shape(4), [new NDArrayView(Shape(4, 3), starts, rows, numbers, 3, Cpu)], Cpu),
        ];
        foreach (Value value in values)
        {
            value.GetSparseData(Input(4), out int length, out IList<int> s, out IList<int> r, out IList<float> n, out int count);
            Equal((3, 3, StorageFormat.SparseCSC), (length, count, value.StorageFormat));
            Same([starts, rows], [s, r]);
            Elements(numbers, n);
        }
    }

    public static void AMaskIsSharedWithItsValue()
    {
        var mask = new NDMask(Shape(2, 2));
        var value = new Value(new NDArrayView(Shape(1, 2, 2), Ragged[0], Cpu), mask);
        mask.MarkSequenceBegin([0, 0], Shape(1, NDShape.InferredDimension));
        mask.InvalidateSection([1, 0], Shape(1, 1));
        Same([[1f], [3f, 4]], value.GetDenseData<float>(Input(1)));
        Equal(1, value.Mask.MaskedCount);
    }

    public static void TheCallersListsAreRefilled()
    {
        Value value = Value.CreateBatch<float>(2, [1, 0], Cpu);
        List<List<float>> dense = [[9], [9], [9]];
        List<List<int>> indices = [];
#pragma warning disable CS0612 // Old programs call these.
        value.CopyVariableValueTo(Input(2), dense);
        value.CopyVariableValueTo(Input(2), indices);
#pragma warning restore CS0612
        Same([[0f, 1], [1f, 0]], dense);
        Same([[1], [0]], indices);
    }

    public static void ALayoutIsBuiltDrawnAndDecimated()
    {
        var layout = new MBLayout(2, 3);
        layout.AddSequence(0, 0, 0, 2);
        layout.AddSequence(1, 0, 2, 3);
        layout.AddSequence(2, 1, 0, 2);
        Throws<ArgumentOutOfRangeException>(() => layout.AddGap(1, 1, 3));
        layout.AddGap(1, 2, 3);
        True(layout.ToString().EndsWith("0  AaB\n 1  Cc.", StringComparison.Ordinal));
        Value part = Value.CreateFromLayout<float>(Shape(1), [1, 2, 3, 4, 5], layout, Cpu).Decimate(1, 2);
        Same([[3f], [4f, 5]], part.GetDenseData<float>(Input(1)));
        Elements([1L, 2L], part.Layout.Sequences.Select(x => x.Id));
        True(part.Decimate(2, 3) is null);
    }

    public static void RaggedSequencesAreEvaluated()
    {
        Variable x = Input(2);
        Function twice = x + x;
        Value result = Evaluate(twice, x, Value.CreateBatchOfSequences(Shape(2), Ragged, Cpu));
        Same([.. Ragged.Select(s => s.Select(n => 2 * n).ToArray())], result.GetDenseData<float>(twice));
    }

    public static void BadSequencesAreNamed()
    {
        Throws<ArgumentNullException>(() => Value.CreateBatchOfSequences(Shape(2), new[] { Ragged[0], null! }, Cpu));
        True(Refusal(() => Value.CreateBatchOfSequences(Shape(4), Ragged, Cpu)).Contains("Sequence 1 has 2"));
        True(Refusal(() => Value.CreateBatchOfSequences(Shape(2), Ragged, [true], Cpu)).Contains("1 sequence start flags"));
        True(Refusal(() => Value.CreateBatchOfSequences(Shape(2), Array.Empty<float[]>(), Cpu)).Contains("at least one"));
        True(Refusal(() => Value.CreateBatch<float>(2, [2], Cpu)).Contains("index 2"));
    }

    private static string Refusal(Action action) => Throws<ArgumentOutOfRangeException>(action).Message;

    private static void Same<T>(T[][] expected, IEnumerable<IList<T>> actual)
    {
        Elements([.. expected.Select(x => x.Length)], actual.Select(x => x.Count));
        Elements([.. expected.SelectMany(x => x)], actual.SelectMany(x => x));
    }
}
