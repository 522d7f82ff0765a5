// Fine-tunes a pretrained BERT model from ONNX to classify texts. fine_tuning.py is the same program in Python.

using System.Text.RegularExpressions;
using CNTK;
using Example = (int[] Tokens, int Label);

const string Usage = "usage: fine_tuning MODEL_FOLDER [CLASS_FILE CLASS_FILE ...]";
const int Epochs = 2;
const int MinibatchSize = 16;
const int MostTokens = 64;
const double LearningRate = 1e-4;
const string Output = "classifier.onnx";
string[] topics = ["computers", "education", "food", "law", "politics", "science", "sports"];
var device = DeviceDescriptor.UseDefaultDevice();

try
{
    FineTune();
    return 0;
}
catch (Exception error) when (error is ApplicationException or ArgumentException or IOException)
{
    Console.Error.WriteLine($"fine_tuning: {error.Message}");
    return 1;
}

void FineTune()
{
    if (args.Length is 0 or 2)
    {
        throw new ArgumentException(Usage);
    }

    string[] files = args.Length > 1 ? args[1..] : [.. topics.Select(topic => $"/usr/share/games/fortunes/{topic}")];
    var vocabulary = new Dictionary<string, int>();
    foreach (var (i, word) in File.ReadLines(Path.Combine(args[0], "vocab.txt")).Index())
    {
        vocabulary[word] = i;
    }

    Example[] examples = [.. files.SelectMany((file, label) => Texts(file).Select(text => (Tokens(text, vocabulary), label)))];
    Example[] heldOut = [.. examples.Where((_, i) => i % 5 == 0)];
    Example[] training = [.. examples.Where((_, i) => i % 5 != 0)];
    if (training.Length == 0)
    {
        throw new ArgumentException("the files have too few texts");
    }

    Console.WriteLine($"{training.Length} texts to train on and {heldOut.Length} held out, in {files.Length} classes");

    // The encoder's inputs are [length] and its output is [width x length], for any length.
    var encoder = Function.Load(Path.Combine(args[0], "onnx", "model.onnx"), device, ModelFormat.ONNX);
    var mask = encoder.Arguments.First(x => x.Name == "attention_mask");
    var states = CNTKLib.ElementTimes(encoder.Outputs[0], CNTKLib.ExpandDims(mask, new Axis(0)));
    var total = CNTKLib.ReduceSum(states, [new Axis(1)], false);
    var mean = CNTKLib.ElementDivide(total, CNTKLib.ReduceSum(mask, new Axis(0)));
    var weights = new Parameter(new[] { files.Length, mean.Output.Shape[0] }, DataType.Float, 0.0, device);
    var bias = new Parameter(new[] { files.Length }, DataType.Float, 0.0, device);
    var model = CNTKLib.Plus(CNTKLib.Times(weights, mean), bias, "scores");
    var label = Variable.InputVariable(new[] { files.Length }, DataType.Float, "label", [Axis.DefaultBatchAxis()]);
    var loss = CNTKLib.CrossEntropyWithSoftmax(model, label);

    // The new layer starts from nothing, so it learns faster than the pretrained ones.
    int steps = Epochs * training.Chunk(MinibatchSize).Count();
    Learner Learner(IEnumerable<Parameter> parameters, double rate) => CNTKLib.AdamWLearner(
        [.. parameters], CNTKLib.CosineSchedule(new TrainingParameterScheduleDouble(rate), steps, steps / 10));
    var trainer = Trainer.CreateTrainer(
        model, loss, null, [Learner(encoder.Parameters(), LearningRate), Learner([weights, bias], 30 * LearningRate)]);
    for (int epoch = 1; epoch <= Epochs; epoch++)
    {
        foreach (var batch in Minibatches(training, epoch))
        {
            trainer.TrainMinibatch(Values(loss, batch), false, device);
        }

        Console.WriteLine($"Epoch {epoch}: held-out accuracy {Accuracy(model, heldOut):F2}%");
    }

    model.Save(Output, ModelFormat.ONNX);
    var exported = Function.Load(Output, device, ModelFormat.ONNX);
    Console.WriteLine($"Wrote {Output}, whose held-out accuracy is {Accuracy(exported, heldOut):F2}%");
}

// A file has a text on each line, or between lines of a single %, as the files of `fortune` have.
IEnumerable<string> Texts(string path)
{
    string content = File.ReadAllText(path).Replace("\r\n", "\n", StringComparison.Ordinal);
    string separator = content.Contains("\n%\n", StringComparison.Ordinal) ? "\n%\n" : "\n";
    return content.Split(separator).Where(text => !string.IsNullOrWhiteSpace(text));
}

// BERT's uncased WordPiece: each word is cut into the longest pieces that the vocabulary has.
int[] Tokens(string text, Dictionary<string, int> vocabulary)
{
    // String.Normalize would find all accents, but it needs ICU, which this program does without.
    const string Accented = "àáâãäåçèéêëìíîïñòóôõöùúûüýÿ", Bare = "aaaaaaceeeeiiiinooooouuuuyy";
    string lower = Regex.Replace(text.ToLowerInvariant(), @"\p{Mn}", "");
    string plain = string.Concat(lower.Select(c => Accented.IndexOf(c, StringComparison.Ordinal) is int i and >= 0 ? Bare[i] : c));
    List<int> found = [vocabulary["[CLS]"]];
    foreach (string word in Regex.Matches(plain, @"[\p{L}\p{N}]+|[^\s\x00-\x1f]\p{Cs}?").Select(match => match.Value))
    {
        List<int> pieces = [];
        int start = 0, end = Math.Min(word.Length, 100);
        while (start < end)
        {
            if (vocabulary.TryGetValue((start > 0 ? "##" : "") + word[start..end], out int piece))
            {
                pieces.Add(piece);
                (start, end) = (end, Math.Min(word.Length, 100));
            }
            else
            {
                end--;
            }
        }

        found.AddRange(start == word.Length ? pieces : [vocabulary["[UNK]"]]);
    }

    return [.. found.Take(MostTokens - 1), vocabulary["[SEP]"]];
}

// Shuffled, but each of texts of similar lengths, so that little of it is padding.
IEnumerable<Example[]> Minibatches(Example[] examples, int seed)
{
    uint Scrambled(int i) => (uint)((i + 1) * (2654435761L + (81006L * seed)));
    var order = Enumerable.Range(0, examples.Length).OrderBy(i => examples[i].Tokens.Length / 8).ThenBy(Scrambled);
    var batches = order.Select(i => examples[i]).Chunk(MinibatchSize).Index();
    return batches.OrderBy(batch => Scrambled(batch.Index * MinibatchSize)).Select(batch => batch.Item);
}

Dictionary<Variable, Value> Values(Function function, Example[] batch)
{
    int longest = batch.Max(example => example.Tokens.Length);
    return function.Arguments.ToDictionary(x => x, x =>
    {
        string name = x.Name;
        int size = name == "label" ? x.Shape[0] : longest;
        float[] data = new float[size * batch.Length];  // which is all that token_type_ids needs
        foreach (var (row, (ids, label)) in batch.Index())
        {
            if (name == "label")
            {
                data[(row * size) + label] = 1;
            }
            else if (name is "input_ids" or "attention_mask")
            {
                ids.Select(id => name == "input_ids" ? id : 1f).ToArray().CopyTo(data, row * size);
            }
        }

        return Value.CreateBatch(new[] { size }, data, device);
    });
}

double Accuracy(Function model, Example[] examples)
{
    int right = 0;
    foreach (var batch in Minibatches(examples, 0))
    {
        var outputs = new Dictionary<Variable, Value?> { [model.Output] = null };
        model.Evaluate(Values(model, batch), outputs!, device);
        var scores = outputs[model.Output]!.GetDenseData<float>(model.Output);
        right += scores.Zip(batch).Count(pair => pair.First.IndexOf(pair.First.Max()) == pair.Second.Label);
    }

    return 100.0 * right / examples.Length;
}
