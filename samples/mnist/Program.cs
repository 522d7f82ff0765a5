// Classify images in MNIST's format with an MLP or a CNN. mnist.py is the same program in Python.

using CNTK;
using CNTK.Bridge;

const string Usage = "usage: mnist mlp|cnn [FOLDER [EPOCHS]]";
const string FashionMnist = "/usr/share/datasets/fashion-mnist"; // from Debian's dataset-fashion-mnist
const double LearningRate = 0.002;
const uint MinibatchSize = 64;
var device = DeviceDescriptor.UseDefaultDevice();

try
{
    Run();
    return 0;
}
catch (Exception failure) when (failure is ApplicationException or ArgumentException or IOException or InvalidDataException or UnauthorizedAccessException)
{
    Console.Error.WriteLine($"mnist: {failure.Message}");
    return 1;
}

void Run()
{
    var (kind, folder) = (args.ElementAtOrDefault(0), args.ElementAtOrDefault(1) ?? FashionMnist);
    if (args.Length > 3 || kind is not ("mlp" or "cnn") || !int.TryParse(args.ElementAtOrDefault(2) ?? "6", out int epochs) || epochs < 1)
    {
        throw new ArgumentException(Usage);
    }

    var (training, test) = (Idx.ReadImages(folder, "train"), Idx.ReadImages(folder, "t10k"));
    int classes = training.Labels.Max() + 1;
    Console.WriteLine($"{training.Labels.Length} images in {classes} classes; training on {device.AsString()}");

    var image = Variable.InputVariable(training.Shape, DataType.Float, "image");
    var model = kind == "mlp" ? Mlp(image, classes) : Cnn(image, classes);
    Train(model, training, classes, epochs);

    // What is tested is the model from the file, as another program would load it.
    model.Save($"{kind}.model");
    var loaded = Function.Load($"{kind}.model", device);
    Console.WriteLine($"Wrote {kind}.model. Test accuracy: {Accuracy(loaded, test):F2}%");
}

Function Mlp(Variable image, int classes) => Dense(CNTKLib.ReLU(Dense(image, 200)), classes);

Function Cnn(Variable image, int classes)
{
    var features = ConvolveAndPool(ConvolveAndPool(image, 16), 32);
    var hidden = CNTKLib.ReLU(Dense(features, 128));
    return Dense(CNTKLib.Dropout(hidden, 0.25), classes);
}

Function Dense(Variable x, int outputs)
{
    int inputs = x.Shape.TotalSize;
    var weights = new Parameter(new[] { outputs, inputs }, DataType.Float, CNTKLib.GlorotUniformInitializer(1, 1, 0), device);
    var bias = new Parameter(new[] { outputs }, DataType.Float, 0.0, device);
    return CNTKLib.Plus(CNTKLib.Times(weights, CNTKLib.Reshape(x, new[] { inputs })), bias);
}

Function ConvolveAndPool(Variable x, int maps)
{
    int channels = x.Shape[2];
    var kernel = new Parameter(new[] { 3, 3, channels, maps }, DataType.Float, CNTKLib.HeNormalInitializer(1, -1, 2), device);
    var bias = new Parameter(new[] { 1, 1, maps }, DataType.Float, 0.0, device);
    var convolved = CNTKLib.Convolution(kernel, x, new[] { 1, 1, channels }, new[] { true }, new[] { true, true, false });
    return CNTKLib.Pooling(CNTKLib.ReLU(CNTKLib.Plus(convolved, bias)), PoolingType.Max, new[] { 2, 2 }, new[] { 2, 2 });
}

void Train(Function model, Images data, int classes, int epochs)
{
    var image = model.Arguments[0];
    var label = Variable.InputVariable(new[] { classes }, DataType.Float, "label", isSparse: true);
    var loss = CNTKLib.CrossEntropyWithSoftmax(model, label);
    var error = CNTKLib.ClassificationError(model, label);
    var (rate, momentum) = (new TrainingParameterScheduleDouble(LearningRate, 1), new TrainingParameterScheduleDouble(0.9));
    var learner = CNTKLib.AdamLearner(new ParameterVector(model.Parameters().ToList()), rate, momentum);
    var trainer = Trainer.CreateTrainer(model, loss, error, [learner]);

    // The source shuffles the images afresh for each sweep, and ends after the last.
    var streams = new Dictionary<string, Value>
    {
        ["image"] = Value.CreateBatch(data.Shape, data.Pixels, DeviceDescriptor.CPUDevice),
        ["label"] = Value.CreateBatch<float>(classes, data.Labels, DeviceDescriptor.CPUDevice),
    };
    var source = new ArrayMinibatchSource(streams, (ulong)epochs);
    var (images, labels) = (source.StreamInfo("image"), source.StreamInfo("label"));
    int epoch = 0;
    while (source.GetNextMinibatch(MinibatchSize, device) is { Count: > 0 } minibatch)
    {
        trainer.TrainMinibatch(new Dictionary<Variable, MinibatchData> { [image] = minibatch[images], [label] = minibatch[labels] }, device);
        if (minibatch[images].sweepEnd)
        {
            epoch++;
            Console.WriteLine($"Epoch {epoch}: the last minibatch's loss is {trainer.PreviousMinibatchLossAverage():F4}");
            learner.ResetLearningRate(new TrainingParameterScheduleDouble(LearningRate * (1 - ((double)epoch / epochs)), 1));
        }
    }
}

double Accuracy(Function model, Images data)
{
    var (size, right) = (data.Shape[0] * data.Shape[1], 0);
    for (int start = 0; start < data.Labels.Length; start += 500)
    {
        int end = Math.Min(start + 500, data.Labels.Length);
        var batch = Value.CreateBatch(data.Shape, data.Pixels[(start * size)..(end * size)], device);
        var outputs = new Dictionary<Variable, Value> { [model.Output] = null! };
        model.Evaluate(new Dictionary<Variable, Value> { [model.Arguments[0]] = batch }, outputs, device);
        var scores = outputs[model.Output].GetDenseData<float>(model.Output);
        right += scores.Where((row, number) => row.IndexOf(row.Max()) == data.Labels[start + number]).Count();
    }

    return 100.0 * right / data.Labels.Length;
}
