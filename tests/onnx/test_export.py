"""ONNX Runtime gives this package's numbers for exported models. A test has many outputs, to compile once."""

import numpy as np
import onnx
import pytest

from cntk_bridge import Axis, Constant, DataType, Function, ModelFormat, PaddingMode, PoolingType, Variable
from cntk_bridge import CNTKLib as C
from tests.support.onnx_models import (
    BATCH,
    assert_close,
    batched,
    constant,
    evaluated,
    export,
    load,
    operators,
    random,
    run,
    sequence,
    weights,
)

A0, A1, A2, ALL, STATIC = Axis(0), Axis(1), Axis(2), Axis.AllAxes(), Axis.AllStaticAxes()
MAX, AVERAGE = PoolingType.Max, PoolingType.Average


@pytest.fixture
def agrees(tmp_path):
    """Compares with ONNX Runtime, and with the file loaded again."""

    def check(outputs, data=None, tolerance=1e-5):
        function = Function.Combine(outputs)
        feeds = {
            x: (data or {})[x]
            if x in (data or {})
            else random(*[3] * bool(x.DynamicAxes), *x.Shape[::-1], seed=i)
            for i, x in enumerate(function.Arguments)
        }
        path, expected = export(function, tmp_path / "model.onnx"), evaluated(function, feeds)
        found = run(path, feeds.values())
        assert_close(found, expected, tolerance)
        for array, variable in zip(found, function.Outputs, strict=True):
            lengths = array.shape[bool(variable.DynamicAxes) :][::-1]
            assert all(a == b or b < 0 for a, b in zip(lengths, variable.Shape, strict=True))
        loaded, names = load(path), [x.name for x in onnx.load(path).graph.input]
        arrays = dict(zip(names, feeds.values(), strict=True))
        assert_close(evaluated(loaded, {x: arrays[x.Name] for x in loaded.Arguments}), expected, tolerance)
        return path

    return check


def test_functions_of_one_operand(agrees):
    x = batched(4, 2)
    names = """Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Ceil Round Abs Reciprocal Square Sin Cos Tan
        Asin Acos Atan Sinh Cosh Asinh Atanh ELU SELU Softplus Softsign StraightThrough StopGradient
        OnesLike ElementNot Alias"""
    others = [
        C.LeakyReLU(x, 0.1),
        C.ELU(x, 0.5),
        C.HardSigmoid(x, 0.7, 0.4),
        C.Dropout(x, 0.5),
        C.Clip(x, constant([], -0.5), constant([], 0.25)),
        C.Clip(x, constant([], 0.5), constant([], 0.25)),
        C.Cast(x, DataType.Double),
    ]
    agrees([getattr(C, name)(x) for name in names.split()] + others)


def test_broadcasting_is_at_axis_0(agrees):
    x, y, w, scalar = batched(3, 2), batched(3), weights(3, 1, 4), batched()
    names = """Plus Minus ElementTimes ElementDivide ElementMin ElementMax LogAddExp
        Less LessEqual Greater GreaterEqual Equal NotEqual ElementXor"""
    others = [
        C.Plus(y, w),
        C.Minus(w, x),
        C.Plus(scalar, x),
        C.Clip(x, weights(3), y),
        C.PReLU(weights(3), x),
        C.ElementSelect(C.ReLU(y), x, w),
    ]
    agrees([getattr(C, name)(x, y) for name in names.split()] + others)


def test_values_at_the_edges(agrees):
    x, y = batched(6), batched(6)
    data = {x: np.float32([[0, -1, 1e-38, 2, -2, 0]]), y: np.float32([[0, 0, 1, 0.5, 3, -1]])}
    outputs = [C.Log(x), C.Sqrt(x), C.ElementDivide(x, y), C.Reciprocal(y), C.Pow(x, y), C.Round(y)]
    log, root, quotient, _, power, rounded = run(agrees(outputs, data), data.values())
    assert (log[0, 0], root[0, 1], quotient[0, 1], power[0, 5], rounded[0, 3]) == (
        np.float32(-85.1),
        0,
        0,
        0,
        1,
    )


@pytest.mark.parametrize("x", [batched(2, 3, 4), weights(2, 3, 4)], ids=["batch", "static"])
def test_rearranging(agrees, x):
    pads = [C.Pad(x, mode, [1, 0, 2], [0, 2, 1], 5) for mode in PaddingMode]
    slices = [
        C.Slice(x, [A2, A0], [1, 0], [0, -1], [2, 1]),
        C.Slice(x, [A2], [0], [0], [-1]),
        C.Slice(x, [A2], [1], [-1], [-1]),
    ]
    shapes = [C.Reshape(x, [6, -1]), C.Flatten(x), C.Squeeze(C.ExpandDims(x, A1)), C.Unsqueeze(x, [A0, A2])]
    orders = [C.TransposeAxes(x, A0, A2), C.TransposeAxes(x, A1, Axis(4)), C.Transpose(x, [A1, A2, A0])]
    joins = [C.Splice([x, x], A1), C.Splice([x, weights(2)], Axis(3)), C.Splice([batched(5), x], A0)]
    agrees([*pads, *slices, *shapes, *orders, *joins, *C.TopK(x, 2, A1).Outputs])


def test_lookups(agrees):
    x = batched(3, 2)
    data = {x: np.float32([[[0, 1.9, 3], [-0.5, -1, 4]], [[2, 2, np.nan], [1e20, 1, 0]]])}
    hots = [C.OneHotOp(x, 4, False, axis) for axis in (A0, A1, Axis(-1))]
    agrees([*hots, C.Times(weights(2, 4), C.OneHotOp(x, 4, True, A0))], data)
    valid = {x: np.float32([[[0, 1.9, 3], [-0.5, 3.5, 2]]])}
    agrees([C.GatherOp(x, weights(5, 4)), C.GatherOp(x, weights(4))], valid)


@pytest.mark.parametrize("bad", [-1, 4, np.nan, 1e20])
def test_an_id_outside_the_table_stays_an_error(bad, tmp_path):
    path = export(C.GatherOp(batched(1), weights(5, 4)), tmp_path / "model.onnx")
    with pytest.raises(Exception, match="out of data bounds"):
        run(path, [np.float32([[bad]])])


@pytest.mark.parametrize("maps", [1, 2])
def test_a_convolution_of_one_axis_over_padded_channels(agrees, maps):
    agrees([C.Convolution(weights(3, 4, maps), batched(7, 4), [1, 4])])


def test_a_batch_of_another_length(agrees):
    x = batched(4)
    agrees([C.Tanh(C.ToBatch(C.Reshape(C.UnpackBatch(x), [2, -3]))), C.ToBatch(weights(2, 5))])


@pytest.mark.parametrize("x", [batched(2, 3, 4), weights(2, 3, 4)], ids=["batch", "static"])
def test_reductions_and_softmaxes(agrees, x):
    kinds = [
        C.ReduceSum,
        C.ReduceMean,
        C.ReduceMax,
        C.ReduceMin,
        C.ReduceProd,
        C.ReduceLogSum,
        C.Argmax,
        C.Argmin,
    ]
    others = [
        C.ReduceSum(x, STATIC),
        C.Argmax(x, STATIC),
        C.ReduceMean(x, ALL),
        C.ReduceL2(x, [A0, A2], False),
    ]
    softmaxes = [C.Softmax(x), C.Softmax(x, A1), C.LogSoftmax(x, A2), C.Hardmax(x)]
    agrees([kind(x, A1) for kind in kinds] + others + softmaxes)


def test_along_the_batch(agrees):
    x = batched(4)
    whole = [C.ReduceSum(x, BATCH[0]), C.Argmax(x, BATCH[0]), C.Argmax(x, ALL), C.EyeLike(x, False)]
    agrees([*whole, C.ToBatch(C.Softmax(C.UnpackBatch(x), A1))])


def test_products(agrees):
    x, m, v = batched(3, 4), batched(2, 3), batched(3)
    static = [
        C.Times(weights(2, 3), x),
        C.Times(weights(2, 3, 4), x),
        C.Times(weights(2, 5, 3), x, 2),
        C.Times(weights(2), v),
    ]
    each = [
        C.Times(m, x),
        C.Times(m, v),
        C.Times(m, weights(3, 5)),
        C.TransposeTimes(x, v),
        C.TransposeTimes(v, v),
    ]
    others = [
        C.TransposeTimes(weights(3, 2), x),
        C.Times(weights(2, 3), weights(3)),
        C.Gemm(m, x, weights(2, 4), 2, 3),
        C.MatMul(x, m),
    ]
    agrees(static + each + others)


def test_losses(agrees):
    z, label = batched(4), batched(4)
    chance = C.Sigmoid(z)
    kinds = [C.CrossEntropyWithSoftmax, C.ClassificationError, C.SquaredError, C.CosineDistance]
    others = [
        C.ClassificationError(z, label, 2),
        C.BinaryCrossEntropy(chance, label),
        C.WeightedBinaryCrossEntropy(chance, label, C.Exp(z)),
    ]
    agrees(
        [kind(z, label) for kind in kinds] + others,
        {label: np.eye(4, dtype=np.float32)[[1, 3, 0]]},
    )


def test_convolutions(agrees):
    x, shared, same = batched(8, 7, 4), [True], [True, True, False]
    agrees(
        [
            C.Convolution(weights(3, 3, 4, 2), x, [2, 2, 4], shared, same),
            C.Convolution(weights(2, 4, 4, 2), x, [1, 3, 4], shared, same),
            C.Convolution(weights(1, 1, 4, 2), x, [4, 4, 4], shared, same),  # it skips the first cells
            C.Convolution(weights(3, 2, 2, 6), x, [1, 1, 4], shared, [False], [2, 2, 1], 1, 2),
            C.Convolution(weights(3, 3, 2, 2), x, [2, 2, 1]),  # it slides along the channels too
            C.Convolution(weights(3, 7, 2), batched(8, 7), [1, 7], shared, [True, False]),
            C.SpatialConvolution(weights(3, 3, 2), batched(5, 4), [1, 1], shared, [True], [1], 0),
            C.Convolution(weights(2, 2, 4, 3), weights(3, 3, 4), [1, 1, 4], shared, [False]),
        ]
    )


def test_transposed_convolutions(agrees):
    x, shared, same = batched(4, 3, 2), [True], [True, True, False]
    agrees(
        [
            C.ConvolutionTranspose(weights(3, 3, 5, 2), x, [2, 2, 5], shared, same),
            C.ConvolutionTranspose(weights(3, 3, 5, 2), x, [2, 2, 5], shared, same, [8, 6, 5]),
            C.ConvolutionTranspose(weights(2, 3, 5, 2), x, [3, 2, 5], shared, [False], [13, 8, 5]),
            C.ConvolutionTranspose(weights(2, 2, 2, 1), x, [1, 1, 1], shared, [False]),
        ]
    )


def test_pooling(agrees):
    x = batched(8, 7, 2)
    settings = [
        ([3, 3], [2, 2], [True]),
        ([2, 3], [3, 2], [False], True),
        ([2, 2], [1, 1], [True], False, True),
        ([1, 1], [4, 3], [True]),
        ([1, 1], [2, 4], [False], True),
        ([2, 2, 2], [2, 2, 1], [False]),
    ]
    agrees(
        [C.Pooling(x, kind, *rest) for kind in (MAX, AVERAGE) for rest in settings]
        + [C.Pooling(x, AVERAGE, [-2])]
    )


def test_other_operations_on_images(agrees):
    x, regions = batched(6, 4, 4), batched(4, 2)
    settings = [([2, 2], [2, 2], [False]), ([3, 3], [2, 2], [True]), ([1, 1], [3, 3], [True])]
    unpooled = [C.Unpooling(C.Exp(C.Pooling(x, MAX, *rest)), x, MAX, *rest) for rest in settings]
    boxes = np.float32([[[0, 0, 10, 6], [3, 1, 7, 5]]] * 3)
    agrees([*unpooled, C.ROIPooling(x, regions, MAX, [2, 3], 0.5)], {regions: boxes})
    moved = [C.DepthToSpace(x, 2), C.SpaceToDepth(x, 2), C.Crop(x, weights(3, 2, 4), 1, 2)]
    scaled = [
        C.LocalResponseNormalization(x, 1, 2, 0.5, 0.75),
        C.MeanVarianceNormalization(x),
        C.ImageScaler(x, 2, [1, 2, 3, 4]),
    ]
    agrees(moved + scaled)


def normalised(x, spatial=True):
    size = x.Shape[-1] if spatial else x.Shape.TotalSize
    statistics = (
        constant([size], random(size)),
        constant([size], random(size, seed=1) + 1.5),
        Constant.Scalar(DataType.Float, 9),
    )
    return C.BatchNormalization(x, weights(size), weights(1, size), *statistics, spatial, 0, 0, 1e-3)


def test_batch_normalization_uses_the_running_statistics(agrees):
    x = batched(3, 2, 4)
    agrees([normalised(x), normalised(x, False), normalised(batched(5))])


def test_a_usual_network_has_the_usual_operators(agrees):
    x = sequence(8, 8, 3, name="image")
    features = C.Plus(
        C.Convolution(weights(3, 3, 3, 4), x, [1, 1, 3], [True], [True, True, False]), weights(1, 1, 4)
    )
    statistics = constant([4], [0, 1, 2, 3]), constant([4], [1, 2, 3, 4]), Constant.Scalar(DataType.Float, 9)
    features = C.LeakyReLU(C.BatchNormalization(features, weights(4), weights(4), *statistics, True), 0.1)
    features = C.Dropout(C.Reshape(C.Pooling(features, MAX, [2, 2], [2, 2]), [64]), 0.5)
    path = agrees([C.Softmax(C.Plus(C.Times(weights(5, 64), features), weights(5)))])
    assert (
        " ".join(operators(path))
        == "Conv Add BatchNormalization LeakyRelu MaxPool Reshape MatMul Add Softmax"
    )
    assert onnx.helper.printable_value_info(onnx.load(path).graph.input[0]) == "%image[FLOAT, batchx3x8x8]"


def test_free_dimensions(agrees):
    x = batched(-3, -3, 2)
    y = C.Convolution(weights(3, 3, 2, 4), x, [1, 1, 2], [True], [True, True, False])
    outputs = [
        C.Pooling(y, MAX, [2, 2], [2, 2]),
        C.Splice([x, weights(1, 1, 3)], A2),
        C.Reshape(y, [2, 2], A2, Axis(3)),
        C.Slice(y, [A0], [1], [-1]),
    ]
    for kind in (MAX, AVERAGE):
        outputs += [
            C.Pooling(x, kind, [3, 2], [2, 3], [True]),
            C.Pooling(x, kind, [2, 1], [3, 3], [False], True),
        ]
    outputs.append(C.Pooling(x, AVERAGE, [2, 1], [4, 2], [1, 2], [2, 1]))
    outputs.append(C.Convolution(weights(3, 2, 2, 3), x, [3, 2, 2], [True], [True, True, False]))
    outputs.append(C.ConvolutionTranspose(weights(3, 4, 3, 2), x, [2, 2, 3], [True], [True, True, False]))
    for size in (4, 9):
        agrees(outputs, {x: random(2, 2, 5, size)})


def test_double(agrees):
    x = batched(3, dtype=DataType.Double)
    z = C.Plus(C.Times(weights(4, 3, dtype=np.float64), x), Constant.Scalar(DataType.Float, 0.5))
    agrees(
        [C.Softmax(C.LeakyReLU(C.Tanh(z), 0.1)), C.Log(z)],
        {x: random(2, 3, dtype=np.float64)},
        tolerance=1e-12,
    )


def test_names(agrees):
    odd = 'a "b"\n\\ é'
    x, y, z = batched(2, name="x"), batched(2, name="x"), batched(2)
    total = C.Plus(C.Plus(x, weights(2, name=odd), "sum"), C.LeakyReLU(C.Plus(y, z), 0.1, "block"), "sum")
    path = agrees([total, C.Exp(total), C.Alias(total, "x_2"), x])
    graph = onnx.load(path).graph
    assert [x.name for x in graph.input] == ["x", "x_2", "input"]
    assert [x.name for x in graph.output] == ["sum", "output", "x_2_2", "x_3"]
    assert {x.name: x.op_type for x in graph.node if x.name} == {
        "sum": "Add",
        "block": "LeakyRelu",
        "sum_2": "Add",
        "x_2": "Identity",
    }
    assert [x.Name for x in load(path).Parameters()] == [odd]


def test_a_deep_graph(tmp_path):
    y, one = batched(1), Constant.Scalar(DataType.Float, 1)
    for _ in range(3000):
        y = C.Plus(y, one)
    again = export(load(export(y, tmp_path / "deep.onnx")), tmp_path / "again.onnx")
    assert operators(again) == ["Add"] * 3000


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: C.Assign(weights(2), weights(2), "step"), "Assign 'step'.*no operator"),
        (lambda: C.Times(weights(2, 3, 4), batched(3, 4, -3, -3)), "Times.*free dimension"),
        (lambda: C.Exp(Variable.PlaceholderVariable([2], BATCH)), "Placeholder.*not known"),
    ],
)
def test_a_refusal_names_the_node_and_keeps_the_old_file(tmp_path, build, message):
    path = tmp_path / "old.onnx"
    path.write_bytes(b"old")
    with pytest.raises((NotImplementedError, ValueError), match=f"Cannot save .*old.onnx.*{message}"):
        build().Save(path, ModelFormat.ONNX)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


def test_the_blocks_of_transformers(agrees):
    x, mask = batched(4, 3, 2), batched(3)
    outputs = [
        C.Erf(x),
        C.Gelu(x),
        C.Gelu(x, True),
        C.LayerNormalization(x, weights(4), weights(4)),
        C.LayerNormalization(x, weights(4, 3), weights(1), 0.1),
        C.ScaledDotProductAttention(x, weights(4, 3), C.Exp(x), A1, C.ReLU(mask), True),
    ]
    found = operators(agrees(outputs))
    assert (found.count("Erf"), found.count("LayerNormalization"), found.count("MatMul")) == (2, 1, 2)


@pytest.mark.parametrize("x", [batched(5, 4, 2), batched(-3, -3, 2)], ids=["fixed", "free"])
def test_resizing(agrees, x):
    small = C.Pooling(x, MAX, [2, 2], [2, 2])
    images = [C.ResizeBilinear(x, 3, 7), C.ResizeBilinear(small, x, True), C.UpsampleBilinear(x, 1.5)]
    others = [C.UpsampleBilinear(x, 0.7, True), C.UpsampleBilinear(C.ReduceSum(x, [A2], False), 2)]
    assert operators(agrees(images + others, {x: random(3, 2, 4, 5)})).count("Resize") == 3
