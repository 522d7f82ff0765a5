namespace Checks;

internal static class OnnxChecks
{
    public static void AModelComesBackFromAnOnnxFile()
    {
        string path = Path.GetTempFileName();
        try
        {
            CNTKLib.ElementTimes(Weights(value: 3), Input(2), "model").Save(path, ModelFormat.ONNX);
            Throws<ArgumentOutOfRangeException>(() => Function.Load(path, Cpu));
            Function loaded = Function.Load(path, Cpu, ModelFormat.ONNX);
            Value input = Value.CreateBatch(Shape(2), new[] { 1f, 2f }, Cpu);
            Elements([3f, 6f], Numbers<float>(Evaluate(loaded, loaded.Arguments[0], input), loaded.Output));
            Equal("w", loaded.Parameters()[0].Name);
        }
        finally
        {
            File.Delete(path);
        }
    }
}
