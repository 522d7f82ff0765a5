// A program without a console, as a window or a service is. It reports to the file that it is given.
using System;
using System.Collections.Generic;
using System.IO;
using CNTK;
using CNTK.Bridge;

using var log = new StreamWriter(args[0]) { AutoFlush = true };
AppDomain.CurrentDomain.UnhandledException += (_, failure) => log.WriteLine(failure.ExceptionObject);
log.WriteLine($"has standard error: {Console.OpenStandardError() != Stream.Null}");

// The user puts right what made the first call fail, while the program goes on running.
Environment.SetEnvironmentVariable("CNTK_BRIDGE_PYTHON", Path.GetFullPath("no-python"));
try
{
    _ = DeviceDescriptor.CPUDevice;
}
catch (ApplicationException)
{
    log.WriteLine("the first call failed");
}

Environment.SetEnvironmentVariable("CNTK_BRIDGE_PYTHON", null);
PythonSetup.Progress += line => log.WriteLine($"progress: {line}");
log.WriteLine($"interpreter: {PythonSetup.Install()}");

var device = DeviceDescriptor.CPUDevice;
var x = Variable.InputVariable(new[] { 1 }, DataType.Float);
var w = new Parameter(new[] { 1 }, DataType.Float, 0, device);
var loss = CNTKLib.SquaredError(w, x);
var trainer = Trainer.CreateTrainer(loss, loss, loss, [Learner.SGDLearner([w], new TrainingParameterScheduleDouble(0.25, 1))]);
var bar = new ProgressBar(trainer, 50);
for (int step = 0; step < 50; step++)
{
    trainer.TrainMinibatch(new Dictionary<Variable, Value> { [x] = Value.CreateBatch(x.Shape, [7f], device) }, false, device);
    bar.Update();
}

bar.Close();

// These need the libraries with the most dependencies of their own.
string path = Path.ChangeExtension(args[0], "onnx");
CNTKLib.Plus(w, x).Save(path, ModelFormat.ONNX);
Function model = Function.Load(path, device, ModelFormat.ONNX);
var outputs = new Dictionary<Variable, Value> { [model.Output] = null };
model.Evaluate(new Dictionary<Variable, Value> { [model.Arguments[0]] = Value.CreateBatch(x.Shape, [1f], device) }, outputs, device);
log.WriteLine($"result: {outputs[model.Output].GetDenseData<float>(model.Output)[0][0]:F0}");
