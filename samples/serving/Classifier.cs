using System.Buffers;
using System.Threading.Channels;
using CNTK;

/// <summary>Scores images of any size, for any number of callers at once.</summary>
internal sealed class Classifier
{
    /// <summary>Red, green and blue.</summary>
    public const int Colours = 3;

    private readonly DeviceDescriptor device = DeviceDescriptor.UseDefaultDevice();

    // Calls on one Function take turns, so each evaluation borrows a clone. The clones share one copy of the weights.
    private readonly Channel<Function> idle = Channel.CreateUnbounded<Function>();

    /// <summary>Loads the model, and throws if it cannot score the smallest or the largest image.</summary>
    public Classifier(ServingOptions options)
    {
        bool isOnnx = options.Model.EndsWith(".onnx", StringComparison.OrdinalIgnoreCase);
        using Function model = Function.Load(options.Model, device, isOnnx ? ModelFormat.ONNX : ModelFormat.CNTKv2);
        if (model is not { Arguments: [{ DataType: DataType.Float, Shape.Dimensions: [_, _, Colours] }], Outputs.Count: 1 })
        {
            throw new ArgumentException($"{options.Model} must have one output, and one Float input of width x height x {Colours}.");
        }

        for (int count = 0; count < options.Evaluations; count++)
        {
            // This also compiles the model, so that the first request does not wait for that.
            Function clone = model.Clone(ParameterCloningMethod.Share);
            foreach (int side in new[] { options.MinSide, options.MaxSide })
            {
                try
                {
                    Evaluate(clone, new byte[side * side * Colours], side, side);
                }
                catch (ArgumentException error)
                {
                    throw new ArgumentException($"The model cannot take images of {side} x {side}. Set MinSide and MaxSide. {error.Message}", error);
                }
            }

            idle.Writer.TryWrite(clone);
        }
    }

    /// <summary>Returns each class's score. Cancelling ends the wait for a turn, but not an evaluation that has begun.</summary>
    public async Task<IList<float>> ScoreAsync(ReadOnlyMemory<byte> pixels, int width, int height, CancellationToken cancellation)
    {
        Function model = await idle.Reader.ReadAsync(cancellation);
        try
        {
            return Evaluate(model, pixels.Span, width, height);
        }
        finally
        {
            idle.Writer.TryWrite(model);
        }
    }

    private IList<float> Evaluate(Function model, ReadOnlySpan<byte> pixels, int width, int height)
    {
        var (input, output) = (model.Arguments[0], model.Output);
        using Value image = ToValue(pixels, width, height);
        var outputs = new Dictionary<Variable, Value> { [output] = null! };
        model.Evaluate(new Dictionary<Variable, Value> { [input] = image }, outputs, device);
        using Value scores = outputs[output];
        return scores.GetDenseData<float>(output)[0];
    }

    /// <summary>Makes a plane of each colour, from 0 to 1. Prepare the pixels here as they were in training.</summary>
    private Value ToValue(ReadOnlySpan<byte> pixels, int width, int height)
    {
        int area = width * height;
        float[] planes = ArrayPool<float>.Shared.Rent(area * Colours);
        for (int colour = 0; colour < Colours; colour++)
        {
            for (int pixel = 0; pixel < area; pixel++)
            {
                planes[(colour * area) + pixel] = pixels[(pixel * Colours) + colour] / 255f;
            }
        }

        // The Value has its own copy.
        var value = Value.CreateBatch(new[] { width, height, Colours }, planes, 0, area * Colours, device);
        ArrayPool<float>.Shared.Return(planes);
        return value;
    }
}
