using System.Reflection;
using System.Runtime.InteropServices;
using System.Text.Json;
using CNTK;

/// <summary>A workload as Workload.write_job left it in a folder, ready to be built through the C# API.</summary>
internal sealed class Job<T>
    where T : unmanaged
{
    private const int Piece = 1 << 22;

    private static readonly DataType Type = typeof(T) == typeof(double) ? DataType.Double : DataType.Float;

    private readonly string folder;
    private readonly DeviceDescriptor device;
    private readonly int batchSize;
    private readonly Dictionary<string, Variable> built = [];

    // Reading and reflection happen once, so that timing Build times the API.
    private readonly List<(string Name, Func<Variable> Make)> nodes = [];

    public Job(JsonElement job, string folder, DeviceDescriptor device)
    {
        (this.folder, this.device, batchSize) = (folder, device, job.GetProperty("batch_size").GetInt32());
        foreach (JsonElement node in job.GetProperty("nodes").EnumerateArray())
        {
            string name = node.GetProperty("name").GetString()!;
            nodes.Add((name, Maker(name, node)));
        }
    }

    /// <summary>For each input's name, a function from a batch's number to a new Value.</summary>
    public Dictionary<string, Func<int, Value>> Feeds { get; } = [];

    public Function Build()
    {
        foreach (var (name, make) in nodes)
        {
            built[name] = make();
        }

        Function model = built[nodes[^1].Name].ToFunction();
        built.Clear();
        return model;
    }

    private static int[] Integers(JsonElement list) => [.. list.EnumerateArray().Select(item => item.GetInt32())];

    private Func<Variable> Maker(string name, JsonElement node)
    {
        int[] shape = node.TryGetProperty("shape", out var sizes) ? Integers(sizes) : [];
        switch (node.GetProperty("op").GetString()!)
        {
            case "input":
                string kind = node.GetProperty("kind").GetString()!;
                Feeds[name] = node.TryGetProperty("sample_shapes", out var shapes)
                    ? FreeFeed(name, [.. shapes.EnumerateArray().Select(Integers)])
                    : Feed(name, Integers(node.GetProperty("sample_shape")), kind == "tokens" ? shape[0] : null);
                Axis[]? axes = kind == "sequence label" ? [Axis.DefaultBatchAxis()] : null;
                return () => Variable.InputVariable(shape, Type, name, axes, kind == "tokens");
            case "parameter" when Size(shape) > Piece:
                return () => Streamed(name, shape);
            case "parameter":
                T[] data = Read(name, Size(shape))[0];
                return () => new Parameter(View(shape, data).DeepClone(), name);
            case "constant":
                double value = node.GetProperty("value").GetDouble();
                return () => new Constant(shape, Type, value, device);
            case "close":
                var pairs = node.GetProperty("replacements").Deserialize<Dictionary<string, string>>()!;
                string root = node.GetProperty("root").GetString()!;
                return () => built[root].ToFunction()
                    .ReplacePlaceholders(pairs.ToDictionary(pair => built[pair.Key], pair => built[pair.Value]));
            case var op:
                return Call(op, [.. node.GetProperty("arguments").EnumerateArray()]);
        }
    }

    private NDArrayView View(int[] shape, T[] data) =>
        data is double[] doubles ? new NDArrayView(shape, doubles, device) : new NDArrayView(shape, data as float[], device);

    /// <summary>A large parameter is read piece by piece, or there would be three copies of it at once.</summary>
    private Parameter Streamed(string name, int[] shape)
    {
        var parameter = new Parameter(shape, Type, 0, device, name);
        NDArrayView flat = parameter.Value().AsShape(new[] { Size(shape) });
        using var file = File.OpenRead(Path.Combine(folder, name));
        var piece = new T[Piece];
        for (int start = 0; start < Size(shape); start += Piece)
        {
            int[] length = [Math.Min(Piece, Size(shape) - start)];
            file.ReadExactly(MemoryMarshal.AsBytes(piece.AsSpan(0, length[0])));
            using NDArrayView part = View(length, piece), target = flat.SliceView([start], length);
            target.CopyFrom(part);
        }

        return parameter;
    }

    private Func<int, Value> Feed(string name, int[] sampleShape, int? vocabulary)
    {
        NDShape shape = sampleShape;
        T[][] batches = Read(name, Size(sampleShape) * batchSize);
        if (vocabulary is not int words)
        {
            return number => Value.CreateBatch(shape, batches[number % batches.Length], device);
        }

        int[] Unpadded(T[] row) => [.. row.Select(token => Convert.ToInt32(token, null)).Where(token => token >= 0)];
        int[][][] tokens = [.. batches.Select(batch => batch.Chunk(sampleShape[0]).Select(Unpadded).ToArray())];
        return number => Value.CreateBatchOfSequences<T>(words, tokens[number % tokens.Length], device);
    }

    private Func<int, Value> FreeFeed(string name, int[][] sampleShapes)
    {
        T[] numbers = Read(name, sampleShapes.Max(Size) * batchSize)[0];
        return number =>
        {
            int[] shape = sampleShapes[number % sampleShapes.Length];
            return Value.CreateBatch(shape, numbers, 0, Size(shape) * batchSize, device);
        };
    }

    private static int Size(int[] shape) => shape.Aggregate(1, (product, size) => product * size);

    /// <summary>Reads a file as arrays of one length.</summary>
    private T[][] Read(string name, int length)
    {
        using var file = File.OpenRead(Path.Combine(folder, name));
        var parts = new List<T[]>();
        while (file.Position < file.Length)
        {
            parts.Add(new T[length]);
            file.ReadExactly(MemoryMarshal.AsBytes(parts[^1].AsSpan()));
        }

        return [.. parts];
    }

    /// <summary>Finds the overload of a CNTKLib member that these arguments fit.</summary>
    private Func<Variable> Call(string op, JsonElement[] arguments)
    {
        foreach (MethodInfo method in typeof(CNTKLib).GetMethods().Where(method => method.Name == op))
        {
            var parameters = method.GetParameters();
            Func<object>?[] values = [.. arguments.Zip(parameters, (given, wanted) => Argument(given, wanted.ParameterType))];
            if (parameters.Length == arguments.Length && !values.Contains(null))
            {
                return () => method.Invoke(null, [.. values.Select(value => value!())]) switch
                {
                    Function function => function,
                    var variable => (Variable)variable!,
                };
            }
        }

        throw new MissingMethodException($"No overload of CNTKLib.{op} takes {string.Join(", ", arguments)}.");
    }

    private Func<object>? Argument(JsonElement argument, Type type)
    {
        JsonElement value = argument[1];
        if (argument[0].GetString() == "node")
        {
            string name = value.GetString()!;
            return type == typeof(Variable) ? () => built[name] : null;
        }

        if (argument[0].GetString() == "nodes")
        {
            string[] names = value.Deserialize<string[]>()!;
            return type == typeof(VariableVector) ? () => new VariableVector(Array.ConvertAll(names, name => built[name])) : null;
        }

        object given = (argument[0].GetString(), value.ValueKind) switch
        {
            ("axis", _) => new Axis(value.GetInt32()),
            ("axes", _) => new AxisVector(Integers(value).Select(axis => new Axis(axis)).ToArray()),
            ("shape", _) => NDShape.CreateNDShape(Integers(value)),
            ("pooling", _) => Enum.Parse<PoolingType>(value.GetString()!),
            (_, JsonValueKind.Array) when value[0].ValueKind == JsonValueKind.Number => new IntVector(Integers(value)),
            (_, JsonValueKind.Array) => new BoolVector(value.Deserialize<bool[]>()!),
            (_, JsonValueKind.String) => value.GetString()!,
            (_, JsonValueKind.Number) when type.IsPrimitive && type != typeof(bool) =>
                Convert.ChangeType(value.GetDouble(), type, null),
            (_, JsonValueKind.Number) => value.GetDouble(),
            _ => value.GetBoolean(),
        };
        return given.GetType() == type ? () => given : null;
    }
}
