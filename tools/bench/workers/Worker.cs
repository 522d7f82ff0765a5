// This project, from C#. __init__.py describes the protocol. As in programs written for CNTK, nothing is disposed.

using System.Diagnostics;
using System.Text.Json;
using CNTK;

var device = args[1] == "gpu" ? DeviceDescriptor.GPUDevice(0) : DeviceDescriptor.CPUDevice;
using var document = JsonDocument.Parse(File.ReadAllText(Path.Combine(args[0], "job.json")));
JsonElement description = document.RootElement;
if (description.GetProperty("task").GetString() == "read")
{
    var reading = new Reading(description, device);
    Serve(reading.Step, reading.Result);
}
else if (description.GetProperty("dtype").GetString() == "float64")
{
    Run<double>();
}
else
{
    Run<float>();
}

void Run<T>()
    where T : unmanaged
{
    var job = new Job<T>(description, args[0], device);
    string path = Path.Combine(args[0], "saved.model");
    Function model = job.Build();
    switch (description.GetProperty("task").GetString())
    {
        case "train":
            var trainer = CNTKLib.CreateTrainer(model, model, model, new LearnerVector { CreateLearner(model) });
            var feed = Feeding(model);
            Serve(number => trainer.TrainMinibatch(feed(number), false, device), _ => trainer.PreviousMinibatchLossAverage(), true);
            break;
        case "evaluate":
            Serve(Evaluation(model), Checksum);
            break;
        case "build":
            Serve(_ => job.Build(), Score);
            break;
        case "save":
            Serve(Save, saved => Score(Function.Load(saved, device)));
            break;
        default:
            model.Save(path);
            Serve(_ => Function.Load(path, device), Score);
            break;
    }

    string Save(int number)
    {
        model.Save(path);
        return path;
    }

    Func<int, Dictionary<Variable, Value>> Feeding(Function function)
    {
        var inputs = function.Arguments.Select(variable => (Variable: variable, Feed: job.Feeds[variable.Name])).ToList();
        return number => inputs.ToDictionary(input => input.Variable, input => input.Feed(number));
    }

    Func<int, IList<IList<T>>> Evaluation(Function function)
    {
        var (feed, output) = (Feeding(function), function.Output);
        return number =>
        {
            var outputs = new Dictionary<Variable, Value> { [output] = null! };
            function.Evaluate(feed(number), outputs, device);
            return outputs[output].GetDenseData<T>(output);
        };
    }

    double Score(Function function) => Checksum(Evaluation(function)(0));

    static double Checksum(IList<IList<T>> output) =>
        output.SelectMany(row => row).Select((value, index) => Math.Abs(Convert.ToDouble(value, null)) * (1 + (index % 7))).Average();
}

Learner CreateLearner(Function model)
{
    var parameters = new ParameterVector(model.Parameters().ToList());
    var rate = new TrainingParameterScheduleDouble(description.GetProperty("rate").GetDouble(), 1);
    return description.GetProperty("learner").GetString() == "adam"
        ? CNTKLib.AdamLearner(parameters, rate, new TrainingParameterScheduleDouble(0.9), true, new TrainingParameterScheduleDouble(0.999))
        : CNTKLib.SGDLearner(parameters, rate);
}

// The result is timed only if reading it is what waits for the device.
static void Serve<TLast>(Func<int, TLast> step, Func<TLast, double> result, bool resultWaits = false)
{
    while (Console.ReadLine()?.Split(' ').Select(int.Parse).ToArray() is [int first, int count])
    {
        var clock = Stopwatch.StartNew();
        TLast last = default!;
        for (int number = first; number < first + count; number++)
        {
            last = step(number);
        }

        TimeSpan beforeResult = clock.Elapsed;
        double value = result(last);
        Console.WriteLine($"done {(resultWaits ? clock.Elapsed : beforeResult).TotalSeconds} {value}");
    }
}
