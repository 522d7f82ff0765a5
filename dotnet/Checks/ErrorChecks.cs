namespace Checks;

internal static class ErrorChecks
{
    public static void AnInvalidArgumentIsOutOfRangeAndKeepsTheTraceback()
    {
        var error = Throws<ArgumentOutOfRangeException>(() => CNTKLib.Plus(Input(2), Input(3)));
        True(error.Message.Contains("Plus", StringComparison.Ordinal), error.Message);
        True(error.InnerException!.StackTrace!.Contains(".py\", line", StringComparison.Ordinal));
        Throws<ArgumentOutOfRangeException>(() => Value.CreateBatch(Shape(2), new float[3], Cpu));
        Throws<ArgumentOutOfRangeException>(() => _ = Shape(2, 3)[2]);
        Throws<ArgumentOutOfRangeException>(() => Variable.InputVariable(Shape(2), (DataType)99));
    }

    public static void ARunTimeFailureIsAnApplicationException() =>
        Throws<ApplicationException>(() => Fit(Weights(), Input(2), 0.1).PreviousMinibatchLossAverage());

    public static void AMissingFileIsAnApplicationExceptionThatNamesIt()
    {
        string path = Path.Combine(Path.GetTempPath(), Path.GetRandomFileName());
        var error = Throws<ApplicationException>(() => _ = new CNTK.Bridge.Vocabulary(path));
        True(error.Message.Contains(Path.GetFileName(path), StringComparison.Ordinal), error.Message);
    }

    public static void ANullIsNamed()
    {
        Variable x = Input(2);
        Equal("rightOperand", Throws<ArgumentNullException>(() => CNTKLib.Plus(x, (Function)null!)).ParamName);
        Equal("name", Throws<ArgumentNullException>(() => CNTKLib.Square(x, null)).ParamName);
        Equal("shape", Throws<ArgumentNullException>(() => Variable.InputVariable((int[])null!, DataType.Float)).ParamName);
        Equal("batch", Throws<ArgumentNullException>(() => Value.CreateBatch<float>(Shape(2), null, Cpu)).ParamName);
        var arguments = new Dictionary<Variable, Value?> { [x] = null };
        Equal("arguments", Throws<ArgumentNullException>(() => Fit(Weights(), x, 0.1).TrainMinibatch(arguments, false, Cpu)).ParamName);
    }

    public static void EmptyWrongAndNegativeSizesAreOutOfRange()
    {
        Variable x = Input(2);
        Function square = CNTKLib.Square(x);
        Action[] mistakes =
        [
            () => Value.CreateBatch(Shape(2), Array.Empty<float>(), Cpu),
            () => Value.CreateBatch<float>(3, Array.Empty<int>(), Cpu),
            () => Value.CreateBatchOfSequences(Shape(2), Array.Empty<float[]>(), Cpu),
            () => Value.CreateBatchOfSequences<float>(Shape(2), [[1f, 2f], []], Cpu),
            () => Value.CreateSequence(Shape(2), [1f, 2f, 3f], Cpu),
            () => Value.CreateBatch<float>(Shape(2), [1, 2, 3, 4], 2, 4, Cpu),
            () => Value.CreateBatch<float>(Shape(2), [1, 2, 3, 4], -2, 2, Cpu),
            () => Value.CreateBatch<float>(-3, [1], Cpu),
            () => Value.CreateBatch<float>(3, [3], Cpu),
            () => Value.CreateSequence(3, 2, [0, 1, 9], [0, 1], [1f, 1f], Cpu),
            () => _ = new NDArrayView(Shape(4), new float[3], Cpu),
            () => _ = new NDArrayView(Shape(4), new float[3], 4, Cpu),
            () => _ = new Parameter(Shape(-7), DataType.Float, 0, Cpu),
            () => Weights().Value().SliceView([1], [5]),
            () => Evaluate(square, x, Value.CreateBatch(Shape(3), [1f, 2f, 3f], Cpu)),
            () => Evaluate(square, x, Value.CreateBatch(Shape(2), [1d, 2d], Cpu)),
            () => Evaluate(square, Input(2), Value.CreateBatch(Shape(2), [1f, 2f], Cpu)),
        ];
        for (int i = 0; i < mistakes.Length; i++)
        {
            Throws<ArgumentOutOfRangeException>(mistakes[i], $"mistake {i}");
        }

        Elements([4f, 9f], Numbers<float>(Evaluate(square, x, Value.CreateBatch(Shape(2), [2f, 3f], Cpu)), square));
    }

    public static void AnUnsupportedFeatureIsNamed()
    {
        Variable x = Input(1);
        Function proxy = CNTKLib.CustomProxyOp(new VariableVector { x }, "Foreign", Shape(1), DataType.Float);
        Names("proxy", () => Evaluate(proxy, x, Value.CreateBatch(Shape(1), [1f], Cpu)));
        Names("Float16", () => _ = new Parameter(Shape(1), DataType.Float16, 0, Cpu));

        static void Names(string feature, Action action) =>
            True(Throws<NotSupportedException>(action).Message.Contains(feature, StringComparison.Ordinal), $"{feature} is named");
    }

    public static void AWrongElementTypeIsAnArgumentException()
    {
        Throws<ArgumentException>(() => Value.CreateBatch(Shape(2), [1f, 2f], Cpu).GetDenseData<double>(Input(2)));
        Throws<ArgumentException>(() => Value.CreateBatch(Shape(1), ["text"], Cpu));
    }

    public static void AnExceptionFromTheCallersEnumerablePassesThrough()
    {
        IEnumerable<float> failing = Enumerable.Range(0, 2).Select<int, float>(_ => throw new FormatException());
        Throws<FormatException>(() => Value.CreateBatch(Shape(2), failing, Cpu));
    }
}
