using CNTK.Bridge;

namespace Checks;

internal static class ReaderChecks
{
    private const string Sequences = "0 |x 1 |y 1:1\n0 |x 2\n1 |x 3 |y 0:1\n2 |x 4 |y 1:1\n2 |x 5\n2 |x 6\n";

    // Two pixels, red and blue.
    private const string Bitmap = "Qk0+AAAAAAAAADYAAAAoAAAAAgAAAAEAAAABABgAAAAAAAgAAADEDgAAxA4AAAAAAAAAAAAAAAD//wAAAAA=";

    // A CBF file whose stream x has one sequence: 5, 7.
    private const string Binary = "bmliX2t0bmMBAAAAAgAAAAIAAAAAAKBAAADgQG5pYl9rdG5jAQAAAAEAAAAAAQAAAHgAAQAAAAwAAAAAAAAAAQAAAAIAAAAcAAAAAAAAAA==";

    private static StreamConfiguration[] Streams => [new("features", 1, false, "x"), new("y", 2, isSparse: true)];

    public static void ATextFileComesInWholeSequences()
    {
        using var file = new TextFile(Sequences);
        using MinibatchSource source = MinibatchSource.TextFormatMinibatchSource(file.Path, Streams, MinibatchSource.FullDataSweep, false);
        StreamInformation features = source.StreamInfo("features");
        Equal(features, source.StreamInfo(Input(1)));
        Equal(StorageFormat.SparseCSC, source.StreamInfo("y").m_storageFormat);
        MinibatchData first = source.GetNextMinibatch(4, Cpu)[features], second = source.GetNextMinibatch(1, 0, Cpu)[features];
        Equal((2u, 3u, false, true), (first.numberOfSequences, first.numberOfSamples, first.sweepEnd, second.sweepEnd));
        Elements([1f, 2, 3], Numbers<float>(first.data, Input(1)));
        True(source.GetNextMinibatch(4).empty());
    }

    public static void ATrainerTakesAMinibatch()
    {
        using var file = new TextFile(Sequences);
        using MinibatchSource source = MinibatchSource.TextFormatMinibatchSource(file.Path, Streams);
        Variable x = Input(1);
        Trainer trainer = Fit(Weights(value: 0, size: 1), x, 0.01);
        trainer.TrainMinibatch(new Dictionary<Variable, MinibatchData> { [x] = source.GetNextMinibatch(6, Cpu)[source.StreamInfo(x)] }, Cpu);
        Equal(91, Math.Round(trainer.PreviousMinibatchLossAverage() * 6));
    }

    public static void AConfigurationCutsLanesAndThePositionIsRestored()
    {
        using var file = new TextFile(Sequences);
        CNTKDictionary text = CNTKLib.CTFDeserializer(file.Path, new StreamConfigurationVector { Streams[0] });
        var config = new MinibatchSourceConfig([text]) { MaxSweeps = 2, randomizationWindowInChunks = 0, truncationLength = 4 };
        Equal((MinibatchSource.InfinitelyRepeat, 2u, 1), (config.MaxSamples, config.maxSweeps, config.deserializers.Count));
        using MinibatchSource source = CNTKLib.CreateCompositeMinibatchSource(config), other = CNTKLib.CreateCompositeMinibatchSource(config);
        Elements([2, 3, 6], source.GetNextMinibatch(4, Cpu)[source.StreamInfo("features")].data.Layout.Sequences.Select(x => x.End));
        other.RestoreFromCheckpoint(source.GetCheckpointState());
        Elements([5f, 6, 1, 2], Next(other, "features", 4));
    }

    public static void ImagesAreTransformed()
    {
        using var file = new TextFile($"1\t{Bitmap}\n");
        CNTKDictionary crop = CNTKLib.ReaderCrop(
            "center", Tuple.Create(2, 1), Tuple.Create(0f, 0f), Tuple.Create(0f, 0f), Tuple.Create(1f, 1f), "none");
        var transforms = new DictionaryVector { crop, CNTKLib.ReaderScale(4, 1, 3, "nearest"), CNTKLib.ReaderColor() };
        var config = new MinibatchSourceConfig([CNTKLib.Base64ImageDeserializer(file.Path, "y", 2, "x", transforms)]);
        using MinibatchSource source = CNTKLib.CreateCompositeMinibatchSource(config);
        Equal(Shape(4, 1, 3), source.StreamInfo("x").m_sampleLayout);
        Elements([0f, 0, 255, 255, 0, 0, 0, 0, 255, 255, 0, 0], Next(source, "x", 1));
    }

    public static void KeysAddedToDictionariesAreHonoured()
    {
        using var file = new TextFile($"1\t{Bitmap}\n");
        CNTKDictionary crop = CNTKLib.ReaderCrop();
        crop.Add("hflip", new DictionaryValue(true));
        crop.Add("seed", new DictionaryValue(1));
        CNTKDictionary images = CNTKLib.Base64ImageDeserializer(file.Path, "y", 2, "x", new DictionaryVector { crop });
        images.Add("grayscale", new DictionaryValue(true));
        using MinibatchSource source = CNTKLib.CreateCompositeMinibatchSource(new MinibatchSourceConfig([images]));
        Elements([29f, 76], Next(source, "x", 1));
    }

    public static void ABinaryFileIsReadUnderANewName()
    {
        using var file = new TextFile("");
        File.WriteAllBytes(file.Path, Convert.FromBase64String(Binary));
        CNTKDictionary binary = CNTKLib.CBFDeserializer(file.Path, new StreamConfigurationVector { Streams[0] });
        using MinibatchSource source = CNTKLib.CreateCompositeMinibatchSource(new MinibatchSourceConfig([binary]));
        Elements([5f, 7], Next(source, "features", 1));
    }

    public static void ValuesAreDealtOutToWorkers()
    {
        var streams = new Dictionary<string, Value> { ["x"] = Value.CreateBatch(Shape(1), new float[] { 1, 2, 3, 4, 5 }, Cpu) };
        using var source = new ArrayMinibatchSource(streams, maxSweeps: 1, randomize: false);
        Elements([2f, 4], Numbers<float>(source.GetNextMinibatch(0, 4, 2, 1, Cpu)[source.StreamInfo("x")].data, Input(1)));
        using var endless = new ArrayMinibatchSource(streams);
        True(endless.IsInfinite());
    }

    public static void MeansFillTheCallersMap()
    {
        using var file = new TextFile("|x 1\n|x 5\n");
        using MinibatchSource source = MinibatchSource.TextFormatMinibatchSource(file.Path, [Streams[0]], MinibatchSource.FullDataSweep);
        StreamInformation features = source.StreamInfo("features");
        var results = new Dictionary<StreamInformation, Tuple<NDArrayView?, NDArrayView?>> { [features] = new(null, null) };
        MinibatchSource.ComputeInputPerDimMeansAndInvStdDevs(source, results, Cpu);
        Elements([3f], Numbers<float>(new Value(results[features].Item1), Input(1)));
        Elements([0.5f], Numbers<float>(new Value(results[features].Item2), Input(1)));
    }

    public static void ErrorsSayWhatIsWrong()
    {
        using var file = new TextFile("|x 1 |y\n|x 2,5 |y\n");
        using MinibatchSource source = MinibatchSource.TextFormatMinibatchSource(file.Path, Streams);
        string message = Throws<ArgumentOutOfRangeException>(() => source.GetNextMinibatch(1)).Message;
        True(message.Contains("line 2, stream 'x': expected a number, found '2,5'", StringComparison.Ordinal));
        Throws<NotSupportedException>(() => CNTKLib.HTKFeatureDeserializer([]));
    }

    private static IEnumerable<float> Next(MinibatchSource source, string name, uint size)
    {
        StreamInformation stream = source.StreamInfo(name);
        return Numbers<float>(source.GetNextMinibatch(size, Cpu)[stream].data, Variable.InputVariable(stream.m_sampleLayout, DataType.Float));
    }

    private sealed class TextFile : IDisposable
    {
        public TextFile(string text) => File.WriteAllText(Path, text);

        public string Path { get; } = System.IO.Path.GetTempFileName();

        public void Dispose() => File.Delete(Path);
    }
}
