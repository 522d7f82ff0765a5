// Classify the sequences of a CTF file with an LSTM. sequence_classifier.py is the same program in Python.

using CNTK;

const string Usage = "usage: sequence_classifier [TRAINING.ctf TEST.ctf sparse|dense INPUTS CLASSES]";
const int EmbeddingSize = 32;
const int Units = 32;
const int Epochs = 50;
const uint MinibatchSize = 200; // samples: as many whole sequences as fit
var device = DeviceDescriptor.UseDefaultDevice();

try
{
    Run();
    return 0;
}
catch (Exception failure) when (failure is ApplicationException or ArgumentException or IOException or UnauthorizedAccessException)
{
    Console.Error.WriteLine($"sequence_classifier: {failure.Message}");
    return 1;
}

void Run()
{
    if (args.Length == 0)
    {
        args = [Generate("generated-training.ctf", 1), Generate("generated-test.ctf", 2), "sparse", "12", "3"];
        Console.WriteLine($"No files were given, so the data is generated, in {args[0]} and {args[1]}.");
    }

    if (args is not [_, _, "sparse" or "dense", _, _] || !int.TryParse(args[3], out int inputs) || !int.TryParse(args[4], out int classes))
    {
        throw new ArgumentException(Usage);
    }

    bool isSparse = args[2] == "sparse";

    // A sequence has a sample of x for each step, and one of y, a one-hot.
    StreamConfigurationVector streams = [new StreamConfiguration("x", inputs, isSparse), new StreamConfiguration("y", classes)];
    var (training, test) = (OpenSource(args[0], streams, Epochs), OpenSource(args[1], streams, 1));
    var x = Variable.InputVariable(new[] { inputs }, DataType.Float, "x", isSparse: isSparse);
    var y = Variable.InputVariable(new[] { classes }, DataType.Float, "y", [Axis.DefaultBatchAxis()]);

    // The LSTM's last state decides the class.
    var states = Lstm(Linear(x, EmbeddingSize));
    var model = Linear(CNTKLib.SequenceLast(states), classes);
    var loss = CNTKLib.CrossEntropyWithSoftmax(model, y);
    var error = CNTKLib.ClassificationError(model, y);

    var (rate, momentum) = (new TrainingParameterScheduleDouble(0.005, 1), new TrainingParameterScheduleDouble(0.9));
    var learner = CNTKLib.AdamLearner(new ParameterVector(model.Parameters().ToList()), rate, momentum);
    var trainer = Trainer.CreateTrainer(model, loss, error, [learner]);
    var (xs, ys, epoch) = (training.StreamInfo("x"), training.StreamInfo("y"), 0);
    while (training.GetNextMinibatch(MinibatchSize, device) is { Count: > 0 } minibatch)
    {
        trainer.TrainMinibatch(new Dictionary<Variable, MinibatchData> { [x] = minibatch[xs], [y] = minibatch[ys] }, device);
        if (minibatch[xs].sweepEnd)
        {
            epoch++;
            Console.WriteLine($"Epoch {epoch}: the last minibatch's loss is {trainer.PreviousMinibatchLossAverage():F4}");
        }
    }

    (xs, ys, double wrong, uint count) = (test.StreamInfo("x"), test.StreamInfo("y"), 0, 0);
    while (test.GetNextMinibatch(MinibatchSize, device) is { Count: > 0 } minibatch)
    {
        uint sequences = minibatch[ys].numberOfSequences;
        wrong += sequences * trainer.TestMinibatch(new UnorderedMapVariableMinibatchData { [x] = minibatch[xs], [y] = minibatch[ys] }, device);
        count += sequences;
    }

    Console.WriteLine($"Test accuracy: {100 * (1 - (wrong / count)):F2}% of {count} sequences");
}

static MinibatchSource OpenSource(string path, StreamConfigurationVector streams, ulong sweeps)
{
    var config = new MinibatchSourceConfig(new[] { CNTKLib.CTFDeserializer(path, streams) });
    config.MaxSweeps = sweeps;
    return CNTKLib.CreateCompositeMinibatchSource(config);
}

Function Linear(Variable x, int outputs)
{
    var weights = new Parameter(new[] { outputs, x.Shape[0] }, DataType.Float, CNTKLib.GlorotUniformInitializer(), device);
    return CNTKLib.Plus(CNTKLib.Times(weights, x), new Parameter(new[] { outputs }, DataType.Float, 0.0, device));
}

Function Lstm(Variable x)
{
    // Placeholders stand for the previous step's state until the cell exists.
    var lastH = Variable.PlaceholderVariable(new[] { Units }, x.DynamicAxes);
    var lastC = Variable.PlaceholderVariable(new[] { Units }, x.DynamicAxes);

    Function Gate() => CNTKLib.Plus(Linear(x, Units), Linear(lastH, Units));

    var kept = CNTKLib.ElementTimes(CNTKLib.Sigmoid(Gate()), lastC);
    var added = CNTKLib.ElementTimes(CNTKLib.Sigmoid(Gate()), CNTKLib.Tanh(Gate()));
    var c = CNTKLib.Plus(kept, added);
    var h = CNTKLib.ElementTimes(CNTKLib.Sigmoid(Gate()), CNTKLib.Tanh(c));
    return h.ReplacePlaceholders(new Dictionary<Variable, Variable> { [lastH] = CNTKLib.PastValue(h), [lastC] = CNTKLib.PastValue(c) });
}

// Writes sequences of 1 to 10 random words. The first word sets the class, so it must be remembered.
string Generate(string path, uint seed)
{
    var numbers = new Value(NDArrayView.RandomUniform<float>(new[] { 10, 1, 300 }, 0, 11.99, seed, device));
    var lines = new List<string>();
    foreach (var (number, words) in numbers.GetDenseData<float>(Variable.InputVariable(new[] { 10 }, DataType.Float)).Index())
    {
        string oneHot = new[] { "1 0 0", "0 1 0", "0 0 1" }[(int)words[0] % 3];
        lines.Add($"{number} |x {(int)words[0]}:1 |y {oneHot}");
        lines.AddRange(words.Skip(1).Take(number % 10).Select(word => $"{number} |x {(int)word}:1"));
    }

    File.WriteAllLines(path, lines);
    return path;
}
