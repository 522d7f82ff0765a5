"""Loaded models give ONNX Runtime's numbers. The graphs are in the forms that exporters write."""

import numpy as np
import onnx
import pytest

from cntk_bridge import CNTKLib, Function, Trainer, TrainingParameterScheduleDouble
from tests.support.onnx_models import (
    CPU,
    assert_close,
    batch_value,
    batched,
    evaluated,
    export,
    load,
    random,
    run,
    written,
)


@pytest.fixture
def agrees(tmp_path):
    def check(text, opset, x, **stored):
        path = written(tmp_path / "model.onnx", text, opset, **stored)
        function = load(path)
        expected = run(path, [x])
        assert_close(evaluated(function, {function.Arguments[0]: x}), expected)
        for variable, array in zip(function.Outputs, expected, strict=True):
            assert variable.Shape[::-1] == array.shape[bool(variable.DynamicAxes) :]
        return function

    return check


RESIDUAL = """(float[N,3,8,8] x) => (float[N,5] y) {
    a = Conv <pads = [1,1,1,1], strides = [2,2]> (x, w1, b1)
    b = BatchNormalization <epsilon = 0.001> (a, scale, shift, mean, variance)
    c = Relu (b)
    d = MaxPool <kernel_shape = [3,3], pads = [1,1,1,1]> (c)
    e = Conv <pads = [1,1,1,1], group = 2> (d, w2)
    f = Add (e, d)
    g = GlobalAveragePool (f)
    h = Flatten (g)
    [classifier] y = Gemm <transB = 1> (h, w3, b3)
}"""
SHAPES = {
    "w1": (4, 3, 3, 3),
    "b1": [4],
    "scale": [4],
    "shift": [4],
    "mean": [4],
    "w2": (4, 2, 3, 3),
    "w3": (5, 4),
    "b3": [5],
}
WEIGHTS = {name: random(*shape, seed=i) for i, (name, shape) in enumerate(SHAPES.items())} | {
    "variance": random(4) + 2
}


@pytest.mark.parametrize("opset", [7, 13, 21])
def test_a_residual_network(agrees, opset):
    function = agrees(RESIDUAL, opset, random(2, 3, 8, 8), **WEIGHTS)
    assert {x.Name for x in function.Parameters()} == {"w1", "b1", "scale", "shift", "w2", "w3", "b3"}
    assert (function.Arguments[0].Name, function.Output.Name) == ("x", "y")
    assert function.FindByName("classifier").Output.Shape == (5,)


def test_a_loaded_model_trains_and_is_saved_as_cntkv2(tmp_path):
    model, label = load(written(tmp_path / "model.onnx", RESIDUAL, 18, **WEIGHTS)), batched(5)
    loss, (x,), images = CNTKLib.CrossEntropyWithSoftmax(model, label), model.Arguments, random(5, 3, 8, 8)
    learner = CNTKLib.SGDLearner(model.Parameters(), TrainingParameterScheduleDouble(0.2))
    trainer, losses = Trainer.CreateTrainer(model, loss, loss, [learner]), []
    for _ in range(100):
        trainer.TrainMinibatch({x: batch_value(x, images), label: batch_value(label, np.eye(5))}, False, CPU)
        losses.append(trainer.PreviousMinibatchLossAverage())
    assert losses[-1] < losses[0] / 2
    assert not any(np.array_equal(x.Value(), WEIGHTS[x.Name]) for x in model.Parameters() if x.Name != "b1")
    again = Function.Load(model.Save(), CPU)
    assert_close(evaluated(again, {again.Arguments[0]: images}), evaluated(model, {x: images}))


def test_arithmetic_on_shapes_is_folded(agrees):
    text = """(float[N,4,3] x) => (float[N,2,6] y, float[N,5,3] z) {
        shape = Shape (x)
        zero = Constant <value_int = 0> ()
        first = Constant <value_ints = [0]> ()
        two = Constant <value_ints = [2]> ()
        batch = Gather (shape, zero)
        rows = Unsqueeze (batch, first)
        channels = Slice (shape, one, two)
        half = Div (channels, two)
        wanted = Concat <axis = 0> (rows, half, rest)
        y = Reshape (x, wanted)
        size = Concat <axis = 0> (rows, one, one)
        tokens = Expand (token, size)
        z = Concat <axis = 1> (tokens, x)
    }"""
    function = agrees(
        text, 17, random(3, 4, 3), one=np.array([1]), rest=np.array([-1]), token=random(1, 1, 3)
    )
    assert [x.Name for x in function.Parameters()] == ["token"]


def test_a_model_made_for_one_sample_takes_any_number(tmp_path):
    text = "(float[1,2,3] x) => (float[1,6] y) { y = Reshape (x, shape) }"
    function, x = load(written(tmp_path / "one.onnx", text, 13, shape=np.array([1, 6]))), random(4, 2, 3)
    assert function.Output.Shape == (6,)
    assert_close(evaluated(function, {function.Arguments[0]: x}), [x])


def test_a_fixed_first_axis_that_is_no_batch(agrees):
    text = "(float[3,4] x) => (float[4,4] y) { t = Transpose (x)\n y = MatMul (t, x) }"
    assert agrees(text, 13, random(3, 4)).Arguments[0].DynamicAxes == []


def test_a_batch_of_one_that_is_squeezed_away(agrees):
    text = """(float[1,2,4,3] x) => (float[3,3] y) {
        c = Conv (x, w)
        s = Squeeze (c)
        y = Softmax <axis = 1> (s)
    }"""
    agrees(text, 13, random(1, 2, 4, 3), w=random(3, 2, 2, 3))


def test_settings_as_attributes_in_old_opsets(agrees):
    text = """(float[N,2,3,4] x) => (float[N,2,3,4] a, float[N,2,3,4] b, float[N,2,3,2] c, float[N,2,4,6] d,
            float[N,2,1,4] e, float[N,2,6,8] f) {
        a = Softmax <axis = 2> (x)
        b = Clip <min = -0.5> (x)
        c = Slice <axes = [3], starts = [1], ends = [-1]> (x)
        d = Pad <pads = [0,0,1,0,0,0,0,2], value = 3.0> (x)
        s = ReduceSum <axes = [2], keepdims = 0> (x)
        e = Unsqueeze <axes = [2]> (s)
        f = Upsample <scales = [1.0,1.0,2.0,2.0]> (x)
    }"""
    agrees(text, 8, random(2, 2, 3, 4))


def test_settings_as_inputs_in_new_opsets(agrees):
    text = """(float[N,4,3,4] x) => (float[N,4,3,4] a, float[N,4,3,4] b, float[N,4,3,2] c, float[N,4,5,3] d,
            float[N,1,3,4] e, float[N,3,3,4] f, float[N,4,6,8] g, float[N,4,2,4] h, float[N,1,6,8] i) {
        a = Softmax <axis = 2> (x)
        b = Clip (x, , high)
        c = Slice (x, last, far, last, back)
        d = Pad <mode = "edge"> (x, pads)
        e, f = Split <axis = 1> (x, sizes)
        g = Resize (x, , scales)
        h = Gather <axis = 2> (x, picks)
        i = DepthToSpace <blocksize = 2, mode = "CRD"> (x)
    }"""
    lists = {
        "last": [-1],
        "far": [-99],
        "back": [-2],
        "pads": [0, 0, 2, -1, 0, 0, 0, 0],
        "sizes": [1, 3],
        "picks": [-1, 0],
    }
    stored = {name: np.array(x) for name, x in lists.items()} | {
        "high": np.float32(0.3),
        "scales": np.float32([1, 1, 2, 2]),
    }
    assert agrees(text, 18, random(2, 4, 3, 4), **stored).Parameters() == []


def test_padding_of_windows(agrees):
    nodes = [
        'Conv <auto_pad = "SAME_UPPER", strides = [2,2]> (x, w)',
        'Conv <auto_pad = "SAME_LOWER", strides = [2,2]> (x, w)',
        "Conv <pads = [0,2,1,0], dilations = [2,1]> (x, w)",
        "ConvTranspose <strides = [2,2], pads = [1,0,1,0], output_padding = [1,1]> (x, w)",
        "ConvTranspose <strides = [2,1], group = 2> (x, w)",
        "MaxPool <kernel_shape = [3,2], strides = [2,3], pads = [0,1,0,1], ceil_mode = 1> (x)",
        "AveragePool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (x)",
        """AveragePool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1],
            ceil_mode = 1, count_include_pad = 1> (x)""",
    ]
    outputs = ", ".join(f"float[N,?,?,?] y{i}" for i in range(len(nodes)))
    body = "\n".join(f"y{i} = {node}" for i, node in enumerate(nodes))
    agrees(f"(float[N,2,6,5] x) => ({outputs}) {{ {body} }}", 19, random(2, 2, 6, 5), w=random(2, 2, 3, 2))


def test_embeddings_and_attention(agrees):
    text = """(int64[N,3] x) => (float[N,3,4] y, int64[N,3] best) {
        e = Gather (table, x)
        n = LayerNormalization (e, scale)
        t = Transpose <perm = [0,2,1]> (n)
        s = MatMul (n, t)
        p = Softmax (s)
        y = MatMul (p, e)
        best = ArgMax <axis = 2, keepdims = 0> (y)
    }"""
    agrees(text, 17, np.array([[0, 4, -1], [2, 1, -5]]), table=random(5, 4), scale=random(4))


def test_the_sequence_axis_of_cntks_own_exports(tmp_path):
    """CNTK 2.7 writes [Sequence, 1, ...] even into a convolution, which ONNX Runtime refuses."""
    text = """(float[Sequence,1,2,3,3] x) => (float[Sequence,1,4] y) {
        c = Conv (x, w)
        r = Reshape (c, shape)
        y = Softmax <axis = 2> (r)
    }"""
    w, x = random(4, 2, 3, 3), random(5, 2, 3, 3, seed=1)
    model = onnx.load(path := written(tmp_path / "cntk.onnx", text, 9, w=w, shape=np.array([0, 1, 4])))
    model.producer_name = "CNTK"
    onnx.save(model, path)
    function, powers = load(path), np.exp(np.einsum("nchw,mchw->nm", x, w))
    assert (function.Arguments[0].Shape, len(function.Output.DynamicAxes)) == ((3, 3, 2), 2)
    assert_close(evaluated(function, {function.Arguments[0]: x}), [powers / powers.sum(1, keepdims=True)])


def test_external_data(tmp_path):
    model = onnx.load(path := written(tmp_path / "model.onnx", RESIDUAL, 18, **WEIGHTS))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert not onnx.load(path, load_external_data=False).graph.initializer[0].raw_data
    assert all(np.array_equal(x.Value(), WEIGHTS[x.Name]) for x in load(path).Parameters())


def test_float16_weights_are_read_as_float(tmp_path):
    text = "(float16[N,3] x) => (float[N,2] y) { h = MatMul (x, w)\n y = Cast <to = 1> (h) }"
    w, x = random(3, 2).astype(np.float16), random(4, 3)
    function = load(written(tmp_path / "half.onnx", text, w=w))
    assert np.array_equal(function.Parameters()[0].Value(), w)
    assert_close(evaluated(function, {function.Arguments[0]: x}), [x @ w.astype(np.float32)])


def test_nodes_that_work_along_a_symbolic_batch(tmp_path):
    text = """(float[N,2,3,4] x) => (float[N,2,3,4] y, float[N,N] z, float[N,2,2,3] v) {
        y = Softmax <axis = 0> (x)
        f = Flatten (x)
        t = Transpose (f)
        z = MatMul (f, t)
        frames = Reshape (x, each)
        c = Conv (frames, w)
        v = Reshape (c, back)
    }"""
    shapes = {"each": [-1, 1, 3, 4], "back": [-1, 2, 2, 3]}
    path = written(tmp_path / "model.onnx", text, w=random(1, 1, 2, 2), **shapes)
    function = load(path)
    for x in (random(3, 2, 3, 4), random(5, 2, 3, 4)):
        assert_close(evaluated(function, {function.Arguments[0]: x}), run(path, [x]))


def test_free_lengths_as_settings_and_as_numbers(tmp_path):
    text = """(float[N,T,2] x) => (float[N,?,2] a, float[N,?,2] b, float[N,?,2] c, float[N,T,2] d,
            float[N,?,2] e, float[N,T,2] f) {
        n = Shape <start = 1, end = 2> (x)
        half = Div (n, two)
        a = Slice (x, half, n, one)
        b = Slice (x, last, far, one, back)
        more = Mod (n, two)
        pads = Concat <axis = 0> (two, more)
        c = Pad <mode = "reflect"> (x, pads, , one)
        count = Cast <to = 1> (n)
        sums = CumSum (x, one)
        d = Div (sums, count)
        times = Concat <axis = 0> (one, two, one)
        e = Tile (x, times)
        order = ArgMax <axis = 1> (x)
        peak = GatherElements <axis = 1> (x, order)
        f = Sub (x, peak)
    }"""
    path = written(tmp_path / "model.onnx", text, one=[1], two=[2], last=[-1], far=[-99], back=[-2])
    function = load(path)
    again = export(Function.Load(function.Save(), CPU), tmp_path / "again.onnx")
    for x in (random(3, 5, 2), random(2, 8, 2)):
        expected = run(path, [x])
        assert_close(evaluated(function, {function.Arguments[0]: x}), expected)
        assert_close(run(again, [x]), expected)


def test_a_models_own_functions_and_a_branch_on_a_shape(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 18, "own" : 1]> model (float[N,3] x) => (float[N,3] y) {
        width = Shape <start = 1> (x)
        two = Constant <value_ints = [2]> ()
        wide = Greater (width, two)
        y = If (wide) <then_branch = yes () => (float[N,3] a) { a = own.Leak <slope = 0.5> (x) },
                       else_branch = no () => (float[N,3] b) { b = Det (x) }>
    }
    <domain: "own", opset_import: ["" : 18]> Leak <slope> (v) => (w) {
        w = LeakyRelu <alpha: float = @slope> (v)
    }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    function, x = load(path), random(2, 3)
    assert_close(evaluated(function, {function.Arguments[0]: x}), [np.maximum(x, x / 2)])
