// Learn a text's next character with an LSTM, then write more. language_model.py is the same program in Python.

using System.IO.Compression;
using System.Text;
using CNTK;
using CNTK.Bridge;

const string Usage = "usage: language_model [CORPUS [STEPS]]";
string speeches = Path.Combine(AppContext.BaseDirectory, "state-of-the-union.txt.gz");
const int Units = 128;
const int PieceLength = 2000; // the state is carried this far
const uint TruncationLength = 50; // and gradients this far
const uint Lanes = 32;
const double Temperature = 0.6; // below 1, it prefers the likelier characters
const int PromptLength = 40;
const int GeneratedLength = 400;
var device = DeviceDescriptor.UseDefaultDevice();

try
{
    Run();
    return 0;
}
catch (Exception failure) when (failure is ApplicationException or ArgumentException or IOException or UnauthorizedAccessException)
{
    Console.Error.WriteLine($"language_model: {failure.Message}");
    return 1;
}

void Run()
{
    string corpus = args.ElementAtOrDefault(0) ?? speeches;
    if (args.Length > 2 || !int.TryParse(args.ElementAtOrDefault(1) ?? "3000", out int steps) || steps < 1)
    {
        throw new ArgumentException(Usage);
    }

    int[] characters = ReadText(corpus);
    if (characters.Length <= TruncationLength)
    {
        throw new ArgumentException($"{corpus} needs more than {TruncationLength} characters");
    }

    int[] alphabet = [.. characters.Distinct().Order()];
    int[] text = Array.ConvertAll(characters, code => Array.BinarySearch(alphabet, code));
    Console.WriteLine($"{text.Length} characters of {alphabet.Length} kinds; training on {device.AsString()}");

    var character = Variable.InputVariable(new[] { alphabet.Length }, DataType.Float, "character", isSparse: true);
    var model = Linear(Lstm(character), alphabet.Length);
    Train(model, text, steps);
    var written = Generate(model, text[..PromptLength]);
    Console.WriteLine($"\n{string.Concat(written.Select(index => char.ConvertFromUtf32(alphabet[index])))}");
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
    var gates = CNTKLib.Plus(Linear(x, 4 * Units), Linear(lastH, 4 * Units));

    Function Gate(int number) => CNTKLib.Slice(gates, [new Axis(0)], [number * Units], [(number + 1) * Units]);

    var kept = CNTKLib.ElementTimes(CNTKLib.Sigmoid(Gate(0)), lastC);
    var added = CNTKLib.ElementTimes(CNTKLib.Sigmoid(Gate(1)), CNTKLib.Tanh(Gate(2)));
    var c = CNTKLib.Plus(kept, added);
    var h = CNTKLib.ElementTimes(CNTKLib.Sigmoid(Gate(3)), CNTKLib.Tanh(c));
    return h.ReplacePlaceholders(new Dictionary<Variable, Variable> { [lastH] = CNTKLib.PastValue(h), [lastC] = CNTKLib.PastValue(c) });
}

void Train(Function model, int[] text, int steps)
{
    var (character, kinds) = (model.Arguments[0], model.Output.Shape[0]);
    var following = Variable.InputVariable(new[] { kinds }, DataType.Float, "following", isSparse: true);
    var loss = CNTKLib.CrossEntropyWithSoftmax(model, following);
    var (rate, momentum) = (new TrainingParameterScheduleDouble(0.01, 1), new TrainingParameterScheduleDouble(0.9));
    var learner = CNTKLib.AdamLearner(new ParameterVector(model.Parameters().ToList()), rate, momentum);
    var trainer = Trainer.CreateTrainer(model, loss, loss, [learner]);

    Value Pieces(int[] indices)
    {
        var sequences = indices.Chunk(PieceLength);
        return Value.CreateBatchOfSequences<float>(kinds, sequences, DeviceDescriptor.CPUDevice);
    }

    // Each lane of a minibatch resumes its piece where the minibatch before cut it.
    var streams = new Dictionary<string, Value> { ["character"] = Pieces(text[..^1]), ["following"] = Pieces(text[1..]) };
    var source = new ArrayMinibatchSource(streams, truncationLength: TruncationLength);
    var (inputs, targets) = (source.StreamInfo("character"), source.StreamInfo("following"));
    for (int step = 1; step <= steps; step++)
    {
        var minibatch = source.GetNextMinibatch(Lanes * TruncationLength, device);
        trainer.TrainMinibatch(new Dictionary<Variable, MinibatchData> { [character] = minibatch[inputs], [following] = minibatch[targets] }, device);
        if (step == 1 || step % 250 == 0 || step == steps)
        {
            Console.WriteLine($"Step {step}: loss {trainer.PreviousMinibatchLossAverage():F4}");
        }
    }
}

List<int> Generate(Function model, int[] prompt)
{
    // The largest score after adding Gumbel noise is a draw from the softmax.
    var (character, kinds) = (model.Arguments[0], model.Output.Shape[0]);
    var noise = CNTKLib.GumbelRandomLike(model, 0, Temperature, 1);
    var choice = CNTKLib.Argmax(CNTKLib.Plus(model, noise), new Axis(0));
    var (written, fresh) = (prompt.ToList(), prompt);
    for (int step = 0; step < GeneratedLength; step++)
    {
        // Only the first call starts a sequence. The others continue from its state.
        var outputs = new Dictionary<Variable, Value> { [choice.Output] = null! };
        choice.Evaluate(new Dictionary<Variable, Value> { [character] = Value.CreateSequence<float>(kinds, fresh, step == 0, device) }, outputs, device);
        fresh = [(int)outputs[choice.Output].GetDenseData<float>(choice.Output)[0][^1]];
        written.Add(fresh[0]);
    }

    return written;
}

// Returns the code points of a UTF-8 file, plain or .gz.
static int[] ReadText(string path)
{
    try
    {
        using Stream file = File.OpenRead(path);
        using var bytes = path.EndsWith(".gz", StringComparison.Ordinal) ? new GZipStream(file, CompressionMode.Decompress) : file;
        using var reader = new StreamReader(bytes, new UTF8Encoding(true, throwOnInvalidBytes: true), false);
        return [.. reader.ReadToEnd().EnumerateRunes().Select(rune => rune.Value)];
    }
    catch (Exception error) when (error is DecoderFallbackException or InvalidDataException)
    {
        throw new ArgumentException($"{path} is not UTF-8 text, plain or .gz", error);
    }
}
