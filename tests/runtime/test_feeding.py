import math

import numpy as np
import pytest

from cntk_bridge import Axis, CNTKLib, DataType, Value, Variable
from tests.support.scenarios import BATCH, SEQUENCE, STATIC, dynamic_axes, evaluate, parameter, throws, view


def value(api, device, shape):
    return api.Value(view(api, device, shape, range(math.prod(shape))))


@pytest.mark.parametrize("axes", [SEQUENCE, BATCH, STATIC])
def test_how_a_value_is_divided(same_as_cntk, axes):
    def scenario(api, device):
        def fed(sample, shape):
            x = api.Variable.InputVariable(sample, api.DataType.Float, "x", dynamic_axes(api, axes))
            f = api.CNTKLib.Negate(x)
            outputs = {f.Output: None}
            if throws(lambda: f.Evaluate({x: value(api, device, shape)}, outputs, device)):
                return "refused"
            return outputs[f.Output].Shape, outputs[f.Output].GetDenseData(f.Output)

        cases = [([3], x) for x in ([3], [3, 2], [3, 1, 2], [3, 2, 2], [3, 1, 1, 2], [2, 3], [6])]
        cases += [
            ([3, 2], [6, 1, 1]),
            ([3, 1], [3, 1, 2]),
            ([3, 1, 1], [3, 1, 2]),
            ([], [1, 2]),
            ([3, 1], [3]),
        ]
        return {str(case): fed(*case) for case in cases}

    same_as_cntk(scenario, tolerance=0)


def test_a_free_dimension_differs_on_every_call(same_as_cntk):
    def scenario(api, device):
        x = api.Variable.InputVariable([2, api.NDShape.FreeDimension], api.DataType.Float)
        product = parameter(api, device, [3, 2]) * x
        f = api.CNTKLib.ReduceSum(product, api.Axis(1))
        found = [evaluate(f, {x: value(api, device, [2, n, 1, 2])}, device) for n in (3, 1, 3)]
        return found, x.Shape, product.Output.Shape, f.Output.Shape

    same_as_cntk(scenario)


def test_the_first_value_fixes_an_inferred_dimension(same_as_cntk):
    def scenario(api, device):
        x = api.Variable.InputVariable([api.NDShape.InferredDimension], api.DataType.Float)
        w = api.Parameter([2, -1], api.DataType.Float, api.CNTKLib.GlorotUniformInitializer(), device)
        f = w * x
        found = [w.Shape, evaluate(f, {x: value(api, device, [3, 1, 2])}, device), x.Shape, w.Shape]
        return found, throws(lambda: evaluate(f, {x: value(api, device, [4, 1, 2])}, device))

    same_as_cntk(scenario)


def test_a_refused_value_fixes_nothing(device):
    x, y = (Variable.InputVariable(shape, DataType.Float) for shape in ([-1], [3]))
    f, three = CNTKLib.Negate(x) + y, Value.CreateBatch([3], [1, 2, 3], device)
    with pytest.raises(ValueError, match="do not broadcast"):
        evaluate(f, {x: Value.CreateBatch([2], [1, 2], device), y: three}, device)
    assert evaluate(f, {x: three, y: three}, device)[0].tolist() == [0, 0, 0]


def test_which_arguments_are_refused(same_as_cntk):
    def scenario(api, device):
        def refused(shapes, axes=SEQUENCE):
            x, y, z = (
                api.Variable.InputVariable([1], api.DataType.Float, "", dynamic_axes(api, n))
                for n in (SEQUENCE, axes, BATCH)
            )
            inputs = {key: value(api, device, shape) for key, shape in zip((x, y, z), shapes, strict=False)}
            return throws(lambda: evaluate(x + y, inputs, device))

        return {
            "surplus": refused([[1, 2, 3], [1, 2, 3], [1, 7]]),
            "missing": refused([[1, 2, 3]]),
            "steps differ": refused([[1, 2, 3], [1, 3, 3]]),
            "same total": refused([[1, 2, 3], [1, 3, 2]]),
            "batch differs": refused([[1, 2, 3], [1, 2]], BATCH),
        }

    same_as_cntk(scenario)


def test_a_batch_operand_follows_each_new_layout(same_as_cntk):
    def scenario(api, device):
        x, y = (api.Variable.InputVariable([1], api.DataType.Float, "", dynamic_axes(api, n)) for n in (2, 1))
        f = x + y
        return [
            evaluate(f, {x: value(api, device, [1, steps, count]), y: value(api, device, [1, count])}, device)
            for steps, count in ((2, 3), (3, 2), (1, 6), (2, 3))
        ]

    same_as_cntk(scenario, tolerance=0)


def test_errors_name_the_variables_and_shapes(device):
    x = Variable.InputVariable([2], DataType.Float, "x")
    y = Variable.InputVariable([2], DataType.Float, "y", [Axis.DefaultBatchAxis()])
    f, good = x + y, Value.CreateBatch([2], [1, 2], device)
    for given, error, message in [
        (None, ValueError, "No Value is given for Input..y"),
        (np.zeros(2), TypeError, "'y'.*must be given a Value, not ndarray"),
        (Value.CreateBatch([3], [1, 2, 3], device), ValueError, r"\[3 x 1 x 1\].*\[2\].*'y'"),
        (Value.CreateBatch([2], np.zeros(2), device), ValueError, "'y'.*Float.*Double"),
        (Value.CreateBatch([2], [1, 2, 3, 4], device), ValueError, "'y'.*2 sequence.*'x'.*1 sequence"),
    ]:
        with pytest.raises(error, match=message):
            evaluate(f, {x: good, y: given}, device)
    with pytest.raises(TypeError, match="DeviceDescriptor"):
        evaluate(f, {x: good, y: good}, "cpu")
    assert evaluate(f, {x: good, y: good}, device)[0].tolist() == [2, 4]
