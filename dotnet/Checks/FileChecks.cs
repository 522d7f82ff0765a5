namespace Checks;

internal static class FileChecks
{
    public static void AModelComesBackFromAFileAndFromBytes() => InFolder(folder =>
    {
        Function model = CNTKLib.ElementTimes(Weights(value: 3), Input(2), "model");
        string path = Path.Combine(folder, "größe.model");
        model.Save(path);
        foreach (Function loaded in new[] { Function.Load(path, Cpu), Function.Load(model.Save(), Cpu) })
        {
            Equal("model", loaded.Name);
            Elements([3f, 6f], Run(loaded));
        }

        Function other = CNTKLib.ElementTimes(Weights(value: 0), Input(2), "model");
        other.Restore(path);
        Elements([3f, 6f], Run(other));
    });

    public static void ABadFileIsNamed() => InFolder(folder =>
    {
        string path = Path.Combine(folder, "bad.model");
        Throws<ApplicationException>(() => Function.Load(path, Cpu));
        File.WriteAllText(path, "not a model");
        True(Throws<ArgumentOutOfRangeException>(() => Function.Load(path, Cpu)).Message.Contains(path, StringComparison.Ordinal));
    });

    public static void ACheckpointResumesTraining() => InFolder(folder =>
    {
        string path = Path.Combine(folder, "checkpoint");
        Parameter w = Weights();
        Parameter fresh = Weights(value: 0);
        Variable x = Input(2);
        Trainer first = Fit(w, x, 0.25);
        Trainer second = Fit(fresh, x, 0.25);
        first.TrainMinibatch(new Dictionary<Variable, Value> { [x] = Value.CreateBatch(Shape(2), [3f, 5f], Cpu) }, false, Cpu);
        var state = new CNTKDictionary();
        state.Add("epoch", new DictionaryValue(7u));
        first.SaveCheckpoint(path, state);
        True(second.RestoreFromCheckpoint(path).AreEqual(state));
        Elements([2f, 3f], Numbers(fresh));
        Equal(1u, second.TotalNumberOfSamplesSeen());
    });

    public static void ADictionaryValueKeepsItsType() => InFolder(folder =>
    {
        DictionaryValue[] values = [new(), new(true), new(1), new(1u), new(1f), new(1d), new("1")];
        for (int i = 0; i < values.Length; i++)
        {
            values[i].Save(Path.Combine(folder, "value"));
            Equal((DictionaryValue.Type)i, DictionaryValue.Load(Path.Combine(folder, "value")).ValueType());
        }

        Equal("SizeT", DictionaryValue.TypeName(new DictionaryValue(values[3]).ValueType()));
    });

    public static void ClonesShareCopyOrFreeze()
    {
        Parameter w = Weights();
        Variable hole = CNTKLib.PlaceholderVariable("hole");
        Function layer = CNTKLib.ElementTimes(w, hole);
        Function[] clones = [.. new[] { ParameterCloningMethod.Share, ParameterCloningMethod.Clone, ParameterCloningMethod.Freeze }
            .Select(method => layer.Clone(method, new Dictionary<Variable, Variable> { [hole] = Input(2) }))];
        w.Value().SetValue(5f);
        Elements([5f, 10f, 1f, 2f, 1f, 2f], clones.SelectMany(Run));
        Elements([1, 1, 0], clones.Select(clone => clone.Parameters().Count));
        Elements([5f, 10f], Run(layer.ReplacePlaceholders(new Dictionary<Variable, Variable> { [hole] = Input(2) })));
    }

    public static void TheRestOfTheGraphIsReachable()
    {
        Variable x = CNTKLib.InputVariable(Shape(2), false, DataType.Float, "x");
        Function block = CNTKLib.ElementDivide(x, Weights(), "ratio").RootFunction;
        Equal(x, block.BlockArgumentsMapping()[0].second);
        block.GetCustomAttributes().Add("tag", new DictionaryValue("mine"));
        True(block.GetCustomAttributes().Contains("tag") && !new Variable().IsInitialized() && CNTKLib.AreEqual(x, x));
        True(new Variable(Shape(2), VariableKind.Input, DataType.Float, null, false, new AxisVector(), false, "y", "Y").IsInput);
        Equal(("Double", TraceLevel.Warning), (Utils.DataTypeName(DataType.Double), Utils.GetTraceLevel()));
    }

    private static IEnumerable<float> Run(Function model) =>
        Numbers<float>(Evaluate(model, model.Arguments[0], Value.CreateBatch(Shape(2), [1f, 2f], Cpu)), model);

    private static void InFolder(Action<string> check)
    {
        DirectoryInfo folder = Directory.CreateTempSubdirectory();
        try
        {
            check(folder.FullName);
        }
        finally
        {
            folder.Delete(true);
        }
    }
}
