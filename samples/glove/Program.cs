// Train GloVe word vectors on a text file. `cntk-bridge glove` is the same program in Python.

using CNTK;
using CNTK.Bridge;

const double LearningRate = 0.2;
const double StartingScale = 0.1;
string[] exampleWords = ["navy", "france", "money", "water", "school", "three"];

try
{
    Train(Options.Parse(args));
    return 0;
}
catch (Exception error) when (error is ApplicationException or ArgumentException)
{
    Console.Error.WriteLine($"glove: {error.Message}");
    return 1;
}

void Train(Options options)
{
    var device = ChooseDevice(options.Device);
    WordVectors.CheckOutput(options.Output, options.Corpus);

    // Count which words stand near which.
    var vocabulary = new Vocabulary(options.Corpus, options.MinCount);
    var source = new CooccurrenceMinibatchSource(options.Corpus, vocabulary, options.Window, (ulong)options.Epochs);
    int words = vocabulary.Count;
    Console.WriteLine($"{words:N0} words and {source.PairCount:N0} pairs; training on {device.AsString()}");

    // Each word has a vector and a bias as a row of the matrix, and again as a column.
    int[] shape = [options.Dim, words];
    var rowVectors = new Parameter(shape, DataType.Float, CNTKLib.UniformInitializer(StartingScale, 1), device);
    var columnVectors = new Parameter(shape, DataType.Float, CNTKLib.UniformInitializer(StartingScale, 2), device);
    var rowBiases = new Parameter(new[] { 1, words }, DataType.Float, 0.0, device);
    var columnBiases = new Parameter(new[] { 1, words }, DataType.Float, 0.0, device);

    // Together they predict the logarithm of the pair's count. A product with a one-hot picks one word.
    int[] oneNumber = [1];
    var row = Variable.InputVariable(oneNumber, DataType.Float, "row");
    var column = Variable.InputVariable(oneNumber, DataType.Float, "column");
    var count = Variable.InputVariable(oneNumber, DataType.Float, "count");
    var rowHot = CNTKLib.OneHotOp(row, (uint)words, true, new Axis(0));
    var columnHot = CNTKLib.OneHotOp(column, (uint)words, true, new Axis(0));
    var rowVector = CNTKLib.Times(rowVectors, rowHot);
    var columnVector = CNTKLib.Times(columnVectors, columnHot);
    var product = CNTKLib.ReduceSum(CNTKLib.ElementTimes(rowVector, columnVector), new Axis(0));
    var biases = CNTKLib.Plus(CNTKLib.Times(rowBiases, rowHot), CNTKLib.Times(columnBiases, columnHot));
    var prediction = CNTKLib.Plus(product, biases);

    // The loss is the squared error, with less weight for rare pairs: min(1, (count / xMax) ^ 0.75).
    var one = Constant.Scalar(DataType.Float, 1.0, device);
    var alpha = Constant.Scalar(DataType.Float, 0.75, device);
    var xMax = Constant.Scalar(DataType.Float, options.XMax, device);
    var weight = CNTKLib.ElementMin(one, CNTKLib.Pow(CNTKLib.ElementDivide(count, xMax), alpha), "weight");
    var loss = CNTKLib.ElementTimes(weight, CNTKLib.Square(CNTKLib.Minus(prediction, CNTKLib.Log(count))));

    // Plain AdaGrad, with a rate per sample and no average multiplier.
    var rate = new TrainingParameterScheduleDouble(LearningRate, 1);
    var learner = CNTKLib.AdaGradLearner(new ParameterVector(loss.Parameters().ToList()), rate, false);
    var trainer = Trainer.CreateTrainer(prediction, loss, loss, [learner]);

    // Large minibatches are quick, but a small corpus needs small ones to get enough updates.
    uint minibatchSize = (uint)Math.Clamp(source.PairCount / 100, 64, 262_144);
    var (rows, columns, counts) = (source.StreamInfo("row"), source.StreamInfo("column"), source.StreamInfo("count"));
    var progress = new ProgressBar(trainer, source.PairCount * options.Epochs, "pairs");
    while (source.GetNextMinibatch(minibatchSize, device) is { Count: > 0 } minibatch)
    {
        var arguments = new Dictionary<Variable, MinibatchData>
        {
            [row] = minibatch[rows],
            [column] = minibatch[columns],
            [count] = minibatch[counts],
        };
        trainer.TrainMinibatch(arguments, device);
        progress.Update();
    }

    progress.Close();

    // A word's vector is the sum of its two.
    var vectors = new WordVectors(vocabulary, rowVectors.Value(), columnVectors.Value());
    vectors.Save(options.Output);
    Console.WriteLine($"Wrote {options.Output}. Nearest neighbours:");
    var examples = exampleWords.Where(vocabulary.Contains).ToList();
    foreach (string word in examples.Count > 0 ? examples : Enumerable.Range(0, words).Take(5).Select(vocabulary.Word))
    {
        Console.WriteLine($"  {word}: {string.Join(", ", vectors.Nearest(word, 6))}");
    }
}

static DeviceDescriptor ChooseDevice(string? name) => name switch
{
    null => DeviceDescriptor.UseDefaultDevice(),
    "gpu" => DeviceDescriptor.GPUDevice(0),
    _ => DeviceDescriptor.CPUDevice,
};
