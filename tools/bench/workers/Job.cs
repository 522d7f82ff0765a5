using System.Runtime.InteropServices;
using System.Text.Json;
using CNTK;

/// <summary>A workload as Workload.write_job left it in a folder, built through the C# API.</summary>
internal sealed class Job
{
    private readonly Dictionary<string, Variable> nodes = [];

    public Job(string folder, DeviceDescriptor device)
    {
        using var document = JsonDocument.Parse(File.ReadAllText(Path.Combine(folder, "job.json")));
        JsonElement job = document.RootElement;
        Rate = job.GetProperty("rate").GetDouble();
        foreach (JsonElement node in job.GetProperty("nodes").EnumerateArray())
        {
            string name = node.GetProperty("name").GetString()!;
            NDShape Shape(string key = "shape") =>
                NDShape.CreateNDShape(node.GetProperty(key).EnumerateArray().Select(size => size.GetInt32()));
            float[] Data() => MemoryMarshal.Cast<byte, float>(File.ReadAllBytes(Path.Combine(folder, name))).ToArray();

            switch (node.GetProperty("op").GetString()!)
            {
                case "input":
                    nodes[name] = Variable.InputVariable(Shape(), DataType.Float, name);
                    NDShape sample = Shape("sample_shape");
                    int batchLength = sample.TotalSize * job.GetProperty("batch_size").GetInt32();
                    Inputs.Add((nodes[name], sample, [.. Data().Chunk(batchLength)]));
                    break;
                case "parameter":
                    nodes[name] = new Parameter(new NDArrayView(Shape(), Data(), device), name);
                    break;
                case "constant":
                    nodes[name] = new Constant(Shape(), DataType.Float, node.GetProperty("value").GetDouble(), device);
                    break;
                case string op:
                    nodes[name] = Loss = Call(op, [.. node.GetProperty("arguments").EnumerateArray()]);
                    break;
            }
        }
    }

    public double Rate { get; }

    public Function Loss { get; } = null!;

    public List<(Variable Variable, NDShape SampleShape, float[][] Batches)> Inputs { get; } = [];

    /// <summary>Calls the overload of a CNTKLib member that these arguments fit.</summary>
    private Function Call(string op, JsonElement[] arguments)
    {
        foreach (var method in typeof(CNTKLib).GetMethods().Where(method => method.Name == op))
        {
            var parameters = method.GetParameters();
            object?[] values = [.. arguments.Zip(parameters, (given, wanted) => Convert(given, wanted.ParameterType))];
            if (parameters.Length == arguments.Length && !values.Contains(null))
            {
                return (Function)method.Invoke(null, values)!;
            }
        }

        throw new MissingMethodException($"No overload of CNTKLib.{op} takes {string.Join(", ", arguments)}.");
    }

    private object? Convert(JsonElement argument, Type type)
    {
        JsonElement value = argument[1];
        return (argument[0].GetString(), value.ValueKind) switch
        {
            ("node", _) => type == typeof(Variable) ? nodes[value.GetString()!] : null,
            ("axis", _) => type == typeof(Axis) ? new Axis(value.GetInt32()) : null,
            (_, JsonValueKind.String) when type == typeof(string) => value.GetString(),
            (_, JsonValueKind.True or JsonValueKind.False) when type == typeof(bool) => value.GetBoolean(),
            (_, JsonValueKind.Number) when type.IsPrimitive && type != typeof(bool) =>
                System.Convert.ChangeType(value.GetDouble(), type, null),
            _ => null,
        };
    }
}
