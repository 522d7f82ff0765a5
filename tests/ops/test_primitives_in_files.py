import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DataType, Function, Value, Variable
from cntk_bridge.api.function import operation as primitive
from cntk_bridge.graph.nodes import Block
from cntk_bridge.ops import elementwise, losses, reductions, softmax
from tests.support.formulas import Short, cases, fixed, variable
from tests.support.graphs import outputs_of
from tests.support.scenarios import (
    BATCH,
    Operand,
    dynamic_axes,
    evaluate,
    numbers,
    operation,
    parameter,
)

UNARY = """Negate Sigmoid Tanh ReLU Exp Log Sqrt Square Floor Ceil Round Abs Reciprocal Sin Cos Tan Atan
    Sinh Cosh Asinh ELU SELU Softplus Softsign Softmax LogSoftmax Hardmax StraightThrough StopGradient
    ElementNot Transpose Flatten Squeeze ZerosLike OnesLike"""
BINARY = """Plus Minus ElementTimes ElementDivide Pow LogAddExp Equal NotEqual Less LessEqual Greater
    GreaterEqual ElementAnd ElementOr ElementXor ElementMax ElementMin PReLU SquaredError CosineDistance"""
REDUCTIONS = [f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "LogSum")]
ALONG_AXIS = [*REDUCTIONS, "Argmax", "Argmin", "Softmax", "Flatten", "ExpandDims"]
ALONG_AXES = [*REDUCTIONS, "ReduceL1", "ReduceL2", "ReduceSumSquare"]


def every_operation(api, device):
    c = Short(api)
    x, y, u, v = (
        api.Variable.InputVariable(shape, api.DataType.Float, name, dynamic_axes(api, BATCH))
        for name, shape in {"x": [3, 2], "y": [3, 2], "u": [3], "v": [3]}.items()
    )
    w, one, chance = parameter(api, device, [2, 3], name="w"), c.Axis(1), c.Sigmoid(c.ReduceSum(u, c.Axis(0)))
    return c.Combine([
        *(getattr(c, name)(x) for name in UNARY.split()),
        *(getattr(c, name)(x, y, "") for name in BINARY.split()),
        *(getattr(c, name)(chance) for name in ("Asin", "Acos", "Atanh")),
        *(getattr(c, name)(x, one) for name in ALONG_AXIS),
        *(getattr(c, name)(x, [one], False) for name in ALONG_AXES),
        *(getattr(c, name)(u, v) for name in ("CrossEntropyWithSoftmax", "ClassificationError")),
        *(getattr(c, name)(x, y, one) for name in ("CrossEntropyWithSoftmax", "ClassificationError")),
        c.ReduceSum(x, [one, c.DefaultBatchAxis]), c.ReduceMax(x, c.AllStaticAxes), c.Softmax(u, c.Axis(0)),
        c.ELU(x, 0.5), c.LeakyReLU(x, 0.25), c.HardSigmoid(x, 0.25, 0.5), c.ConstantLike(x, 2.5),
        c.Clip(x, u, y), c.ElementSelect(u, x, y), c.Sum([x, y, u]), c.Mean([x, y]),
        c.Cast(c.Cast(x, c.DataType.Double), c.DataType.Float),
        c.Reshape(x, [-1]), c.Transpose(x, c.axes(1, 0)), c.Unsqueeze(x, [one]), c.Squeeze(chance, c.axes(0)),
        c.Slice(x, c.axes(0), [1], [0]), c.Slice(x, c.axes(0, 1), [0, 1], [3, 2], [-2, 1]),
        c.Splice([x, u], one),
        c.Pad(x, c.PaddingMode.SYMMETRICPAD, [1, 0], [2, 1]), c.ToBatch(c.UnpackBatch(x, "")),
        c.GatherOp(u, w), c.GatherOp(u, w, c.Axis(0)), c.TopK(x, 2).Outputs[1], c.TopK(x, 1, one).Outputs[0],
        c.EyeLike(u, False), c.MatMul(x, w), c.Gemm(x, y, u, 2.0, 0.5, False, True),
        c.BinaryCrossEntropy(chance, u), c.WeightedBinaryCrossEntropy(chance, c.Round(chance), c.Exp(chance)),
        c.ClassificationError(u, c.Hardmax(v), 2), c.CosineDistanceWithNegativeSamples(u, v, 1, 2),
        c.Assign(parameter(api, device, [2, 3], 1, "copy"), c.Sin(w)),
    ])  # fmt: skip


def written_out(var, meaning):
    """A variable's whole formula. CNTK rewrites axes once it knows the rank, so those are left out."""
    node = var.owner
    if node is None:
        return meaning.get(var) or var.name or f"{np.array(var.value).tolist()}"
    settings = {key: "" if "axis" in key.lower() else value for key, value in sorted(node.attributes.items())}
    if isinstance(node.op, Block):
        inner = {placeholder: written_out(x, meaning) for placeholder, x in node.arguments()}
        return (
            f"{node.op_name}{settings}<{written_out(node.op.root.outputs[node.outputs.index(var)], inner)}>"
        )
    return f"{node.op_name}{settings}({', '.join(written_out(x, meaning) for x in node.inputs)})"


def test_each_operation_has_the_structure_that_cntk_saves(from_cntk, device):
    saved = from_cntk(lambda api, device: every_operation(api, device).Save())
    theirs, ours = Function.Load(saved, device), every_operation(cntk_bridge, device)
    assert [written_out(x.var, {}) for x in ours.Outputs] == [written_out(x.var, {}) for x in theirs.Outputs]


def test_cntk_runs_each_operation_as_we_save_it(same_as_cntk, device):
    saved = every_operation(cntk_bridge, device).Save()
    same_as_cntk(lambda api, device: outputs_of(api, api.Function.Load(saved, device), device))


@cases(
    Sigmoid=(elementwise.SIGMOID, [3]),
    Pass=(elementwise.PASS, [3]),
    LogSoftmax=(softmax.LOG_SOFTMAX, [3, 2]),
    SumAll=(reductions.SUM_ALL, [3, 2]),
    SquaredError=(losses.SQUARED_ERROR, [3], [3]),
    CrossEntropyWithSoftmax=(losses.CROSS_ENTROPY_WITH_SOFTMAX, [3], Operand([3], data=[0, 0.25, 0.75])),
    ClassificationError=(losses.CLASSIFICATION_ERROR, fixed([3]), fixed([3], [0, 0, 1])),
    Logistic=(losses.LOGISTIC, Operand([1], low=0.1, high=0.9), fixed([1], [0, 1])),
)
def test_primitives_that_only_files_have(same_as_cntk, case):
    op, *operands = case
    shapes = [getattr(x, "shape", x) for x in operands]
    inputs = [
        Variable.InputVariable(x, DataType.Float, str(i), [Axis.DefaultBatchAxis()])
        for i, x in enumerate(shapes)
    ]
    saved = primitive(op, inputs, "").Save()

    def build(api, *variables):
        loaded = api.Function.Load(saved, api.DeviceDescriptor.CPUDevice)
        replacements = {x: variables[int(x.Name)] for x in loaded.Arguments}
        return loaded.Clone(api.ParameterCloningMethod.Share, replacements)

    same_as_cntk(operation(build, *operands))


def test_a_proxy_is_saved_but_cannot_run(same_as_cntk, device):
    x = variable([3])
    proxy = CNTKLib.CustomProxyOp([x], "Foreign", [4, 2], DataType.Double)
    assert same_as_cntk(lambda api, device: api.Function.Load(proxy.Save(), device).Output.Shape) == [4, 2]
    with pytest.raises(NotImplementedError, match=r"'Foreign'.*cannot be run"):
        evaluate(proxy, {x: Value.CreateBatch([3], numbers(3), device)}, device)
