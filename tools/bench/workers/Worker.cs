// This project, from C#. __init__.py describes the protocol.

using System.Diagnostics;
using System.Text.Json;
using CNTK;
using CNTK.Bridge;

var device = args[1] == "gpu" ? DeviceDescriptor.GPUDevice(0) : DeviceDescriptor.CPUDevice;
JsonElement description = DescriptionIn(args[0]);
if (description.TryGetProperty("bfloat16", out var rounds) && rounds.GetBoolean())
{
    CNTKLib.SetMatmulPrecision(MatmulPrecision.BFloat16);
}

switch (description.GetProperty("task").GetString())
{
    case "read":
        var reading = new Reading(description, device);
        Protocol.Serve(reading.Step, reading.Result);
        break;
    case "series":
        foreach (var (first, count) in Protocol.Requests())
        {
            var steps = Enumerable.Range(first, count)
                .Select(number => Path.Combine(args[0], $"{number}"))
                .Select(folder => new Replayer<float>(DescriptionIn(folder), folder, device).FirstResult())
                .ToList();
            Protocol.Answer(steps.Sum(step => step.Seconds), steps[^1].Result);
        }

        break;
    case var _ when description.GetProperty("dtype").GetString() == "float64":
        new Replayer<double>(description, args[0], device).Serve();
        break;
    default:
        new Replayer<float>(description, args[0], device).Serve();
        break;
}

static JsonElement DescriptionIn(string folder) => JsonElement.Parse(File.ReadAllText(Path.Combine(folder, "job.json")));

internal static class Protocol
{
    public static IEnumerable<(int First, int Count)> Requests()
    {
        while (Console.ReadLine()?.Split(' ').Select(int.Parse).ToArray() is [int first, int count])
        {
            yield return (first, count);
        }
    }

    public static void Answer(double seconds, double result) => Console.WriteLine($"done {seconds} {result}");

    /// <summary>Answers requests until input ends. The result is timed only if reading it is what waits for the device.</summary>
    public static void Serve<TLast>(Func<int, TLast> step, Func<TLast, double> result, bool resultWaits = false)
    {
        foreach (var (first, count) in Requests())
        {
            var clock = Stopwatch.StartNew();
            TLast last = default!;
            for (int number = first; number < first + count; number++)
            {
                last = step(number);
            }

            TimeSpan beforeResult = clock.Elapsed;
            double value = result(last);
            Answer((resultWaits ? clock.Elapsed : beforeResult).TotalSeconds, value);
        }
    }
}
