namespace Checks;

internal static class DataChecks
{
    public static void ABatchAndACloneOfAViewCopyTheCallersData()
    {
        float[] data = [1, 2, 3, 4];
        Value value = Value.CreateBatch(Shape(2), data, Cpu);
        var w = new Parameter(new NDArrayView(Shape(4), data, Cpu).DeepClone());
        Array.Clear(data);
        IList<IList<float>> sequences = value.GetDenseData<float>(Input(2));
        Equal(2, sequences.Count);
        Elements([1f, 2f], sequences[0]);
        Elements([3f, 4f], sequences[1]);
        Elements([1f, 2f, 3f, 4f], Numbers(w));
    }

    public static void AnyEnumerableIsData()
    {
        Variable x = Input(1);
        Elements([1f, 2f], Numbers<float>(Value.CreateBatch(Shape(1), new List<float> { 1, 2 }, Cpu), x));
        Elements([1f, 2f], Numbers<float>(Value.CreateBatch(Shape(1), Enumerable.Range(1, 2).Select(i => (float)i), Cpu), x));
        Elements([2f, 3f], Numbers<float>(Value.CreateBatch<float>(Shape(1), [1, 2, 3, 4], 1, 2, Cpu), x));
    }

    public static void DoublesKeepTheirPrecision()
    {
        Variable x = Variable.InputVariable(Shape(1), DataType.Double);
        Function twice = x + x;
        Value result = Evaluate(twice, x, Value.CreateBatch(Shape(1), [Math.PI], Cpu));
        Elements([Math.Tau], Numbers<double>(result, twice));
    }

    public static void AReusedBufferIsReadAfresh()
    {
        float[] buffer = [1];
        Value first = Value.CreateBatch(Shape(1), buffer, Cpu);
        buffer[0] = 2;
        Value second = Value.CreateBatch(Shape(1), buffer, Cpu);
        Elements([1f, 2f], new[] { first, second }.SelectMany(value => Numbers<float>(value, Input(1))));
    }

    public static void ArraysThatTakeOverAnAddressKeepTheirOwnLengthAndType()
    {
        for (int length = 1; length <= 20; length++)
        {
            GC.Collect();
            float[] singles = [.. Enumerable.Repeat(0.5f, length)];
            Elements(singles, Numbers<float>(Value.CreateBatch(Shape(1), singles, Cpu), Input(1)));
            GC.Collect();
            double[] doubles = [.. Enumerable.Repeat(0.1, length)];
            Elements(doubles, Numbers<double>(Value.CreateBatch(Shape(1), doubles, Cpu), Input(1)));
        }
    }

    public static void TestMinibatchFillsTheOutputsToFetch()
    {
        Variable x = Input(1);
        Function square = CNTKLib.Square(x);
        var outputs = new UnorderedMapVariableValuePtr { { square, null } };
        var arguments = new UnorderedMapVariableValuePtr { { x, Value.CreateBatch(Shape(1), [1f, 3f], Cpu) } };
        Equal(5.0, CNTKLib.CreateEvaluator(square).TestMinibatch(arguments, outputs, Cpu));
        Elements([1f, 9f], Numbers<float>(outputs[square], square));
    }

    public static void ASourcesMinibatchIsAMapByStream()
    {
        string path = Path.GetTempFileName();
        File.WriteAllText(path, "größe b\n");
        var vocabulary = new CNTK.Bridge.Vocabulary(path, 1);
        MinibatchSource source = new CNTK.Bridge.CooccurrenceMinibatchSource(path, vocabulary, 1, maxSweeps: 1);
        File.Delete(path);
        True(vocabulary.Contains("größe"));
        MinibatchData counts = source.GetNextMinibatch(10, Cpu)[source.StreamInfo("count")];
        Equal((2u, true), (counts.numberOfSamples, counts.sweepEnd));
        Elements([1f, 1f], Numbers<float>(counts.data, Input(1)));
        True(source.GetNextMinibatch(10, Cpu).empty());
    }

    public static void ATrainerUpdatesItsParameter()
    {
        Parameter w = Weights(value: 1);
        Variable x = Input(2);
        Trainer trainer = Fit(w, x, 0.25);
        True(trainer.TrainMinibatch(new Dictionary<Variable, Value> { [x] = Value.CreateBatch(Shape(2), [3f, 5f], Cpu) }, false, Cpu));
        Equal((20.0, 1u), (trainer.PreviousMinibatchLossAverage(), trainer.PreviousMinibatchSampleCount()));
        Elements([2f, 3f], Numbers(w));
    }
}
