// Neural collaborative filtering on a MovieLens file. ncf.py is the same program in Python.

using CNTK;
using CNTK.Bridge;

const int Width = 32;
const int MinibatchSize = 16_384;
const double LearningRate = 0.005;
const double WeightDecay = 2e-6;
const double StartingScale = 0.05;
const int TrainingNegatives = 4;
const int Patience = 5;
int[] validationSizes = [100, 4_321, 100_000];

try
{
    Train(Options.Parse(args));
    return 0;
}
catch (Exception error) when (error is ApplicationException or ArgumentException)
{
    Console.Error.WriteLine($"ncf: {error.Message}");
    return 1;
}

void Train(Options options)
{
    var device = DeviceDescriptor.UseDefaultDevice();
    if (options.Ratings is null)
    {
        Console.WriteLine("No ratings file was given, so this runs on generated data.");
    }

    var data = options.Ratings is null ? Interactions.Generate(1000, 600) : new Interactions(options.Ratings);
    Console.WriteLine($"{data.UserCount:N0} users, {data.ItemCount:N0} items and {data.Count:N0} ratings");

    // The inputs have the names of the sources' streams. A product with a one-hot picks one vector.
    int[] oneNumber = [1];
    var user = Variable.InputVariable(oneNumber, DataType.Float, "user");
    var item = Variable.InputVariable(oneNumber, DataType.Float, "item");
    var label = Variable.InputVariable(oneNumber, DataType.Float, "label");

    Function Embed(Variable index, int count)
    {
        var table = new Parameter(new[] { Width, count }, DataType.Float, CNTKLib.UniformInitializer(StartingScale), device);
        return CNTKLib.Reshape(CNTKLib.Times(table, CNTKLib.OneHotOp(index, (uint)count, true, new Axis(0))), new[] { Width });
    }

    Function Dense(Function x, int size)
    {
        var weights = new Parameter(new[] { size, x.Output.Shape[0] }, DataType.Float, CNTKLib.GlorotUniformInitializer(), device);
        return CNTKLib.Plus(CNTKLib.Times(weights, x), new Parameter(new[] { size }, DataType.Float, 0.0, device));
    }

    // One half of the model multiplies a user's vector by an item's; the other passes two more through layers.
    var product = CNTKLib.ElementTimes(Embed(user, data.UserCount), Embed(item, data.ItemCount));
    var pair = CNTKLib.Splice([Embed(user, data.UserCount), Embed(item, data.ItemCount)], new Axis(0));
    var hidden = CNTKLib.ReLU(Dense(CNTKLib.ReLU(Dense(pair, Width)), Width / 2));
    var score = Dense(CNTKLib.Splice([product, hidden], new Axis(0)), 1);
    var loss = CNTKLib.BinaryCrossEntropy(CNTKLib.Sigmoid(score), label);

    // A minibatch size of 1 makes the rate Adam's usual step size; the momenta are for each minibatch.
    var rate = new TrainingParameterScheduleDouble(LearningRate, 1);
    var (momentum, variance) = (new TrainingParameterScheduleDouble(0.9), new TrainingParameterScheduleDouble(0.999));
    var decay = new AdditionalLearningOptions { l2RegularizationWeight = WeightDecay };
    var learner = CNTKLib.AdamLearner([.. score.Parameters()], rate, momentum, true, variance, 1e-8, false, decay);
    var trainer = Trainer.CreateTrainer(score, loss, null, [learner]);

    // Each user's last item is held out, and ranked among 99 that the user has not rated.
    Function[] metrics = [CNTKLib.HitRatioAtK(score, label, 10), CNTKLib.NDCGAtK(score, label, 10)];
    var groups = data.ValidationSource(99);

    var session = new TrainingSession(trainer, data.TrainingSource(TrainingNegatives), MinibatchSize);
    var validation = new Validation(metrics, groups, 50_000);
    session.ValidateEvery(1, DataUnit.Sweep, validation, higherIsBetter: true, Patience, options.Output);
    if (options.Checkpoint is not null)
    {
        session.CheckpointEvery(1, DataUnit.Sweep, options.Checkpoint);
    }

    session.Train(options.Epochs, DataUnit.Sweep, device);

    score.Restore(options.Output);
    Console.WriteLine($"Wrote {options.Output}, from iteration {session.BestIteration:N0} of {session.Iterations:N0}.");
    foreach (int size in validationSizes)
    {
        var figures = new Validation(metrics, groups, size).Measure(device);
        Console.WriteLine($"In minibatches of {size:N0}: hit ratio at 10 {figures[0]:F4}, NDCG at 10 {figures[1]:F4}");
    }
}
