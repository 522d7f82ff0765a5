import math

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, Constant, DataType, PaddingMode, Value, Variable
from tests.support.formulas import Short, cases, fixed, scenario_of, short, variable
from tests.support.scenarios import (
    SEQUENCE,
    STATIC,
    Operand,
    evaluate,
    numbers,
)
from tests.support.slopes import agree, slopes


@cases(
    inferred=(lambda c, x: c.Reshape(x, [2, -1]), [3, 4]),
    some_axes=(lambda c, x: c.Reshape(x, [1, 6], *c.axes(1, -1)), [2, 3, 2, 2]),
    scalar=(lambda c, x: c.Reshape(c.Reshape(x, [1, 1]), []), Operand([], SEQUENCE)),
    swap=(lambda c, x: c.TransposeAxes(x, *c.axes(0, -1)), [3, 2, 5]),
    swap_beyond_the_rank=(lambda c, x: c.TransposeAxes(x, *c.axes(0, 3)), [3, 2]),
    matrix=(lambda c, x: c.Transpose(x), Operand([3, 17], STATIC)),
    permutation=(lambda c, x: c.Reshape(c.Transpose(x, c.axes(1, 2, 0)), [-1]), [3, 2, 5]),
    slice=(lambda c, x: c.Slice(x, c.axes(0), [-3], [0]), [5, 2]),
    slice_with_strides=(lambda c, x: c.Slice(x, c.axes(-1, 0), [1, 0], [-1, 0], [2, -3]), [8, 2, 7]),
    overlapping_slices=(
        lambda c, x: c.ElementTimes(*(c.Slice(x, c.axes(0), [i], [i + 4]) for i in (0, 1))),
        [5],
    ),
    splice=(lambda c, x, y: c.Splice([x, y, x], c.Axis(0)), [3, 2], Operand([17], STATIC)),
    splice_last=(lambda c, *x: c.Splice(x, c.Axis(-1)), Operand([3], SEQUENCE), Operand([1, 2], SEQUENCE)),
    splice_transposed=(
        lambda c, x, y: c.Splice([y, c.Transpose(x, c.axes(1, 2, 0))], c.Axis(2)),
        [4, 2, 3],
        [2, 3],
    ),
    stack=(lambda c, *x: c.Splice(x, c.Axis(2)), [3], [3]),
    stack_at_the_end=(lambda c, *x: c.Splice(x, c.EndStaticAxis), [3], [3]),
    splice_one=(lambda c, x: c.Splice([x], c.Axis(0)), [3]),
    pad=(lambda c, x: c.Pad(x, c.PaddingMode.CONSTANTPAD, [4, 0, 1], [1, 2, 0], 1.5), [3, 2, 2]),
    reflect=(lambda c, x: c.Pad(x, c.PaddingMode.REFLECTPAD, [2, 0, 1], [1, 2, 0]), [4, 3, 2]),
    mirror=(lambda c, x: c.Pad(x, c.PaddingMode.SYMMETRICPAD, [2, 0, 1], [1, 2, 0]), [4, 3, 2]),
    through_the_batch=(lambda c, x: c.ToBatch(c.Softmax(c.UnpackBatch(c.Sin(x), ""), c.Axis(1))), [3]),
    unpacked=(lambda c, x: c.UnpackBatch(x, ""), fixed([3, 2])),
    to_batch=(lambda c, x, y: c.ElementTimes(c.ToBatch(x), y), Operand([2, 3], STATIC), [2]),
    to_batch_alone=(lambda c, x: c.ToBatch(x), fixed([2, 5], axes=STATIC)),
)
def test_values_and_gradients(same_as_cntk, case):
    same_as_cntk(scenario_of(*case, lengths=[2, 1, 3]))


def test_shapes(same_as_cntk):
    def scenario(api, device):
        c = Short(api)
        x, ones, free, open_ = (
            api.Variable.InputVariable(shape, api.DataType.Float)
            for shape in ([3, 2, 4], [1, 3, 1], [-3, 4], [-1, 4])
        )
        functions = [
            *(c.Flatten(x, axis) for axis in (*c.axes(0, 1, 3, -1, -2, -4), c.DefaultBatchAxis)),
            *(c.ExpandDims(x, axis) for axis in (*c.axes(0, 3, -1), c.EndStaticAxis)),
            *(c.Unsqueeze(x, c.axes(*axes)) for axes in ([0], [4, 1], [-1, -3])),
            c.Flatten(x),
            c.Squeeze(ones),
            c.Squeeze(ones, c.axes(-1)),
        ]
        for y in (free, open_):
            functions += [
                c.Reshape(y, [2, -1]),
                c.Reshape(y, [2, 2], *c.axes(1, 2)),
                c.Transpose(y),
                c.Slice(y, c.axes(0), [1], [3]),
                c.Splice([y, y], c.Axis(0)),
                c.Splice([y, y], c.Axis(1)),
                c.Pad(y, c.PaddingMode.REFLECTPAD, [1, 1], [1, 1]),
                c.ReduceMax(y, c.Axis(0)),
            ]
        functions += [c.Slice(free, c.axes(0), [begin], [0]) for begin in (1, -2)]
        return [f.Output.Shape for f in functions]

    same_as_cntk(scenario)


def test_free_dimensions_differ_between_calls(device):
    c, x = Short(cntk_bridge), variable([-3, -3])
    cut = c.Slice(c.Pad(x, PaddingMode.SYMMETRICPAD, [1, 0], [0, 2]), c.axes(1), [1], [-1])
    f = c.Flatten(c.Unsqueeze(c.Splice([cut, cut], Axis(0)), c.axes(2, 0)))
    for shape in ([3, 2], [2, 5]):
        data = numbers(math.prod(shape))
        expected = np.pad(data.reshape(shape[::-1]), [(0, 2), (1, 0)], "symmetric")[1:-1]
        (found,) = evaluate(f, {x: Value.CreateBatch(shape, data, device)}, device)
        assert np.array_equal(found, np.tile(expected, 2).ravel())


def test_an_unpacked_batch_follows_the_batch_size(device):
    x = Variable.InputVariable([2], DataType.Float, "x", [Axis.DefaultBatchAxis()])
    columns = CNTKLib.UnpackBatch(x)
    products = CNTKLib.ReduceSum(CNTKLib.ToBatch(CNTKLib.TransposeTimes(columns, columns)), Axis(0))
    for count in (3, 4, 3, 1):
        data = numbers(2 * count).reshape(count, 2)
        found = evaluate(products, {x: Value.CreateBatch([2], data.ravel(), device)}, device)
        assert np.allclose(np.ravel(found), (data @ data.T).sum(0), atol=1e-5)


def test_a_static_axis_must_fit_the_batch_that_it_joins(device):
    x = Variable.InputVariable([2], DataType.Float, "x", [Axis.DefaultBatchAxis()])
    first = CNTKLib.Slice(CNTKLib.UnpackBatch(x), [Axis(1)], [1], [0])
    for operand in (Constant([2, 4], DataType.Float, 1.0), first):
        with pytest.raises(ValueError, match=r"Plus.*batches of different lengths"):
            evaluate(
                CNTKLib.Plus(CNTKLib.ToBatch(operand), x),
                {x: Value.CreateBatch([2], numbers(6), device)},
                device,
            )


@cases(
    long_stride=(lambda c, x: c.Slice(x, c.axes(0), [1], [3], [5]), [4]),
    splice_along_a_sequence=(lambda c, *x: c.Splice(x, c.Axis(0)), Operand([2], SEQUENCE), [3]),
    wide_mirror=(lambda c, x: c.Pad(x, c.PaddingMode.REFLECTPAD, [1, 0], [1, 1]), [2, 3]),
)
def test_gradients_that_cntk_lacks(device, case):
    assert agree(slopes(short(case[0]), *case[1:], device=device))


@cases(
    size=("Reshape", lambda c, x: c.Reshape(x, [5])),
    remainder=("Reshape", lambda c, x: c.Reshape(x, [4, -1])),
    two_inferred=("Reshape", lambda c, x: c.Reshape(x, [-1, -1])),
    backwards=("Reshape", lambda c, x: c.Reshape(x, [1], *c.axes(1, 0))),
    flatten=("Flatten", lambda c, x: c.Flatten(x, c.Axis(4))),
    squeeze=("Squeeze", lambda c, x: c.Squeeze(x, c.axes(0))),
    expand=("ExpandDims", lambda c, x: c.ExpandDims(x, c.Axis(4))),
    unsqueeze=("Unsqueeze", lambda c, x: c.Unsqueeze(x, c.axes(1, 1))),
    not_a_matrix=("Transpose", lambda c, x: c.Transpose(x)),
    repeated_axis=("Transpose", lambda c, x: c.Transpose(x, c.axes(0, 0, 1))),
    absurd_axis=("TransposeAxes", lambda c, x: c.TransposeAxes(x, *c.axes(0, 10**9))),
    past_the_end=("Slice", lambda c, x: c.Slice(x, c.axes(0), [0], [4])),
    empty=("Slice", lambda c, x: c.Slice(x, c.axes(0), [1], [1])),
    no_stride=("Slice", lambda c, x: c.Slice(x, c.axes(0), [0], [2], [0])),
    uneven_lists=("Slice", lambda c, x: c.Slice(x, c.axes(0, 1), [0], [2])),
    dynamic_axis=("Slice", lambda c, x: c.Slice(x, [c.DefaultBatchAxis], [0], [2])),
    splice=("Splice", lambda c, x: c.Splice([x, variable([4, 2], "y")], c.Axis(1))),
    short_margins=("Pad", lambda c, x: c.Pad(x, PaddingMode.CONSTANTPAD, [1], [1])),
    long_mirror=("Pad", lambda c, x: c.Pad(x, PaddingMode.REFLECTPAD, [3, 0, 0], [0, 0, 0])),
    sequence=("UnpackBatch", lambda c, x: c.UnpackBatch(x)),
    batch=("ToBatch", lambda c, x: c.ToBatch(x)),
)
def test_errors_name_the_operation_and_the_operand(case):
    with pytest.raises(ValueError, match=case[0] + r".*'x'.*\[3 x 2 x 1\]"):
        case[1](Short(cntk_bridge), variable([3, 2, 1]))
