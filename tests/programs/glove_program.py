"""The GloVe program, ported line by line from C#: python glove_program.py [STEPS] [random] [sparse]"""

import sys

import numpy as np

from cntk_bridge import (
    Axis,
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    NDShape,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)

VOCABULARY, DIMENSION, BATCH = 6000, 300, 10000


def main(steps=432, random=False, sparse=False):
    device = DeviceDescriptor.GPUDevice(0)
    scalarShape = NDShape.CreateNDShape([1, 1])
    vectorsShape = NDShape.CreateNDShape([DIMENSION, VOCABULARY])
    biasesShape = NDShape.CreateNDShape([VOCABULARY, 1])

    def parameter(shape, seed):
        return Parameter(
            shape, DataType.Float, CNTKLib.UniformInitializer(0.1, seed) if random else 0.0, device
        )

    count = Variable.InputVariable(scalarShape, DataType.Float, "count")
    column = Variable.InputVariable(scalarShape, DataType.Float, "column")
    row = Variable.InputVariable(scalarShape, DataType.Float, "row")
    columnVectors, rowVectors = parameter(vectorsShape, 1), parameter(vectorsShape, 2)
    columnBiases, rowBiases = parameter(biasesShape, 3), parameter(biasesShape, 4)
    one = Constant(scalarShape, DataType.Float, 1.0, device)
    xMax = Constant(scalarShape, DataType.Float, 100.0, device)
    alpha = Constant(scalarShape, DataType.Float, 0.75, device)

    weight = CNTKLib.ElementMin(one, CNTKLib.Pow(CNTKLib.ElementDivide(count, xMax), alpha), "min")
    columnHot = CNTKLib.OneHotOp(column, VOCABULARY, sparse, Axis(0))
    rowHot = CNTKLib.OneHotOp(row, VOCABULARY, sparse, Axis(0))
    columnVector = CNTKLib.Alias(CNTKLib.Times(columnVectors, columnHot))
    rowVector = CNTKLib.Alias(CNTKLib.Times(rowVectors, rowHot))
    columnBias = CNTKLib.Alias(CNTKLib.TransposeTimes(columnBiases, columnHot))
    rowBias = CNTKLib.Alias(CNTKLib.TransposeTimes(rowBiases, rowHot))
    product = CNTKLib.ReduceSum(CNTKLib.ElementTimes(columnVector, rowVector), Axis(0))
    error = CNTKLib.Minus(CNTKLib.Plus(CNTKLib.Plus(product, columnBias), rowBias), CNTKLib.Log(count))
    model = CNTKLib.ReduceSum(CNTKLib.ElementTimes(CNTKLib.Square(error), weight), Axis(1))
    for node in (weight, columnHot, columnVector, columnBias, product, error, model):
        print("shape", node.Output.Shape.AsString())

    rate = (
        TrainingParameterScheduleDouble(0.005, 1)
        if random
        else TrainingParameterScheduleDouble(0.1, 36000000)
    )
    learner = CNTKLib.SGDLearner(model.Parameters(), rate)
    trainer = CNTKLib.CreateTrainer(model, model, model, [learner])

    sampleShape = NDShape.CreateNDShape([1])
    for step in range(steps):
        pair = np.arange(step * BATCH, (step + 1) * BATCH)
        columns = (pair * 2654435761 // 65536 % VOCABULARY).astype(np.float32)
        rows = (pair * 2246822519 // 65536 % VOCABULARY).astype(np.float32)
        arguments = {
            count: Value.CreateBatch(sampleShape, columns, device),
            column: Value.CreateBatch(sampleShape, columns, device),
            row: Value.CreateBatch(sampleShape, rows, device),
        }
        trainer.TrainMinibatch(arguments, False, device)
        print("loss", trainer.PreviousMinibatchLossAverage())

    for trained in (columnVectors, rowVectors, columnBiases, rowBiases):
        (values,) = Value(trained.Value()).GetDenseData(trained)
        print("norm", np.abs(values).sum(dtype=np.float64))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 432, "random" in sys.argv, "sparse" in sys.argv)
