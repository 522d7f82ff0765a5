using System.Runtime.CompilerServices;
using CNTK.Bridge;

namespace Checks;

internal static class SessionChecks
{
    public static void OverridesAreCalledAlthoughNothingElseHoldsTheWriter()
    {
        var calls = new List<string>();
        Variable x = Input(1);
        Trainer trainer = Watched(x, calls, out _);
        Collect();
        Value data = Value.CreateBatch(Shape(1), [2f, 3f], Cpu);
        trainer.TrainMinibatch(new Dictionary<Variable, Value> { [x] = data }, false, Cpu);
        trainer.SummarizeTrainingProgress();
        trainer.TestMinibatch(new UnorderedMapVariableValuePtr { [x] = data }, Cpu);
        trainer.SummarizeTestProgress();
        Elements(
            [
                "Learning rate per 1 samples 0.25", "update 0-2 0-1 0-5 0-3 of 1", "end", "summary 2 1 1 5 3",
                "test 0-2 0-1 0-1 of 1", "test summary 2 1 1 1",
            ],
            calls);
    }

    public static void AWriterOrACallbackThatHoldsItsOwnerIsFreedWithIt()
    {
        WeakReference[] dropped = Cycles();
        Collect();
        Elements([false, false], dropped.Select(each => each.IsAlive));
    }

    public static void ALearnersWriterLivesAsLongAsTheTrainer()
    {
        var calls = new List<string>();
        Variable x = Input(1);
        Trainer trainer = WithWatchedLearner(x, calls);
        Collect();
        trainer.TrainMinibatch(new Dictionary<Variable, Value> { [x] = Value.CreateBatch(Shape(1), [2f], Cpu) }, false, Cpu);
        Elements(["Learning rate per 1 samples 0.25"], calls);
    }

    public static void ASessionValidatesCallsBackAndResumes()
    {
        DirectoryInfo folder = Directory.CreateTempSubdirectory();
        string checkpoint = Path.Combine(folder.FullName, "checkpoint");
        var seen = new List<long>();
        (TrainingSession Session, Parameter W) Build()
        {
            Parameter w = Weights(size: 1);
            Variable x = Input(1);
            Trainer trainer = Fit(w, x, 0.01);
            var session = new TrainingSession(trainer, Source(), 2) { ShowProgress = false };
            MinibatchSource held = Source();
            var streams = new Dictionary<Variable, StreamInformation> { [x] = held.StreamInfo("x") };
            session.ValidateEvery(1, DataUnit.Sweep, new Validation([trainer.LossFunction()], held, 3, streams), false);
            session.CallEvery(1, DataUnit.Sweep, () => seen.Add(session.Iterations));
            return (session, w);
        }

        var (unbroken, first, second) = (Build(), Build(), Build());
        Collect();
        Equal(StopReason.Limit, unbroken.Session.Train(3, DataUnit.Sweep, Cpu));
        first.Session.CheckpointEvery(1, DataUnit.Minibatch, checkpoint);
        first.Session.CallEvery(4, DataUnit.Minibatch, () => throw new TimeoutException("from C#"));
        Equal("from C#", Throws<TimeoutException>(() => first.Session.Train(3, DataUnit.Sweep, Cpu)).Message);
        second.Session.CheckpointEvery(1, DataUnit.Minibatch, checkpoint);
        second.Session.Train(3, DataUnit.Sweep, Cpu);
        folder.Delete(true);

        Elements([2L, 4, 6, 2, 4, 4, 6], seen);
        Elements([.. Numbers(unbroken.W)], Numbers(second.W));
        Elements([unbroken.Session.BestValidation], second.Session.LastValidation);
    }

    public static void ACallbackStopsASessionAndANonFiniteLossThrows()
    {
        var session = new TrainingSession(Fit(Weights(size: 1), Input(1), 0.01), Source(), 2) { ShowProgress = false };
        session.CallEvery(3, DataUnit.Minibatch, session.Stop);
        Equal(StopReason.Requested, session.Train(9, DataUnit.Sweep, Cpu));
        Equal(6, session.Samples);
        session = new TrainingSession(Fit(Weights(size: 1), Input(1), 1e10), Source(), 2) { ShowProgress = false };
        True(Throws<ApplicationException>(() => session.Train(9, DataUnit.Sweep, Cpu)).Message.Contains("the loss was"));
    }

    private static ArrayMinibatchSource Source() =>
        new(new Dictionary<string, Value> { ["x"] = Value.CreateBatch(Shape(1), [2f, 3f, 5f, 7f], Cpu) });

    private static void Collect()
    {
        GC.Collect();
        GC.WaitForPendingFinalizers();
        GC.Collect();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static Trainer Watched(Variable x, List<string> calls, out WeakReference reference)
    {
        Parameter w = Weights(size: 1);
        Function loss = CNTKLib.Square(CNTKLib.Minus(w, x));
        var writer = new Recorder(calls);
        reference = new WeakReference(writer);
        var writers = new ProgressWriterVector { writer };
        writer.Owner = Trainer.CreateTrainer(loss, loss, CNTKLib.Abs(CNTKLib.Minus(w, x)), [Sgd(0.25, w)], writers);
        writers.Clear();
        return writer.Owner;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static Trainer WithWatchedLearner(Variable x, List<string> calls)
    {
        Parameter w = Weights(size: 1);
        Learner learner = Sgd(0.25, w);
        Trainer trainer = Trainer.CreateTrainer(null, CNTKLib.Square(CNTKLib.Minus(w, x)), null, [learner]);
        learner.AddProgressWriters(new ProgressWriterVector { new Recorder(calls) });
        return trainer;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static WeakReference[] Cycles()
    {
        var session = new TrainingSession(Watched(Input(1), [], out WeakReference writer), Source(), 2) { ShowProgress = false };
        session.CallEvery(1, DataUnit.Minibatch, session.Stop);
        session.Train(1, DataUnit.Sweep, Cpu);
        return [writer, new WeakReference(session)];
    }

    private sealed class Recorder(List<string> calls) : ProgressWriter(1, 0, 1, 0, 0, 0)
    {
        public Trainer? Owner { get; set; }

        public override void OnWriteTrainingUpdate(PairSizeTSizeT arg0, PairSizeTSizeT arg1, PairDoubleDouble arg2, PairDoubleDouble arg3)
        {
            base.OnWriteTrainingUpdate(arg0, arg1, arg2, arg3);
            Note($"update {Range(arg0)} {Range(arg1)} {Range(arg2)} {Range(arg3)} of {TotalTrainingUpdates()}");
        }

        public override void OnWriteTestUpdate(PairSizeTSizeT arg0, PairSizeTSizeT arg1, PairDoubleDouble arg2) =>
            Note($"test {Range(arg0)} {Range(arg1)} {Range(arg2)} of {TotalTestUpdates()}");

        public override void OnTrainingUpdateEnd() => Note($"end");

        public override void OnWriteTrainingSummary(uint arg0, uint arg1, uint arg2, double arg3, double arg4, uint arg5) =>
            Note($"summary {arg0} {arg1} {arg2} {arg3} {arg4}");

        public override void OnWriteTestSummary(uint arg0, uint arg1, uint arg2, double arg3, uint arg4) =>
            Note($"test summary {arg0} {arg1} {arg2} {arg3}");

        public override void Write(string arg0, double arg1) => Note($"{arg0} {arg1}");

        private static FormattableString Range<T>(Pair<T, T> pair) => $"{pair.first}-{pair.second}";

        private void Note(FormattableString call) => calls.Add(FormattableString.Invariant(call));
    }
}
