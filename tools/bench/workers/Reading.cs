using System.Text.Json;
using CNTK;
using CNTK.Bridge;

/// <summary>A reader's job, as Reading.write_job left it. reading.py is the same in Python, and describes the result.</summary>
internal sealed class Reading(JsonElement job, DeviceDescriptor device)
{
    private readonly (string Name, int Dimension, bool Sparse)[] streams =
        [.. job.GetProperty("streams").EnumerateArray().Select(x => (x[0].GetString()!, x[1].GetInt32(), x[2].GetBoolean()))];

    private MinibatchSource? kept;
    private double? result;

    public int Step(int number) => Sweep(job.GetProperty("later").GetBoolean() ? kept ??= Open(1 << 30) : Open(1)).Count();

    public double Result(int minibatches) => result ??= Products();

    private IEnumerable<UnorderedMapStreamInformationMinibatchData> Sweep(MinibatchSource source)
    {
        var (stream, size) = (source.StreamInfo(streams[0].Name), (uint)Number("batch_size"));
        UnorderedMapStreamInformationMinibatchData minibatch;
        do
        {
            yield return minibatch = source.GetNextMinibatch(size, device);
        }
        while (!minibatch[stream].sweepEnd);
    }

    private MinibatchSource Open(ulong sweeps)
    {
        string path = Text("path");
        if (Text("kind") == "words")
        {
            return new CooccurrenceMinibatchSource(path, new Vocabulary(path, Number("min_count")), Number("window"), sweeps);
        }

        CNTKDictionary file = Text("kind") switch
        {
            "ctf" => TextFile(path),
            "cbf" => CNTKLib.CBFDeserializer(path),
            _ => Images(path),
        };
        var config = new MinibatchSourceConfig([file]) { MaxSweeps = sweeps };
        if (job.TryGetProperty("window", out JsonElement window))
        {
            config.randomizationWindowInChunks = window.GetUInt32();
        }

        return CNTKLib.CreateCompositeMinibatchSource(config);
    }

    private CNTKDictionary TextFile(string path) => CNTKLib.CTFDeserializer(
        path, new StreamConfigurationVector(streams.Select(x => new StreamConfiguration(x.Name, x.Dimension, x.Sparse)).ToArray()));

    private CNTKDictionary Images(string path)
    {
        CNTKDictionary crop = CNTKLib.ReaderCrop(
            "randomside", Tuple.Create(0, 0), Tuple.Create(0.8f, 1f), Tuple.Create(0f, 0f), Tuple.Create(1f, 1f), "uniratio");
        CNTKDictionary[] transforms = [crop, CNTKLib.ReaderScale(Number("side"), Number("side"), 3), CNTKLib.ReaderMean(Text("mean"))];
        return CNTKLib.ImageDeserializer(path, "y", (uint)streams[1].Dimension, "x", transforms);
    }

    private double Products()
    {
        MinibatchSource source = Open(1);
        var inputs = new Dictionary<Variable, StreamInformation>();
        var sums = new List<Function>();
        foreach (var (name, size, sparse) in streams)
        {
            NDShape shape = source.StreamInfo(name).m_sampleLayout;
            var x = Variable.InputVariable(shape, DataType.Float, name, [new Axis(name), Axis.DefaultBatchAxis()], sparse);
            float[] ramp = [.. Enumerable.Range(1, size).Select(i => (float)i / size)];
            var weights = new Constant(new NDArrayView(shape.Dimensions.Prepend(1).ToArray(), ramp, device).DeepClone());
            inputs[x] = source.StreamInfo(name);
            sums.Add(CNTKLib.SequenceReduceSum(CNTKLib.Times(weights, x)));
        }

        Function model = CNTKLib.ReduceSum(sums.Aggregate((a, b) => CNTKLib.ElementTimes(a, b)), Axis.AllAxes());
        return Sweep(source).Sum(minibatch =>
        {
            var outputs = new Dictionary<Variable, Value> { [model.Output] = null! };
            model.Evaluate(inputs.ToDictionary(x => x.Key, x => minibatch[x.Value].data), outputs, device);
            return (double)outputs[model.Output].GetDenseData<float>(model.Output)[0][0];
        });
    }

    private int Number(string name) => job.GetProperty(name).GetInt32();

    private string Text(string name) => job.GetProperty(name).GetString()!;
}
