namespace Checks;

/// <summary>Small objects that many checks need.</summary>
internal static class Make
{
    public static DeviceDescriptor Cpu => DeviceDescriptor.CPUDevice;

    public static NDShape Shape(params int[] dimensions) => dimensions;

    public static Variable Input(int size, string name = "x") => Variable.InputVariable(Shape(size), DataType.Float, name);

    public static Parameter Weights(string name = "w", double value = 1, int size = 2) =>
        new(Shape(size), DataType.Float, value, Cpu, name);

    public static Learner Sgd(double ratePerSample, params Parameter[] parameters) =>
        CNTKLib.SGDLearner(new ParameterVector(parameters), new TrainingParameterScheduleDouble(ratePerSample, 1));

    /// <summary>Minimises the sum of (w - x) squared.</summary>
    public static Trainer Fit(Parameter w, Variable x, double ratePerSample)
    {
        Function loss = CNTKLib.Square(CNTKLib.Minus(w, x));
        return CNTKLib.CreateTrainer(loss, loss, loss, new LearnerVector { Sgd(ratePerSample, w) });
    }

    public static Value Evaluate(Function function, Variable input, Value value, DeviceDescriptor? device = null)
    {
        var outputs = new Dictionary<Variable, Value?> { [function.Output] = null };
        function.Evaluate(new Dictionary<Variable, Value> { [input] = value }, outputs, device ?? Cpu);
        return outputs[function.Output]!;
    }

    public static IEnumerable<T> Numbers<T>(Value value, Variable variable) =>
        value.GetDenseData<T>(variable).SelectMany(sequence => sequence);

    public static IEnumerable<float> Numbers(Parameter parameter) => Numbers<float>(new Value(parameter.Value()), parameter);
}
