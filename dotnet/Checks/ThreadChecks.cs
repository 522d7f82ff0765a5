namespace Checks;

internal static class ThreadChecks
{
    public static void ManyThreadsEvaluateOneFunction()
    {
        Variable x = Input(1);
        Function square = CNTKLib.Square(x);
        Task.WaitAll(Enumerable.Range(0, 8).Select(thread => Task.Factory.StartNew(
            () =>
            {
                for (float number = thread * 200; number < (thread + 1) * 200; number++)
                {
                    using Value result = Evaluate(square, x, Value.CreateBatch(Shape(1), [number], Cpu));
                    Elements([number * number], Numbers<float>(result, square));
                }
            },
            TaskCreationOptions.LongRunning)));
    }
}
