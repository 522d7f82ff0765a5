// The GloVe program, as it would be written for CNTK: GloveProgram [STEPS] [random] [sparse]
// tests/programs/glove_program.py is the same, line by line.
using CNTK;

const int Vocabulary = 6000, Dimension = 300, Batch = 10000;

int steps = args.Length > 0 ? int.Parse(args[0], provider: null) : 432;
bool random = args.Contains("random"), sparse = args.Contains("sparse");

var device = DeviceDescriptor.GPUDevice(0);
var scalarShape = NDShape.CreateNDShape(new[] { 1, 1 });
var vectorsShape = NDShape.CreateNDShape(new[] { Dimension, Vocabulary });
var biasesShape = NDShape.CreateNDShape(new[] { Vocabulary, 1 });

Parameter NewParameter(NDShape shape, uint seed) => random
    ? new Parameter(shape, DataType.Float, CNTKLib.UniformInitializer(0.1, seed), device)
    : new Parameter(shape, DataType.Float, 0.0, device);

var count = Variable.InputVariable(scalarShape, DataType.Float, "count");
var column = Variable.InputVariable(scalarShape, DataType.Float, "column");
var row = Variable.InputVariable(scalarShape, DataType.Float, "row");
var (columnVectors, rowVectors) = (NewParameter(vectorsShape, 1), NewParameter(vectorsShape, 2));
var (columnBiases, rowBiases) = (NewParameter(biasesShape, 3), NewParameter(biasesShape, 4));
var one = new Constant(scalarShape, DataType.Float, 1.0, device);
var xMax = new Constant(scalarShape, DataType.Float, 100.0, device);
var alpha = new Constant(scalarShape, DataType.Float, 0.75, device);

var weight = CNTKLib.ElementMin(one, CNTKLib.Pow(CNTKLib.ElementDivide(count, xMax), alpha), "min");
var columnHot = CNTKLib.OneHotOp(column, Vocabulary, sparse, new Axis(0));
var rowHot = CNTKLib.OneHotOp(row, Vocabulary, sparse, new Axis(0));
var columnVector = CNTKLib.Alias(CNTKLib.Times(columnVectors, columnHot));
var rowVector = CNTKLib.Alias(CNTKLib.Times(rowVectors, rowHot));
var columnBias = CNTKLib.Alias(CNTKLib.TransposeTimes(columnBiases, columnHot));
var rowBias = CNTKLib.Alias(CNTKLib.TransposeTimes(rowBiases, rowHot));
var product = CNTKLib.ReduceSum(CNTKLib.ElementTimes(columnVector, rowVector), new Axis(0));
var error = CNTKLib.Minus(CNTKLib.Plus(CNTKLib.Plus(product, columnBias), rowBias), CNTKLib.Log(count));
var model = CNTKLib.ReduceSum(CNTKLib.ElementTimes(CNTKLib.Square(error), weight), new Axis(1));
foreach (var node in new[] { weight, columnHot, columnVector, columnBias, product, error, model })
{
    Console.WriteLine($"shape {node.Output.Shape.AsString()}");
}

var rate = random
    ? new TrainingParameterScheduleDouble(0.005, 1)
    : new TrainingParameterScheduleDouble(0.1, 36000000);
var learner = CNTKLib.SGDLearner(new ParameterVector(model.Parameters().ToList()), rate);
var trainer = CNTKLib.CreateTrainer(model, model, model, new LearnerVector { learner });

var sampleShape = NDShape.CreateNDShape(new[] { 1 });
for (int step = 0; step < steps; step++)
{
    var pairs = Enumerable.Range(step * Batch, Batch);
    var columns = pairs.Select(pair => (float)(pair * 2654435761L / 65536 % Vocabulary)).ToArray();
    var rows = pairs.Select(pair => (float)(pair * 2246822519L / 65536 % Vocabulary)).ToArray();
    var arguments = new Dictionary<Variable, Value>
    {
        { count, Value.CreateBatch(sampleShape, columns, device) },
        { column, Value.CreateBatch(sampleShape, columns, device) },
        { row, Value.CreateBatch(sampleShape, rows, device) },
    };
    trainer.TrainMinibatch(arguments, false, device);
    Console.WriteLine($"loss {trainer.PreviousMinibatchLossAverage()}");
}

foreach (var trained in new[] { columnVectors, rowVectors, columnBiases, rowBiases })
{
    var values = new Value(trained.Value()).GetDenseData<float>(trained).Single();
    Console.WriteLine($"norm {values.Sum(value => (double)Math.Abs(value))}");
}
