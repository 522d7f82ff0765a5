// A program as it was written for CNTK, in the C# of .NET Framework 4.6.1. It learns y = 2x + 1.
using System;
using System.Collections.Generic;
using System.Globalization;
using CNTK;

internal static class Program
{
    private static void Main(string[] args)
    {
        var device = DeviceDescriptor.CPUDevice;
        var x = Variable.InputVariable(new[] { 1 }, DataType.Float, "größe");
        var y = Variable.InputVariable(new[] { 1 }, DataType.Float, "y");
        var w = new Parameter(new[] { 1, 1 }, DataType.Float, 0, device);
        var b = new Parameter(new[] { 1 }, DataType.Float, 0, device);
        var model = CNTKLib.Times(w, x) + b;
        var loss = CNTKLib.SquaredError(model, y);
        var learner = Learner.SGDLearner(model.Parameters(), new TrainingParameterScheduleDouble(0.1, 1));
        var trainer = Trainer.CreateTrainer(model, loss, loss, new List<Learner> { learner });
        for (int step = 0; step < 100; step++)
        {
            var batch = new Dictionary<Variable, Value>
            {
                { x, Value.CreateBatch(x.Shape, new float[] { -1, 0, 1 }, device) },
                { y, Value.CreateBatch(y.Shape, new List<float> { -1, 1, 3 }, device) },
            };
            trainer.TrainMinibatch(batch, false, device);
        }

        var sample = new float[1];
        var inputs = new Dictionary<Variable, Value> { { x, new Value(new NDArrayView(x.Shape, sample, device)) } };
        new NDArrayView(x.Shape, new float[1], device).Dispose();
        sample[0] = 10;
        var outputs = new Dictionary<Variable, Value> { { model.Output, null } };
        model.Evaluate(inputs, outputs, device);
        Console.WriteLine(outputs[model.Output].GetDenseData<float>(model.Output)[0][0].ToString("F2", CultureInfo.InvariantCulture));
        System.Threading.Thread.Sleep(args.Length > 0 ? System.Threading.Timeout.Infinite : 0);
    }
}
