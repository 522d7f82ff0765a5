using System.Diagnostics;
using System.Text.Json;
using CNTK;

/// <summary>
/// Does a job's task. As in programs written for CNTK, nothing is disposed but a Function that was made for one call.
/// </summary>
internal sealed class Replayer<T>(JsonElement description, string folder, DeviceDescriptor device)
    where T : unmanaged
{
    private readonly Job<T> job = new(description, folder, device);
    private readonly string task = description.GetProperty("task").GetString()!;
    private readonly string path = Path.Combine(folder, "saved.model");

    public void Serve()
    {
        Function model = job.Build();
        switch (task)
        {
            case "train":
                Protocol.Serve(Training(model), trainer => trainer.PreviousMinibatchLossAverage(), true);
                break;
            case "evaluate":
                Protocol.Serve(Evaluation(model), Checksum);
                break;
            case "build":
                Protocol.Serve(_ => job.Build(), Score);
                break;
            case "save":
                Protocol.Serve(_ => Save(model), saved => Score(Function.Load(saved, device)));
                break;
            case "load":
                Save(model);
                Protocol.Serve(_ => Function.Load(path, device), Score);
                break;
            case "clone":
                ServeNew(() => model.Clone(ParameterCloningMethod.Share));
                break;
            case "reload":
                Save(model);
                ServeNew(() => Function.Load(path, device));
                break;
            default:
                ServeNew(job.Build);
                break;
        }
    }

    /// <summary>Builds the model and does its task once.</summary>
    public (double Seconds, double Result) FirstResult()
    {
        var clock = Stopwatch.StartNew();
        if (task == "train")
        {
            double loss = Training(job.Build())(0).PreviousMinibatchLossAverage();
            return (clock.Elapsed.TotalSeconds, loss);
        }

        var output = Evaluation(job.Build())(0);
        return (clock.Elapsed.TotalSeconds, Checksum(output));
    }

    private static double Checksum(IList<IList<T>> output) =>
        output.SelectMany(row => row).Select((value, index) => Math.Abs(Convert.ToDouble(value, null)) * (1 + (index % 7))).Average();

    private double Score(Function function) => Checksum(Evaluation(function)(0));

    private void ServeNew(Func<Function> make) => Protocol.Serve(
        number =>
        {
            using Function function = make();
            return Evaluation(function)(number);
        },
        Checksum);

    private string Save(Function model)
    {
        model.Save(path);
        return path;
    }

    private Func<int, Dictionary<Variable, Value>> Feeding(Function function)
    {
        var inputs = function.Arguments.Select(variable => (Variable: variable, Feed: job.Feeds[variable.Name])).ToList();
        return number => inputs.ToDictionary(input => input.Variable, input => input.Feed(number));
    }

    private Func<int, IList<IList<T>>> Evaluation(Function function)
    {
        var (feed, output) = (Feeding(function), function.Output);
        return number =>
        {
            var outputs = new Dictionary<Variable, Value> { [output] = null! };
            function.Evaluate(feed(number), outputs, device);
            return outputs[output].GetDenseData<T>(output);
        };
    }

    private Func<int, Trainer> Training(Function model)
    {
        var trainer = CNTKLib.CreateTrainer(model, model, model, new LearnerVector { CreateLearner(model) });
        var feed = Feeding(model);
        return number =>
        {
            trainer.TrainMinibatch(feed(number), false, device);
            return trainer;
        };
    }

    private Learner CreateLearner(Function model)
    {
        var parameters = new ParameterVector(model.Parameters().ToList());
        var rate = new TrainingParameterScheduleDouble(description.GetProperty("rate").GetDouble(), 1);
        return description.GetProperty("learner").GetString() switch
        {
            "adam" => CNTKLib.AdamLearner(parameters, rate, new(0.9), true, new(0.999)),
            "momentum" => CNTKLib.MomentumSGDLearner(parameters, rate, new(0.9), false),
            "adagrad" => CNTKLib.AdaGradLearner(parameters, rate, false),
            _ => CNTKLib.SGDLearner(parameters, rate),
        };
    }
}
