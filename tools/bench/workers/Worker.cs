// This project, from C#. __init__.py describes the protocol.

using System.Diagnostics;
using CNTK;

var device = args[1] == "gpu" ? DeviceDescriptor.GPUDevice(0) : DeviceDescriptor.CPUDevice;
var job = new Job(args[0], device);
var model = job.Loss;
var rate = new TrainingParameterScheduleDouble(job.Rate, 1);
var learner = CNTKLib.SGDLearner(new ParameterVector(model.Parameters().ToList()), rate);
var trainer = CNTKLib.CreateTrainer(model, model, model, new LearnerVector { learner });

while (Console.ReadLine()?.Split(' ').Select(int.Parse).ToArray() is [int first, int count])
{
    var clock = Stopwatch.StartNew();
    for (int number = first; number < first + count; number++)
    {
        // As in the programs written for CNTK, nothing is disposed.
        var arguments = new Dictionary<Variable, Value>();
        foreach (var (variable, sampleShape, batches) in job.Inputs)
        {
            arguments[variable] = Value.CreateBatch(sampleShape, batches[number % batches.Length], device);
        }

        trainer.TrainMinibatch(arguments, false, device);
    }

    double loss = trainer.PreviousMinibatchLossAverage();
    Console.WriteLine($"done {clock.Elapsed.TotalSeconds} {loss}");
}
