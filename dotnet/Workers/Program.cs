// Run by mpirun: fits one number on all the workers. The argument says how the last worker ends.
using CNTK;
using CNTK.Bridge;

DistributedCommunicator communicator = CNTKLib.MPICommunicator();
int rank = communicator.CurrentWorker().m_globalRank, workers = communicator.Workers().Count;
string ending = rank == workers - 1 ? args[0] : "return";
DeviceDescriptor cpu = DeviceDescriptor.CPUDevice;
NDShape shape = new[] { 1 };

// Each worker starts elsewhere, and the main one's start must win.
var w = new Parameter(shape, DataType.Double, 10.0 * rank, cpu);
Variable x = Variable.InputVariable(shape, DataType.Double);
Function loss = CNTKLib.Square(CNTKLib.Minus(w, x));
Learner sgd = CNTKLib.SGDLearner(new ParameterVector { w }, new TrainingParameterScheduleDouble(0.25));
Trainer trainer = Trainer.CreateTrainer(loss, loss, loss, [CNTKLib.CreateDataParallelDistributedLearner(communicator, sgd, 0)]);
trainer.Subdivisions = 2;

Dictionary<Variable, Value> Batch(params double[] samples) => new() { [x] = Value.CreateBatch(shape, samples, cpu) };

trainer.TrainGlobalMinibatch(Batch(1, 2, 3, 4, 10), false, cpu);
switch (ending)
{
    case "throw":
        throw new InvalidOperationException("The last worker fails.");
    case "leave":
        return;
}

trainer.TrainMinibatch(rank == 0 ? new Dictionary<Variable, Value>() : Batch(5, 7), false, cpu);
double weight = new Value(w.Value()).GetDenseData<double>(w)[0][0];
double ranks = communicator.Sum([rank + 1])[0];
Console.WriteLine(FormattableString.Invariant($"{communicator.Broadcast($"from {rank}")}: {weight:F6} {trainer.TotalNumberOfSamplesSeen()} {ranks}"));
if (ending == "finalize")
{
    DistributedCommunicator.Finalize();
}
