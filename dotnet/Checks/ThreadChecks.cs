namespace Checks;

internal static class ThreadChecks
{
    private const int Width = 64;

    public static void EightThreadsEvaluateOneFunction()
    {
        Function model = Network();
        SameAsSerial(8, thread => Outputs(model, thread));
    }

    public static void EightThreadsCloneAndEvaluate()
    {
        Function model = Network();
        SameAsSerial(8, thread => Outputs(model.Clone(thread % 2 == 0 ? ParameterCloningMethod.Share : ParameterCloningMethod.Clone), thread));
    }

    public static void TwoTrainersRunOnTwoThreads() => SameAsSerial(2, thread =>
    {
        Function model = Network();
        Function loss = CNTKLib.SquaredError(model, model.Arguments[0]);
        Trainer trainer = Trainer.CreateTrainer(model, loss, loss, [Sgd(1e-3, [.. model.Parameters()])]);
        return [.. Enumerable.Range(0, 300).Select(step =>
        {
            trainer.TrainMinibatch(new Dictionary<Variable, Value> { [model.Arguments[0]] = Batch(thread + step) }, false, Cpu);
            return (float)trainer.PreviousMinibatchLossAverage();
        })];
    });

    public static void ParallelForGivesSerialResults()
    {
        Function model = Network();
        float[] results = new float[500];
        Parallel.For(0, results.Length, new ParallelOptions { MaxDegreeOfParallelism = 8 }, i => results[i] = Output(model, i));
        Elements([.. Enumerable.Range(0, results.Length).Select(i => Output(model, i))], results);
    }

    public static void ObjectsOutliveAnAwaitAndItsChangeOfThread()
    {
        Function model = Network();
        float[] results = Task.WhenAll(Enumerable.Range(0, 50).Select(async i =>
        {
            using Value batch = Batch(i);
            await Task.Yield();
            using Value output = await Task.Run(() => Evaluate(model, model.Arguments[0], batch));
            await Task.Delay(1);
            return Numbers<float>(output, model).Sum();
        })).Result;
        Elements([.. Enumerable.Range(0, results.Length).Select(i => Output(model, i))], results);
    }

    public static void DisposingOnAnotherThreadGivesAResultOrAnException()
    {
        Function model = Network();
        float expected = Output(model, 1);
        for (int i = 0; i < 200; i++)
        {
            Value batch = Batch(1);
            var disposal = Task.Run(batch.Dispose);
            try
            {
                Equal(expected, Numbers<float>(Evaluate(model, model.Arguments[0], batch), model).Sum());
            }
            catch (ObjectDisposedException error)
            {
                Equal(nameof(Value), error.ObjectName);
            }

            disposal.Wait();
        }
    }

    private static Function Network() =>
        CNTKLib.Tanh(new Parameter(NDArrayView.RandomNormal<float>(Shape(Width, Width), 0, 0.1, 1, Cpu)) * Input(Width));

    /// <summary>Its size depends on the seed too, so that threads make the plan change its buffers.</summary>
    private static Value Batch(int seed) =>
        Value.CreateBatch(Shape(Width), Enumerable.Range(seed, Width * (1 + (seed % 5))).Select(i => MathF.Sin(i)), Cpu);

    private static float Output(Function model, int seed) => Numbers<float>(Evaluate(model, model.Arguments[0], Batch(seed)), model).Sum();

    private static float[] Outputs(Function model, int thread) => [.. Enumerable.Range(100 * thread, 100).Select(seed => Output(model, seed))];

    /// <summary>The threads go first, so that they also race to compile.</summary>
    private static void SameAsSerial(int threads, Func<int, float[]> work)
    {
        Task<float[]>[] tasks = [.. Enumerable.Range(0, threads).Select(i => Task.Factory.StartNew(() => work(i), TaskCreationOptions.LongRunning))];
        Task.WaitAll(tasks);
        for (int i = 0; i < threads; i++)
        {
            Elements(work(i), tasks[i].Result);
        }
    }
}
