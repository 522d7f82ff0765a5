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
