"""Running a Function and an ONNX file on the same data."""

import math

import numpy as np
import onnx
import onnxruntime

from cntk_bridge import (
    Axis,
    Constant,
    DataType,
    DeviceDescriptor,
    Function,
    ModelFormat,
    NDArrayView,
    Parameter,
    Value,
    Variable,
)
from tests.support.scenarios import evaluate_all

CPU = DeviceDescriptor.CPUDevice
BATCH = [Axis.DefaultBatchAxis()]


def batched(*shape, name="", dtype=DataType.Float):
    return Variable.InputVariable(shape, dtype, name, BATCH)


def sequence(*shape, name=""):
    return Variable.InputVariable(shape, DataType.Float, name)


def random(*shape, seed=0, dtype=np.float32):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(dtype)


def weights(*shape, name="", dtype=np.float32):
    return Parameter(NDArrayView(shape, random(math.prod(shape), seed=sum(shape), dtype=dtype), CPU), name)


def constant(shape, values):
    return Constant(NDArrayView(shape, np.array(values, np.float32).ravel(), CPU))


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run(path, arrays):
    runner = session(path)
    return runner.run(None, {x.name: array for x, array in zip(runner.get_inputs(), arrays, strict=True)})


def export(function, path):
    function.Save(path, ModelFormat.ONNX)
    onnx.checker.check_model(path, full_check=True)
    return path


def load(path):
    return Function.Load(path, CPU, ModelFormat.ONNX)


def batch_value(variable, array):
    """`array` is row-major, with the batch first unless the variable has no dynamic axes."""
    data = array.astype(np.float64 if variable.DataType == DataType.Double else np.float32).ravel()
    shape = [*array.shape[:0:-1], 1, len(array)] if variable.DynamicAxes else array.shape[::-1]
    return Value(NDArrayView(shape, data, CPU))


def evaluated(function, feeds):
    """Each output, flat. `feeds` has an array for each variable."""
    values = {variable: batch_value(variable, array) for variable, array in feeds.items()}
    return [np.concatenate(x) for x in evaluate_all(function, values, CPU)]


def assert_close(found, expected, tolerance=1e-5):
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(np.ravel(a), np.ravel(b), tolerance, tolerance, err_msg=f"output {i}")


def operators(path):
    return [x.op_type for x in onnx.load(path).graph.node if x.op_type not in ("Constant", "Identity")]


def written(path, graph, opset=18, **initializers):
    """A model whose graph is given in ONNX's textual form."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> model {graph}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items()
    )
    onnx.save(model, path)
    return path
