import numpy as np
import pytest

from cntk_bridge import CNTKLib, DataType, NDShape, PoolingType, Value, Variable
from tests.support import image_reference as reference
from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, evaluate, numbers, operation

T, F = True, False
TIES = np.floor(numbers(997, 1, -3, 0))

# The operand's shape, and the arguments from the window's on.
POOLINGS = {
    "defaults": ([4, 5, 2], [2, 3]),
    "halving": ([7, 6, 3], [2, 2], [2]),
    "overlapping and padded": ([6, 7, 2], [3, 3], [2, 2], [T]),
    "even and padded": ([7, 5, 2], [4, 2], [2, 1], [T]),
    "padding counted": ([5, 6, 2], [3, 3], [2, 1], [T], F, T),
    "rounded up": ([6, 8, 2], [3, 3], [2, 2], [F], T),
    "rounded up and counted": ([6, 8, 2], [3, 3], [2, 2], [F], T, T),
    "gaps": ([8, 7, 1], [1, 2], [3, 3], [T, F]),
    "given pads": ([5, 6, 2], [3, 3], [2, 2], [1, 1], [1, 0], F, F, "named"),
    "no channels": ([5, 4], [2, 2], [2, 1]),
    "one dimension": ([7, 3], [3], [2], [T]),
    "three dimensions": ([4, 3, 5, 2], [2, 2, 3], [2, 1, 2]),
    "along the channels": ([4, 3, 5], [2, 2, 2], [1, 2, 2]),
    "global": ([4, 3, 5], NDShape.Unknown()),
}


def pooling(kind, operand, *arguments, **settings):
    def build(api, x):
        return api.CNTKLib.Pooling(x, getattr(api.PoolingType, kind), *arguments)

    return operation(build, operand, **settings)


@pytest.mark.parametrize("kind", ["Max", "Average"])
@pytest.mark.parametrize("case", POOLINGS)
def test_pooling(same_as_cntk, kind, case):
    shape, *arguments = POOLINGS[case]
    same_as_cntk(pooling(kind, Operand(shape, data=TIES if kind == "Max" else None), *arguments))


@pytest.mark.parametrize("kind", ["Max", "Average"])
def test_doubles_in_sequences(same_as_cntk, kind):
    x = Operand([6, 5, 2], SEQUENCE)
    same_as_cntk(pooling(kind, x, [3, 3], [2], [T], lengths=(1, 3, 2), dtype=np.float64))


def test_global_pooling_of_free_sizes(device):
    x = Variable.InputVariable([-3, -3, 2], DataType.Float)
    y = CNTKLib.Pooling(x, PoolingType.Average, NDShape.Unknown())
    assert y.Output.Shape == (1, 1, 2)
    for width, height in ((3, 4), (5, 2)):
        data = numbers(width * height * 2)
        (means,) = evaluate(y, {x: Value.CreateBatch([width, height, 2], data, device)}, device)
        np.testing.assert_allclose(means, data.reshape(2, -1).mean(1), atol=1e-6)


@pytest.mark.parametrize("axes", [BATCH, STATIC])
@pytest.mark.parametrize(("kind", "summary"), [(PoolingType.Max, np.max), (PoolingType.Average, np.mean)])
def test_a_window_beyond_the_image_gives_zero(device, kind, summary, axes):
    reference.check(
        device,
        lambda api, x: CNTKLib.Pooling(x, kind, [2, 2], [3, 2], [F], T),
        lambda x: reference.pool(summary, x, [2, 2], [3, 3], [3, 2]),
        Operand([6, 5, 2], axes),
    )


@pytest.mark.parametrize(
    ("pooled", "arguments"),
    [([3, 2, 2], ([2, 2], [2, 2])), ([3, 3, 2], ([3, 3], [2, 2], [T])), ([5, 3, 2], ([2, 3],))],
    ids=["apart", "padded", "overlapping"],
)
def test_unpooling(same_as_cntk, pooled, arguments):
    def build(api, y, x):
        return api.CNTKLib.Unpooling(y, x, api.PoolingType.Max, *arguments)

    same_as_cntk(operation(build, Operand(pooled, gradient=F), Operand([6, 5, 2], data=TIES, gradient=F)))


@pytest.mark.parametrize(("size", "pooled"), [(2, [3, 2, 2]), (3, [3, 2, 2])])
def test_the_gradient_of_unpooling(device, size, pooled):
    reference.check(
        device,
        lambda api, y, x: CNTKLib.Unpooling(y, x, PoolingType.Max, [size, size], [2]),
        lambda y, x: reference.unpool(y, x, size, 2),
        Operand(pooled),
        Operand([7, 5, 2]),
    )


@pytest.mark.parametrize(("scale", "data"), [(1.0, None), (0.5, TIES)], ids=["whole", "halved with ties"])
def test_regions(same_as_cntk, scale, data):
    def build(api, x, regions):
        return api.CNTKLib.ROIPooling(x, regions, api.PoolingType.Max, [3, 2], scale)

    regions = np.array([0, 0, 7, 5, 1.4, 2.5, 5, 4, 3, 3, 3, 3, 2, 1, 11, 9, 4, 0, 5, 5]) / scale
    same_as_cntk(operation(build, Operand([8, 6, 3], data=data), Operand([4, 2], data=regions, gradient=F)))


def test_odd_regions_of_a_tall_image(device):
    reference.check(
        device,
        lambda api, x, regions: CNTKLib.ROIPooling(x, regions, PoolingType.Max, [2, 3], 1.0),
        lambda x, regions: reference.pool_regions(x, regions, [2, 3]),
        Operand([4, 9, 2]),
        Operand([4, 2], data=[0, 0, 3, 8, -2, -1, 2, 3, 3, 3, 1, 1, 7, 20, 9, 30], gradient=F),
    )


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda x: CNTKLib.Pooling(x, PoolingType.Max, [7, 2]), "window of 7 does not fit"),
        (lambda x: CNTKLib.Pooling(x, PoolingType.Max, [1, 1, 1, 1]), "more axes than the operand"),
        (lambda x: CNTKLib.Pooling(x, PoolingType.Max, [2, 0]), "must be positive"),
        (lambda x: CNTKLib.Pooling(x, PoolingType.Max, [2], [1], [-1], [0]), "must not be negative"),
        (lambda x: CNTKLib.Pooling(x, PoolingType.Max, NDShape.Unknown(), [1], [T]), "cannot be padded"),
        (lambda x: CNTKLib.Unpooling(x, x, PoolingType.Max, [2, 2]), r"gives \[5 x 4 x 4\]"),
        (lambda x: CNTKLib.Unpooling(x, x, PoolingType.Average, [1, 1]), "only max"),
        (lambda x: CNTKLib.ROIPooling(x, x, PoolingType.Max, [2, 2], 1.0), r"\[4 x regions\]"),
        (lambda x: CNTKLib.ROIPooling(x, x, PoolingType.Average, [2, 2], 1.0), "only be max"),
    ],
)
def test_bad_arguments_are_named(build, problem):
    with pytest.raises(ValueError, match=rf"ooling: .*{problem}.*'x'.*\[6 x 5 x 4\]"):
        build(Variable.InputVariable([6, 5, 4], DataType.Float, "x"))
