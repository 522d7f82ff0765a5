using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using CNTK.Bridge;

namespace Checks;

internal static class ExtensionChecks
{
    public static void AUserFunctionGivesValuesAndGradients()
    {
        Variable x = CNTKLib.InputVariable(Shape(2), DataType.Float, true, "x");
        Parameter w = Weights(value: 3);
        Function y = new Scale(2).Apply([x, w], "scaled");
        Equal("Scale", y.RootFunction.OpName);
        var gradients = new Dictionary<Variable, Value?> { [x] = null, [w] = null };
        var outputs = new Dictionary<Variable, Value?> { [y] = null };
        y.Gradients(Batch(x, 1, 2, 3, 4), gradients, outputs, Cpu);
        Elements([6, 12, 18, 24], Numbers<float>(outputs[y]!, y));
        Elements([6, 6, 6, 6], Numbers<float>(gradients[x]!, x));
        Elements([8, 12], Numbers<float>(gradients[w]!, w));
        True(Sgd(0.25, w).Update(gradients, 2));
        Elements([1, 0], Numbers(w));
    }

    public static void AnExceptionInAUserFunctionReachesTheCallerAndChangesNothing()
    {
        Variable x = Input(2);
        Parameter w = Weights();
        var scale = new Scale(1) { Failure = new FormatException("in Backward") };
        Function loss = scale.Apply([x, w]);
        Trainer trainer = CNTKLib.CreateTrainer(loss, loss, loss, new LearnerVector { Sgd(1, w) });
        FormatException thrown = Throws<FormatException>(() => trainer.TrainMinibatch(Batch(x, 1, 2), false, Cpu));
        True(ReferenceEquals(scale.Failure, thrown) && thrown.StackTrace!.Contains("Scale.Backward"));
        Elements([1, 1], Numbers(w));
        scale.Failure = null;
        trainer.TrainMinibatch(Batch(x, 1, 2), false, Cpu);
        Elements([0, -1], Numbers(w));
    }

    public static void AUserFunctionLivesAsLongAsItsGraphAndLoadsThroughItsFactory()
    {
        Function model = Unheld();
        GC.Collect();
        GC.WaitForPendingFinalizers();
        byte[] saved = model.Save();
        Throws<NotSupportedException>(() => Function.Load(saved, Cpu));
        UserFunction.Register("Scale", state => new Scale(state.Contains("negated") ? -5 : 5));
        foreach (Function each in new[] { model, Function.Load(saved, Cpu) })
        {
            Elements([-5, -10], Numbers<float>(Evaluate(each, each.Arguments[0], Value.CreateBatch(Shape(2), [1f, 2f], Cpu)), each));
        }
    }

    public static void BuffersRefuseWhatWouldTouchOtherMemory()
    {
        Variable x = Variable.InputVariable(Shape(3, 2), DataType.Double);
        var keeper = new Keeper();
        Function y = keeper.Apply([x]);
        Elements([3.0, 2, 1], Numbers<double>(Evaluate(y, x, Value.CreateBatch(x.Shape, new double[6], Cpu)), y));
        Throws<InvalidOperationException>(() => _ = keeper.Kept![0]);
        Throws<InvalidOperationException>(() => keeper.Kept!.ToArray());
        True(Throws<ArgumentOutOfRangeException>(() => Evaluate(new Scale(1).Apply([x, x]), x, Value.CreateBatch(x.Shape, new double[6], Cpu)))
            .Message.Contains("Scale is for Float"));
    }

    public static void ALearnerIsGivenAsAFunction()
    {
        Variable x = Input(2);
        Parameter w = Weights();
        Function loss = CNTKLib.ElementTimes(w, x);
        Learner learner = CNTKLib.UniversalLearner(
            loss.Parameters(),
            new TrainingParameterScheduleDouble(0.5, 1),
            (parameter, gradient, rate) => CNTKLib.Assign(parameter, CNTKLib.Minus(parameter, CNTKLib.ElementTimes(rate, gradient))));
        CNTKLib.CreateTrainer(loss, loss, loss, new LearnerVector { learner }).TrainMinibatch(Batch(x, 1, 2, 3, 4), false, Cpu);
        Elements([-1, -2], Numbers(w));
        Throws<FormatException>(() => CNTKLib.UniversalLearner(loss.Parameters(), (parameter, gradient) => throw new FormatException()));
        Throws<ArgumentException>(() => CNTKLib.UniversalLearner(loss.Parameters(), (parameter, gradient) => null));
    }

    private static Dictionary<Variable, Value> Batch(Variable x, params float[] numbers) =>
        new() { [x] = Value.CreateBatch(x.Shape, numbers, Cpu) };

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static Function Unheld() => CNTKLib.Alias(new Scale(-5).Apply([Input(2), Weights()]));

    /// <summary>factor * x * w, where w has no dynamic axes.</summary>
    private sealed class Scale(float factor) : UserFunction<float>
    {
        public Exception? Failure { get; set; }

        public override void Forward(InputBuffer<float>[] inputs, OutputBuffer<float>[] outputs)
        {
            ReadOnlySpan<float> x = MemoryMarshal.CreateReadOnlySpan(in inputs[0][0], inputs[0].Length);
            Span<float> y = MemoryMarshal.CreateSpan(ref outputs[0][0], outputs[0].Length);
            for (int i = 0; i < x.Length; i++)
            {
                y[i] = factor * x[i] * inputs[1][i % inputs[1].Length];
            }
        }

        public override void Backward(InputBuffer<float>[] inputs, InputBuffer<float>[] outputs, InputBuffer<float>[] outputGradients, OutputBuffer<float>[] inputGradients)
        {
            if (Failure is not null)
            {
                throw Failure;
            }

            for (int i = 0; i < inputs[0].Length; i++)
            {
                int j = i % inputs[0].SampleSize;
                inputGradients[0][i] = factor * outputGradients[0][i] * inputs[1][j];
                inputGradients[1][j] += factor * outputGradients[0][i] * inputs[0][i];
            }
        }

        public override CNTKDictionary Serialize()
        {
            var state = new CNTKDictionary();
            state.Add(factor < 0 ? "negated" : "plain", new DictionaryValue(true));
            return state;
        }
    }

    /// <summary>Gives its input's dimensions and number of samples, and keeps that buffer.</summary>
    private sealed class Keeper : UserFunction<double>
    {
        public InputBuffer<double>? Kept { get; private set; }

        public override IList<NDShape> InferOutputs(IList<NDShape> inputShapes) => [Shape(inputShapes[0].Rank + 1)];

        public override void Forward(InputBuffer<double>[] inputs, OutputBuffer<double>[] outputs)
        {
            Kept = inputs[0];
            Throws<IndexOutOfRangeException>(() => outputs[0][3] = 1);
            Throws<IndexOutOfRangeException>(() => _ = Kept[-1]);
            Throws<ArgumentOutOfRangeException>(() => outputs[0].CopyFrom(Kept.ToArray()));
            outputs[0].CopyFrom([Kept.Dimension(0), Kept.Dimension(1), Kept.Samples]);
        }
    }
}
