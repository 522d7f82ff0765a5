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
    var communicator = options.Mpi ? CNTKLib.MPICommunicator() : null;
    int workers = communicator?.Workers().Count ?? 1;
    int rank = communicator?.CurrentWorker().m_globalRank ?? 0;
    var device = ChooseDevice(options.Device, communicator?.CurrentWorker().m_localRank ?? 0);
    long SumOverWorkers(long number) => communicator is null ? number : (long)communicator.Sum([number])[0];

    if (rank == 0)
    {
        foreach (string path in new[] { options.Output, options.Checkpoint }.OfType<string>())
        {
            WordVectors.CheckOutput(path, options.Corpus);
        }
    }

    // Count which words stand near which. Each worker counts its own share of the pairs.
    var vocabulary = new Vocabulary(options.Corpus, options.MinCount);
    ulong endless = MinibatchSource.InfinitelyRepeat;
    var source = new CooccurrenceMinibatchSource(options.Corpus, vocabulary, options.Window, endless, 0, endless, workers, rank);
    int words = vocabulary.Count;
    long pairs = SumOverWorkers(source.PairCount);
    if (rank == 0)
    {
        Console.WriteLine($"{words:N0} words and {pairs:N0} pairs; training on {device.AsString()}");
    }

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

    // Large minibatches are quick, but a small corpus needs small ones to get enough updates.
    // An epoch is two blocks, in each of which every worker makes the same number of steps.
    long wantedSize = Math.Clamp(pairs / 100, 64, 262_144);
    long blockSteps = Math.Max(pairs / (2 * workers * wantedSize), 1);
    uint minibatchSize = (uint)Math.Ceiling(pairs / (2.0 * workers * blockSteps));
    long blockSize = workers * blockSteps * minibatchSize;

    // Plain AdaGrad, with a rate per sample and no average multiplier. Workers combine their progress
    // after each block, and keep their own sums of squares.
    var rate = new TrainingParameterScheduleDouble(LearningRate, 1);
    var learner = CNTKLib.AdaGradLearner(new ParameterVector(loss.Parameters().ToList()), rate, false);
    if (communicator is not null)
    {
        learner = CNTKLib.CreateBlockMomentumDistributedLearner(communicator, learner, 0, blockSize, true, false);
    }

    var trainer = Trainer.CreateTrainer(prediction, loss, loss, [learner]);

    if (options.Checkpoint is not null && SumOverWorkers(rank == 0 && File.Exists(options.Checkpoint) ? 1 : 0) > 0)
    {
        source.RestoreFromCheckpoint(trainer.RestoreFromCheckpoint(options.Checkpoint));
    }

    long epochsLeft = Math.Max(options.Epochs - trainer.TotalNumberOfUnitsSeen(DataUnit.Sweep), 0);

    var (rows, columns, counts) = (source.StreamInfo("row"), source.StreamInfo("column"), source.StreamInfo("count"));
    var progress = rank == 0 ? new ProgressBar(trainer, epochsLeft * 2 * blockSize, "pairs") : null;
    for (int epoch = 0; epoch < epochsLeft; epoch++)
    {
        for (int step = 1; step <= 2 * blockSteps; step++)
        {
            var minibatch = source.GetNextMinibatch(minibatchSize, device);
            var arguments = new Dictionary<Variable, Value>
            {
                [row] = minibatch[rows].data,
                [column] = minibatch[columns].data,
                [count] = minibatch[counts].data,
            };
            trainer.TrainMinibatch(arguments, step == 2 * blockSteps, device); // which ends the epoch
            progress?.Update();
        }

        if (options.Checkpoint is not null)
        {
            trainer.SaveCheckpoint(options.Checkpoint, source.GetCheckpointState());
        }
    }

    if (progress is null)
    {
        return; // All workers have the same vectors, and the main one writes them.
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

static DeviceDescriptor ChooseDevice(string? name, int localRank)
{
    if (name is null && localRank == 0)
    {
        return DeviceDescriptor.UseDefaultDevice();
    }

    // The workers of a machine take its GPUs in turn.
    int gpus = name == "cpu" ? 0 : DeviceDescriptor.AllDevices().Count(device => device.Type == DeviceKind.GPU);
    return name != "gpu" && gpus == 0 ? DeviceDescriptor.CPUDevice : DeviceDescriptor.GPUDevice(localRank % Math.Max(gpus, 1));
}
