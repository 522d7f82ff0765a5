namespace Checks;

internal static class WrapperChecks
{
    public static void WrappersOfOneObjectAreEqualAndHashAlike()
    {
        Variable x = Input(2);
        Function square = CNTKLib.Square(x);
        Alike(x, square.Arguments[0]);
        Alike(square.Output, (Variable)square);
        Alike(Cpu, Cpu);
        Alike(Shape(2, 3), NDShape.CreateNDShape([2, 3]));
        Alike(new Axis(1), new Axis(1));
        True(!x.Equals(Input(2)) && !x.Equals(null) && !x.Equals("x") && !Shape(2, 3).Equals(Shape(3, 2)));
    }

    public static void AVariableHasTheClassOfItsPythonObject()
    {
        Function sum = CNTKLib.Plus(Weights() + Input(2), Constant.Scalar(1f, Cpu));
        Elements([typeof(Parameter), typeof(Variable), typeof(Constant)], sum.Inputs.Select(input => input.GetType()));
        Elements([VariableKind.Parameter, VariableKind.Input, VariableKind.Constant], sum.Inputs.Select(input => input.Kind));
        Equal("w", new Parameter(sum.Inputs[0]).Name);
    }

    public static void OperatorsAndConversionsForward()
    {
        Variable x = Input(2);
        Variable affine = (new Constant(Shape(2, 2), DataType.Float, 1) * x) + x;
        Function function = affine;
        Elements([7f, 8f], Numbers<float>(Evaluate(function, x, Value.CreateBatch(Shape(2), [2f, 3f], Cpu)), affine));
    }

    public static void ANameMayFollowAShorterOverload()
    {
        var matrix = new Constant(Shape(2, 2), DataType.Float, 1);
        Equal("early", CNTKLib.Times(matrix, Input(2), "early").Name);
        Equal("later", CNTKLib.Times(matrix, Input(2), 1, "later").Name);
    }

    public static void PropertiesAreWrittenThrough()
    {
        var options = new AdditionalLearningOptions { l2RegularizationWeight = 0.5, gradientClippingWithTruncation = false };
        Equal((0.5, false), (options.l2RegularizationWeight, options.gradientClippingWithTruncation));
        Equal(double.PositiveInfinity, options.gradientClippingThresholdPerSample);
        var minibatch = new MinibatchData();
        True(minibatch.data is null);
        minibatch.data = Value.CreateBatch(Shape(2), [1f, 2f], Cpu);
        Elements([2, 1, 1], minibatch.data.Shape.Dimensions);
        Equal(ulong.MaxValue, MinibatchSource.InfinitelyRepeat);
    }

    public static void ShapesCross()
    {
        NDShape shape = Shape(2, 3, 4);
        Equal((3, 24, 3), (shape.Rank, shape.TotalSize, shape[1]));
        Elements([2, 3, 4], shape.Dimensions);
        Elements([], Shape().Dimensions);
        Elements([-1, -3], Shape(NDShape.InferredDimension, NDShape.FreeDimension).Dimensions);
        var unsigned = new SizeTVector { 2 };
        NDShape.CSharp_SizeTVector_AddExt(unsigned, unchecked((ulong)NDShape.FreeDimension));
        Equal(Shape(2, NDShape.FreeDimension), new NDShape(unsigned));
    }

    public static void TheInitialValuesTypeChoosesTheElementType()
    {
        Equal(DataType.Float, new Parameter(Shape(2), 1f, Cpu, "single").DataType);
        Equal(DataType.Double, new Parameter(Shape(2), 1d, Cpu, "double").DataType);
        Equal(DataType.Double, Constant.Scalar(1d, Cpu).DataType);
    }

    private static void Alike(object first, object second) =>
        True(!ReferenceEquals(first, second) && first.Equals(second) && first.GetHashCode() == second.GetHashCode(), $"{first} is like its twin");
}
