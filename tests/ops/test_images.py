"""Cropping, the blocks over images, and networks of all the image operations."""

from math import prod

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, Function, PoolingType, Value, Variable
from tests.support.scenarios import Operand, evaluate, numbers, operation, parameter, view

T, F = True, False
IMAGE = [6, 4, 8]
BLOCKS = {
    "DepthToSpace": [(2,)],
    "SpaceToDepth": [(2,)],
    "LocalResponseNormalization": [(2, 1.5, 0.3, 0.75), (0, 1.0, 1.0, 0.5)],
    "ImageScaler": [(0.5, [1.0, -2.0, 3.0, 0.0, 0.5, 6.0, 7.0, 8.0], "scaled")],
    "MeanVarianceNormalization": [(), (T,), (F, F), (0.25,), (0.25, T, T, "named")],
}
CALLS = [(name, arguments) for name, forms in BLOCKS.items() for arguments in forms]


@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=str)
def test_blocks(same_as_cntk, name, arguments):
    same_as_cntk(operation(lambda api, x: getattr(api.CNTKLib, name)(x, *arguments), IMAGE, lengths=(1, 1)))


@pytest.mark.parametrize("name", ["DepthToSpace", "LocalResponseNormalization"])
def test_doubles(same_as_cntk, name):
    def build(api, x):
        return getattr(api.CNTKLib, name)(x, *BLOCKS[name][0])

    same_as_cntk(operation(build, IMAGE, lengths=(1, 1), dtype=np.float64))


@pytest.mark.parametrize("as_views", [False, True])
def test_per_dimension(same_as_cntk, as_views):
    def scenario(api, device):
        x = api.Variable.InputVariable([3, 2], api.DataType.Float)
        given = [view(api, device, [3, 2], numbers(6, seed)) for seed in (1, 2)]
        y = api.CNTKLib.PerDimMeanVarianceNormalize(x, *(given if as_views else map(api.Constant, given)))
        return evaluate(y, {x: api.Value.CreateBatch([3, 2], numbers(12), device)}, device)

    same_as_cntk(scenario)


def test_crop_at_offsets(same_as_cntk):
    def build(api, x, referent):
        return api.CNTKLib.Crop(x, referent, 2, 1)

    same_as_cntk(operation(build, [7, 5, 2], Operand([4, 3, 1], gradient=False)))


@pytest.mark.parametrize(
    ("size", "stride", "padded", "back"),
    [(3, 2, T, 4), (2, 2, T, 5), (2, 1, F, 5), (4, 2, F, 7), (3, 3, T, 7)],
)
def test_crop_lines_up_after_scaling_down_and_up(same_as_cntk, size, stride, padded, back):
    def scenario(api, device):
        lib, x = api.CNTKLib, api.Variable.InputVariable([8, 9, 1], api.DataType.Float)
        small = lib.ReLU(lib.Pooling(x, api.PoolingType.Max, [size, size], [stride], [padded]))
        large = lib.ConvolutionTranspose(
            parameter(api, device, [back, back, 2, 1]), small, [stride], [T], [F]
        )
        return evaluate(
            lib.Crop(large, x), {x: api.Value.CreateBatch([8, 9, 1], numbers(72), device)}, device
        )

    same_as_cntk(scenario)


def test_crop_lines_up_by_ancestors(same_as_cntk):
    def build(api, x, other):
        referent = api.CNTKLib.Pooling(other, api.PoolingType.Max, [5, 3])
        return api.CNTKLib.Crop(x, referent, x, other)

    same_as_cntk(operation(build, Operand([7, 6, 2], gradient=F), Operand([7, 6, 1], gradient=F)))


def network(api, device):
    """A residual network that scales down and up again."""
    lib, seeds = api.CNTKLib, iter(range(100))

    def weights(*shape):
        return api.Parameter(view(api, device, shape, numbers(prod(shape), next(seeds), -0.5, 0.5)))

    def layer(x, channels, out_channels, size, stride):
        y = lib.Convolution(weights(size, size, channels, out_channels), x, [stride, stride, channels])
        running = [
            api.Constant(shape, api.DataType.Float, 1.0, device)
            for shape in ([out_channels], [out_channels], [])
        ]
        return lib.BatchNormalization(y, weights(out_channels), weights(out_channels), *running, True, 20.0)

    x = api.Variable.InputVariable([9, 8, 3], api.DataType.Float)
    h = lib.ReLU(layer(x, 3, 4, 3, 1))
    h = lib.ReLU(lib.Plus(layer(h, 4, 6, 3, 2), layer(h, 4, 6, 1, 2)))
    h = lib.Plus(lib.ConvolutionTranspose(weights(3, 3, 4, 6), h, [2]), weights(1, 1, 4))
    h = lib.LocalResponseNormalization(
        lib.Pooling(h, api.PoolingType.Max, [3, 3], [2], [T]), 1, 1.0, 0.5, 0.75
    )
    h = lib.Pooling(lib.DepthToSpace(h, 2), api.PoolingType.Average, [3, 3], [3])
    return x, lib.Times(weights(2, *h.Output.Shape), h)


def test_a_network_trains(same_as_cntk):
    def scenario(api, device):
        (x, y), lib = network(api, device), api.CNTKLib
        learner = lib.SGDLearner(y.Parameters(), api.TrainingParameterScheduleDouble(0.05))
        trainer = lib.CreateTrainer(y, lib.Square(y), [learner])
        for size in (4, 3, 5):
            batch = {x: api.Value.CreateBatch(x.Shape, numbers(216 * size, size), device)}
            trainer.TrainMinibatch(batch, False, device)
        return [[p.Value() for p in y.Parameters()], evaluate(y, batch, device)]

    same_as_cntk(scenario)


def test_a_network_saved_by_cntk_loads(from_cntk, device):
    def outputs(api, device, y):
        return evaluate(y, {y.Arguments[0]: api.Value.CreateBatch([9, 8, 3], numbers(432), device)}, device)

    def scenario(api, device):
        _, y = network(api, device)
        return [y.Save(), outputs(api, device, y)]

    saved, expected = from_cntk(scenario)
    np.testing.assert_allclose(
        outputs(cntk_bridge, device, Function.Load(saved, device)), expected, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda x: CNTKLib.DepthToSpace(x, 3), "DepthToSpace"),
        (lambda x: CNTKLib.DepthToSpace(x, 0), "DepthToSpace"),
        (lambda x: CNTKLib.SpaceToDepth(x, 3), "SpaceToDepth"),
        (lambda x: CNTKLib.ImageScaler(x, 1.0, [1, 2]), "ImageScaler"),
        (lambda x: CNTKLib.MeanVarianceNormalization(x, -1.0), "MeanVarianceNormalization"),
        (lambda x: CNTKLib.LocalResponseNormalization(x, -1, 1, 1, 1), "LocalResponseNormalization"),
        (lambda x: CNTKLib.Crop(x, x, 1, 0), "Crop: at offsets"),
    ],
)
def test_bad_arguments_are_named(build, problem):
    with pytest.raises(ValueError, match=rf"{problem}.*'x'.*\[6 x 4 x 8\]"):
        build(Variable.InputVariable(IMAGE, DataType.Float, "x"))


def test_crop_refuses_images_that_do_not_line_up(device):
    x = Variable.InputVariable(IMAGE, DataType.Float, "x")
    batch = {x: Value.CreateBatch(IMAGE, numbers(prod(IMAGE)), device)}
    with pytest.raises(ValueError, match=r"Crop: .*scale 2"):
        evaluate(CNTKLib.Crop(x, CNTKLib.Pooling(x, PoolingType.Max, [2, 2], [2])), batch, device)
    with pytest.raises(ValueError, match="Crop: give the offsets"):
        evaluate(CNTKLib.Crop(x, CNTKLib.SpaceToDepth(x, 2)), batch, device)
