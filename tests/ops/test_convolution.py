import numpy as np
import pytest

from cntk_bridge import CNTKLib, DataType, Parameter, Variable
from tests.support import image_reference as reference
from tests.support.scenarios import SEQUENCE, STATIC, Operand, evaluate, numbers, operation, parameter

T, F = True, False

# The kernel's shape, the operand's, and the arguments after them.
CONVOLUTIONS = {
    "padded": ([3, 3, 2, 4], [5, 4, 2], [1, 1, 2]),
    "unpadded": ([3, 2, 3, 2], [6, 5, 3], [1, 1, 3], [T], [F]),
    "inferred stride on the channels": ([3, 3, 2, 4], [5, 4, 2], [1, 1, -1], [T], [T, T, F]),
    "stride 2 on even lengths": ([3, 3, 2, 3], [6, 8, 2], [2, 2, 2], [T], [T, T, F]),
    "even kernel": ([4, 2, 1, 3], [7, 6, 1], [2, 3, 1]),
    "stride beyond the kernel": ([1, 2, 3, 2], [8, 7, 3], [3, 4, 3], [T], [T, F, F]),
    "one window": ([4, 3, 2, 5], [4, 3, 2], [1], [F], [F]),
    "one dimension": ([3, 4, 5], [9, 4], [2, 4], [T], [T, F]),
    "one dimension, shifted along padded channels": ([3, 4, 2], [7, 4], [1, 4]),
    "one dimension, shifted further": ([3, 5, 2], [8, 5], [2, 5], [T], [F, T]),
    "one dimension, shifted by a longer stride": ([3, 2, 2], [8, 2], [2, 3]),
    "one dimension, shifted with an even kernel": ([2, 4, 2], [8, 4], [2, 4]),
    "one dimension, padded unevenly and not shifted": ([2, 4, 2], [7, 4], [1, 4]),
    "three dimensions": ([2, 3, 2, 2, 3], [4, 5, 3, 2], [1, 2, 1, 2], [T], [T, F, T, F]),
    "along the depth alone": ([1, 1, 3, 1], [3, 2, 6, 1], [1, 1, 2, 1]),
    "groups": ([3, 3, 2, 6], [5, 4, 4], [1, 1, 4], [T], [T, T, F], [1], 1, 2),
    "depthwise": ([3, 3, 1, 3], [6, 5, 3], [2, 2, 3], [T], [T, T, F], [1], 1, 3),
    "no axis of maps": ([3, 3, 2], [5, 4, 2], [1, 1, 2]),
    "no channels": ([3, 2, 4], [6, 5], [2, 1], [T], [T, F], [1], 0),
    "no channels in one dimension": ([3, 2], [7], [2], [T], [T], [1], 0),
}
TRANSPOSED = {
    "defaults": ([3, 3, 2, 4], [4, 3, 4]),
    "unpadded": ([3, 2, 2, 3], [3, 4, 3], [2, 3], [T], [F]),
    "padded": ([3, 3, 1, 2], [4, 3, 2], [2, 2]),
    "doubling": ([4, 4, 3, 2], [3, 4, 2], [2, 2, 3], [T], [T, T, F], [6, 8, 3]),
    "gaps": ([1, 2, 2, 2], [3, 3, 2], [3, 3, 2], [T], [F], [9, 9, 2]),
    "one dimension": ([5, 2, 3], [4, 3], [3], [T], [T]),
    "one dimension, shifted along padded channels": ([3, 4, 2], [5, 2], [1, 4], [T], [T, T], [5, 4]),
    "three dimensions": ([2, 3, 2, 2, 2], [2, 3, 2, 2], [2, 1, 2], [T], [F, T, F]),
    "given pads": ([3, 4, 2, 3], [4, 3, 3], [2, 2, 2], [T], [1, 1, 0], [1, 2, 0], [0], [1], 0),
    "no channels": ([3, 3, 2], [4, 3], [2, 2], [T], [T], [0], [1], 0),
}


def applying(name, kernel, image, *arguments, axes=1, **settings):
    def build(api, w, x):
        return getattr(api.CNTKLib, name)(w, x, *arguments)

    return operation(build, Operand(kernel, STATIC), Operand(image, axes), **settings)


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(same_as_cntk, case):
    same_as_cntk(applying("Convolution", *CONVOLUTIONS[case]))


@pytest.mark.parametrize("case", TRANSPOSED)
def test_transposed(same_as_cntk, case):
    same_as_cntk(applying("ConvolutionTranspose", *TRANSPOSED[case]))


def test_spatial(same_as_cntk):
    same_as_cntk(applying("SpatialConvolution", [2, 3, 2], [5, 6], [1, 2], [T], [T], [1], 0))


def test_doubles_in_sequences(same_as_cntk):
    case = CONVOLUTIONS["stride 2 on even lengths"]
    same_as_cntk(applying("Convolution", *case, axes=SEQUENCE, lengths=(2, 1, 3), dtype=np.float64))


@pytest.mark.parametrize(
    ("name", "kernel"), [("Convolution", [3, 3, -1, 4]), ("ConvolutionTranspose", [3, 3, 4, -1])]
)
def test_inferred_channels_and_free_sizes(same_as_cntk, name, kernel):
    def scenario(api, device):
        lib = api.CNTKLib
        w = api.Parameter(kernel, api.DataType.Float, lib.GlorotUniformInitializer(), device)
        x = api.Variable.InputVariable([-3, -3, 2], api.DataType.Float)
        y = getattr(lib, name)(w, x, [2], [T], [T])
        answer = [y.Output.Shape, w.Shape]
        for shape in ([5, 4, 2], [6, 7, 2]):
            batch = api.Value.CreateBatch(shape, numbers(2 * np.prod(shape)), device)
            answer.append(evaluate(y, {x: batch}, device))
        return answer

    same_as_cntk(scenario)


def test_default_strides_slide_along_the_channels(same_as_cntk):
    def scenario(api, device):
        x = api.Variable.InputVariable([5, 5, 3], api.DataType.Float)
        return api.CNTKLib.Convolution(parameter(api, device, [3, 3, 3, 2]), x).Output.Shape

    assert same_as_cntk(scenario) == [5, 5, 6]


def grey(w, x, counts, strides, before):
    """A convolution that slides along the channels too."""
    y = reference.convolve(w[..., None, :], x[..., None], counts, strides, before)
    return y.reshape((*counts[:-1], -1), order="F")


def two_axes_of_maps(w, x):
    y = reference.convolve(w.reshape((2, 2, 2, 6), order="F"), x, [3, 2], 1, 0)
    return y.reshape((3, 6, 2), order="F")


BEYOND_CNTK = {
    "dilation": (
        ([3, 2, 2, 3], [7, 6, 2], [1, 1, 2], [T], [T, F, F], [2, 3, 1]),
        lambda w, x: reference.convolve(w, x, [7, 3], 1, [2, 0], [2, 3]),
    ),
    "dilation and strides": (
        ([3, 3, 2, 2], [9, 8, 2], [2, 3, 2], [T], [T, T, F], [2, 2, 1]),
        lambda w, x: reference.convolve(w, x, [5, 3], [2, 3], [2, 2], 2),
    ),
    "groups in one dimension": (
        ([2, 3, 4], [7, 6], [2, 6], [T], [F], [1], 1, 2),
        lambda w, x: reference.convolve(w, x, [3], 2, 0, groups=2),
    ),
    "groups in three dimensions": (
        ([1, 2, 2, 1, 4], [3, 3, 2, 2], [1], [T], [F], [1], 1, 2),
        lambda w, x: reference.convolve(w, x, [3, 2, 1], 1, 0, groups=2),
    ),
    "one dimension with the default padding": (
        ([3, 4, 5], [7, 4], [1, 4]),
        lambda w, x: reference.convolve(w, x, [7], 1, 1),
    ),
    "padded channels": (([3, 3, 3, 2], [4, 4, 3]), lambda w, x: grey(w, x, [4, 4, 3], 1, 1)),
    "strided channels": (
        ([2, 2, 2, 3], [4, 3, 5], [1, 1, 2], [T], [F]),
        lambda w, x: grey(w, x, [3, 2, 2], [1, 1, 2], 0),
    ),
    "one axis": (([3, 2], [6], [2], [T], [F]), lambda w, x: grey(w, x, [2], 2, 0)),
    "two axes of maps": (([2, 2, 2, 3, 2], [4, 3, 2], [1], [T], [F]), two_axes_of_maps),
}


@pytest.mark.parametrize("case", BEYOND_CNTK)
def test_what_cntk_cannot_run(device, case):
    (kernel, image, *arguments), expected = BEYOND_CNTK[case]
    operands = Operand(kernel, STATIC), Operand(image)
    reference.check(device, lambda api, w, x: CNTKLib.Convolution(w, x, *arguments), expected, *operands)


def test_an_image_without_dynamic_axes(device):
    reference.check(
        device,
        lambda api, w, x: CNTKLib.Convolution(w, x, [1, 1, 2]),
        lambda w, x: reference.convolve(w, x, [4, 5], 1, 1),
        Operand([3, 3, 2, 3], STATIC),
        Operand([4, 5, 2], STATIC),
    )


def test_dilated_transpose(device):
    reference.check(
        device,
        lambda api, w, x: CNTKLib.ConvolutionTranspose(w, x, [2, 1], [T], [F], [0], [3, 2, 1]),
        lambda w, x: reference.convolve_transposed(w, x, [11, 6], [2, 1], 0, [3, 2]),
        Operand([3, 2, 2, 3], STATIC),
        Operand([3, 4, 3]),
    )


def test_transpose_that_slides_along_the_channels(device):
    def expected(w, x):
        features = x.reshape((3, 2, 2, 3), order="F")
        return reference.convolve_transposed(w[..., None, :], features, [4, 3, 4], [1, 1, 2], 0)[..., 0]

    def build(api, w, x):
        return CNTKLib.ConvolutionTranspose(w, x, [1, 1, 2], [T], [F])

    reference.check(device, build, expected, Operand([2, 2, 2, 3], STATIC), Operand([3, 2, 6]))


def test_a_transposed_operand_with_a_second_consumer(device):
    reference.check(
        device,
        lambda api, w, x: CNTKLib.Plus(CNTKLib.ConvolutionTranspose(w, x), x),
        lambda w, x: reference.convolve_transposed(w, x, [4, 3], 1, 1) + x,
        Operand([3, 3, 2, 2], STATIC),
        Operand([4, 3, 2]),
    )


@pytest.mark.parametrize(
    ("name", "kernel", "arguments", "problem"),
    [
        ("Convolution", [3, 3], [], "must have the operand's axes"),
        ("Convolution", [3, 3, 5, 2], [], "window of 5 does not fit in a length of 4"),
        ("Convolution", [-1, 3, 4, 2], [], "only the operand's channels"),
        ("Convolution", [3, 3, 4, 2], [[0]], "must be positive"),
        ("Convolution", [3, 3, 4, 2], [[]], "strides must have from 1 to 3"),
        ("Convolution", [3, 3, 4, 2], [[1, 1, 4, 1]], "strides must have from 1 to 3"),
        ("Convolution", [3, 3, 4, 2], [[1, 1, 4], [F]], "sharing"),
        ("Convolution", [3, 3, 4, 2], [[1], [T], [F], [3, 1, 1]], "window of 7 does not fit"),
        ("Convolution", [3, 3, 4, 2], [[1], [T], [F], [1], 2], "reductionRank"),
        ("Convolution", [3, 3, 4, 2], [[1], [T], [F], [1], 1, -1], "groups must be positive"),
        ("Convolution", [3, 3, 2, 3], [[1], [T], [F], [1], 1, 2], "2 groups must share out"),
        (
            "ConvolutionTranspose",
            [3, 3, 2, 4],
            [[1], [T], [1, 1, 1], [1, 1, 1], [0], [1], 0],
            "nothing of axis 2",
        ),
        ("ConvolutionTranspose", [3, 3, 2, 3], [], "kernel's 3 maps"),
        (
            "ConvolutionTranspose",
            [3, 3, 2, 4],
            [[2], [T], [F], [9, 9, 2]],
            r"needs an operand of \[4 x 4 x 4",
        ),
        ("ConvolutionTranspose", [3, 3, 2, 4], [[2], [T], [F], [9, 9]], "a length for each"),
    ],
)
def test_bad_arguments_are_named(name, kernel, arguments, problem):
    w = Parameter(kernel, DataType.Float, 0.0, None, "w")
    x = Variable.InputVariable([6, 5, 4], DataType.Float, "x")
    with pytest.raises(ValueError, match=problem) as caught:
        getattr(CNTKLib, name)(w, x, *arguments)
    assert all(part in str(caught.value) for part in ("Convolution", "'w'", "'x'", "[6 x 5 x 4]"))


@pytest.mark.parametrize("seed", range(12))
def test_random_dilated_geometries(device, seed):
    """Every relation of stride, dilation and padding has its own way back to the image."""
    random = np.random.RandomState(seed)
    sizes, strides, dilation, counts = random.randint(1, 4, (4, 2)) + np.array([[1], [0], [0], [1]])
    lower, upper = random.randint(0, sizes, (2, 2))
    lengths = (counts - 1) * strides + (sizes - 1) * dilation + 1 - lower - upper
    upper, lengths = upper - np.maximum(1 - lengths, 0), np.maximum(lengths, 1)

    def build(api, w, x):
        pads = [*lower, 0], [*upper, 0]
        return CNTKLib.ConvolutionTranspose(w, x, strides, [T], *pads, [0], [*dilation, 1], 0)

    def expected(w, x):
        return reference.convolve_transposed(w, x, lengths, strides, lower, dilation)

    reference.check(device, build, expected, Operand([*sizes, 2, 3], STATIC), Operand([*counts, 3]))
