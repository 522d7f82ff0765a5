namespace Checks;

/// <summary>Calls that CNTK 2.7's own table of members does not show.</summary>
internal static class OverloadChecks
{
    public static void LearnersTakeAnyListOfParameters()
    {
        Function model = Weights("a") + Weights("b");
        var rate = new TrainingParameterScheduleDouble(0.1);
        Learner[] learners =
        [
            CNTKLib.AdamLearner(model.Parameters(), rate, rate),
            CNTKLib.AdaGradLearner(model.Parameters().ToArray(), rate),
            CNTKLib.AdaDeltaLearner(model.Parameters().Where(each => each.NeedsGradient), rate),
            CNTKLib.SGDLearner([.. model.Parameters()], rate),
        ];
        Elements([2, 2, 2, 2], learners.Select(learner => learner.Parameters().Count));
    }

    public static void OverloadsOfEarlierVersionsWork()
    {
        Variable x = Input(2);
        Function leaky = CNTKLib.LeakyReLU(x, "leaky");
        Equal("leaky", leaky.Name);
        Elements([-0.01f, 2f], Numbers<float>(Evaluate(leaky, x, Value.CreateBatch(Shape(2), [-1f, 2f], Cpu)), leaky));
        Function sum = CNTKLib.ReduceSum(x, new AxisVector { new Axis(0) }, "sum");
        Equal(("sum", Shape(1)), (sum.Name, sum.Output.Shape));
        Equal(2, Function.Combine(new[] { leaky, sum }.Select(each => each.Output)).Outputs.Count);
    }

    public static void SomeGenericMembersChooseADeviceForNull()
    {
        Equal(Cpu, Constant.Scalar(1f, null).Value().Device);
        Equal(DeviceDescriptor.UseDefaultDevice(), NDArrayView.RandomNormal<float>(Shape(2), 0, 1, 1, null).Device);
    }

    public static void ResultsHaveCntksCollectionTypes()
    {
        Variable x = Input(2);
        True((Weights() + x).Parameters() is List<Parameter> && x.DynamicAxes is List<Axis> && x.Shape.Dimensions is List<int>);
        Value.CreateSequence<float>(2, [1], Cpu).GetSparseData(x, out _, out IList<int> starts, out _, out IList<float> values, out _);
        Elements([0, 1], (IntVector)starts);
        Elements([1f], (FloatVector)values);
    }
}
