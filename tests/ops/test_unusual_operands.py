"""Shapes, axes and layouts that are rare, but that CNTK runs."""

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DataType, NDArrayView, Parameter, Variable
from tests.support.formulas import cases, fixed, scenario_of
from tests.support.graphs import outputs_of
from tests.support.scenarios import SEQUENCE, Operand, evaluate, numbers, operation, parameter

STEPS = Axis.DefaultDynamicAxis()
RAGGED = (4, 1, 2, 3, 1)


@cases(
    slice_twice=(lambda c, x: c.Slice(x, [c.Axis(0), c.Axis(0)], [1, 1], [5, 3]), fixed([6, 2])),
    squeeze_nothing=(lambda c, x: c.Squeeze(x, []), [1, 3]),
    top_of_a_scalar=(lambda c, x: c.TopK(x, 1), fixed([])),
    normalised_vector=(lambda c, x: c.MeanVarianceNormalization(x, False, True), [5]),
    response_of_two_channels=(
        lambda c, x: c.LocalResponseNormalization(x, 2, 1, 0.3, 0.75),
        fixed([2, 2, 2]),
    ),
    response_of_three_channels=(
        lambda c, x: c.LocalResponseNormalization(x, 2, 1, 0.3, 0.75),
        fixed([2, 2, 3]),
    ),
    regions_with_a_last_axis=(
        lambda c, *x: c.ROIPooling(*x, cntk_bridge.PoolingType.Max, [2, 2], 1),
        [4, 4, 2],
        fixed([4, 2, 1], [0, 0, 3, 2, 1, 1, 3, 3]),
    ),
    several_labels=(lambda c, *x: c.CrossEntropyWithSoftmax(*x), [3], fixed([3, 2])),
    error_of_a_long_column=(lambda c, *x: c.ClassificationError(*x), fixed([3, 1, 1]), fixed([3], [0, 1, 0])),
    error_of_several_labels=(
        lambda c, *x: c.ClassificationError(*x),
        fixed([3]),
        fixed([3, 2], [0, 1, 0, 0]),
    ),
)
def test_values_and_gradients(same_as_cntk, case):
    same_as_cntk(scenario_of(*case))


@pytest.mark.parametrize("kind", ["Sum", "Max", "Min", "Prod", "LogSum", "Mean", "L2"])
@pytest.mark.parametrize("others", ["alone", "static", "batch"])
def test_a_list_of_axes_with_the_sequence(same_as_cntk, kind, others):
    def build(api, x):
        more = {"alone": [], "static": [api.Axis(0)], "batch": [api.Axis.DefaultBatchAxis()]}[others]
        return getattr(api.CNTKLib, f"Reduce{kind}")(x, [api.Axis.DefaultDynamicAxis(), *more])

    operand = Operand([3, 2], SEQUENCE, low=0.5, gradient=kind in ("Sum", "Mean", "L2"))
    same_as_cntk(operation(build, operand, lengths=(2, 2) if kind == "Mean" else (3, 1, 2)))


def test_the_mean_of_a_sequence_leaves_out_the_padding(device):
    x = Variable.InputVariable([1], DataType.Float)
    inputs = {x: cntk_bridge.Value.CreateBatchOfSequences([1], [[1, 2, 6], [4]], device)}
    assert np.ravel(evaluate(CNTKLib.ReduceMean(x, [STEPS]), inputs, device)).tolist() == [3, 4]


@pytest.mark.parametrize("lengths", [(3, 3), (5,), RAGGED], ids=str)
def test_negative_samples_come_from_across_the_sequences(same_as_cntk, lengths):
    def build(api, a, b):
        return api.CNTKLib.CosineDistanceWithNegativeSamples(a, b, 2, 3)

    operand = Operand([3], SEQUENCE, gradient=lengths != RAGGED)
    same_as_cntk(operation(build, operand, operand, lengths=lengths))


def ranking(name, groups, gains, lengths):
    operands = (
        Operand([1], SEQUENCE, gradient=name == "LambdaRank"),
        *(fixed([1], x, SEQUENCE) for x in (gains, groups)),
    )
    return operation(lambda api, *x: getattr(api.CNTKLib, name)(*x), *operands, lengths=lengths)


@pytest.mark.parametrize("name", ["LambdaRank", "NDCGAt1"])
def test_groups_that_lie_across_the_sequences(from_cntk, device, name):
    scenario = ranking(name, [5, 6, 5, 6, 5, 6], [7, 15, 3, 1, 0, 0], (2, 2, 2))
    np.testing.assert_allclose(
        scenario(cntk_bridge, device)["outputs"], from_cntk(scenario)["outputs"], rtol=1e-5
    )


@pytest.mark.parametrize("name", ["LambdaRank", "NDCGAt1"])
def test_a_group_that_is_one_sequence_stays_whole(device, name):
    groups, gains = [5, 5, 5, 6, 6, 6], [7, 3, 0, 15, 1, 0]
    apart, joined = (ranking(name, groups, gains, x)(cntk_bridge, device) for x in ((3, 3), (6,)))
    for key in apart.keys() & {"outputs", "gradients"}:
        np.testing.assert_allclose(apart[key], joined[key], rtol=1e-5)


def test_the_gradient_of_groups_that_lie_across_the_sequences(device):
    def gradient(order, lengths):
        gains, groups = (np.take(x, order) for x in ([7, 3, 0, 15, 1, 0], [5, 5, 5, 6, 6, 6]))
        place = fixed([6], np.eye(6)[order].ravel(), SEQUENCE)
        operands = (
            Operand([1, 6], 0, numbers(6)),
            place,
            fixed([1], gains, SEQUENCE),
            fixed([1], groups, SEQUENCE),
        )
        build = lambda api, w, x, *rest: api.CNTKLib.LambdaRank(w * x, *rest)  # noqa: E731
        return operation(build, *operands, lengths=lengths)(cntk_bridge, device)["gradients"][0]

    plain = gradient([0, 1, 2, 3, 4, 5], (6,))
    assert plain.any()
    np.testing.assert_allclose(gradient([0, 3, 1, 4, 2, 5], (2, 2, 2)), plain, rtol=1e-5)


def test_an_automatic_crop_behind_a_block(same_as_cntk):
    def scenario(api, device):
        lib, x = api.CNTKLib, api.Variable.InputVariable([6, 5, 1], api.DataType.Float, "x")
        smaller = lib.Convolution(parameter(api, device, [3, 3, 1, 1]), x, [1], [True], [False])
        return outputs_of(api, lib.Crop(x, lib.ElementDivide(smaller, lib.Exp(smaller))), device)

    same_as_cntk(scenario)


def test_recurrent_weights_of_another_size_take_the_right_shape(same_as_cntk):
    def scenario(api, device):
        w = api.Parameter([1, 1], api.DataType.Float, api.CNTKLib.GlorotUniformInitializer(), device)
        api.CNTKLib.OptimizedRNNStack(api.Variable.InputVariable([3], api.DataType.Float), w, 2, 1)
        return w.Shape, w.Value()

    same_as_cntk(scenario, tolerance=0)


def test_recurrent_weights_that_were_set_are_not_thrown_away(device):
    w = Parameter([1, 2], DataType.Float, 0.0, device)
    w.SetValue(NDArrayView([1, 2], [1.0, 2.0], device))
    with pytest.raises(ValueError, match=r"\[2 x 28\]"):
        CNTKLib.OptimizedRNNStack(Variable.InputVariable([3], DataType.Float), w, 2, 1)
    assert np.ravel(w.Value()).tolist() == [1, 2]


@pytest.mark.parametrize("size", [[4, 4], [7, 6]], ids=str)
def test_an_automatic_crop_of_an_image_of_any_size(same_as_cntk, size):
    def scenario(api, device):
        lib, x = api.CNTKLib, api.Variable.InputVariable([-3, -3, 1], api.DataType.Float)
        down, up = (parameter(api, device, [n, n, 1, 1], n) for n in (3, 4))
        coarse = lib.Convolution(down, x, [2, 2, 1], [True], [True, True, False])
        cropped = lib.Crop(lib.ConvolutionTranspose(up, coarse, [2, 2, 1], [True], [False]), x)
        return evaluate(
            cropped, {x: api.Value.CreateBatch([*size, 1], numbers(size[0] * size[1]), device)}, device
        )

    same_as_cntk(scenario)
