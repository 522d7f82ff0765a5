import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, Value, Variable
from tests.support.scenarios import evaluate_all, parameter


def network(api, device):
    lib, kind = api.CNTKLib, api.DataType.Float
    x, y = (api.Variable.InputVariable([2], kind, name) for name in "xy")
    w, b = parameter(api, device, [2, 2], 1, "w"), parameter(api, device, [2], 2, "b")
    hidden = lib.Plus(b, lib.Times(w, x, "product"), "hidden")
    scaled = lib.ElementDivide(hidden, api.Constant([1], kind, 4.0, device, "c"), "scaled")
    return hidden, scaled, lib.Minus(lib.ElementTimes(y, w * scaled), x, "top")


def test_structure(same_as_cntk):
    def scenario(api, device):
        def described(f):
            lists = f.Inputs, f.Arguments, f.Parameters(), f.Constants(), f.Outputs
            return (
                f.Name,
                f.OpName,
                f.IsComposite,
                f.IsPrimitive,
                f.IsBlock,
                [[x.Name for x in xs] for xs in lists],
            )

        hidden, scaled, top = network(api, device)
        functions = [top, top.RootFunction, scaled.RootFunction, hidden.Output.Owner]
        functions += [
            api.Function.Combine([top, hidden], "both"),
            api.Function.AsComposite(hidden.RootFunction),
        ]
        return [*map(described, functions), described(api.CNTKLib.Alias(top, "other").RootFunction)]

    same_as_cntk(scenario)


def test_several_outputs(same_as_cntk):
    def scenario(api, device):
        hidden, scaled, top = network(api, device)
        inputs = {
            x: api.Value.CreateBatch([2], np.float32([1, 2, 3, 4]) * ord(x.Name), device)
            for x in top.Arguments
        }
        return evaluate_all(api.Function.Combine([top, scaled, hidden]), inputs, device)

    same_as_cntk(scenario)


def test_an_inner_output_needs_only_its_own_inputs(device):
    hidden, _, top = network(cntk_bridge, device)
    inputs, inner = {hidden.Arguments[0]: Value.CreateBatch([2], [1, 2], device)}, {hidden.Output: None}
    top.Evaluate(inputs, inner, device)
    np.testing.assert_array_equal(
        inner[hidden.Output].GetDenseData(hidden), evaluate_all(hidden, inputs, device)[0]
    )


def test_results_stay_and_given_values_are_overwritten(device):
    x = Variable.InputVariable([1], DataType.Float)
    negated = CNTKLib.Negate(x)
    first, second = {negated: None}, {negated: None}
    negated.Evaluate({x: Value.CreateBatch([1], [1], device)}, first, device)
    negated.Evaluate({x: Value.CreateBatch([1], [2], device)}, second, device)
    kept = second[negated]
    negated.Evaluate({x: Value.CreateBatch([1], [3], device)}, second, device)
    assert second[negated] is kept
    assert [np.array(value).item() for value in (first[negated], kept)] == [-1, -3]


def test_an_output_that_is_an_input_owns_its_memory(device):
    x = Variable.InputVariable([2], DataType.Float)
    given, outputs = Value.CreateBatch([2], [1, 2], device), {CNTKLib.Alias(x): None, x: None}
    next(iter(outputs)).Evaluate({x: given}, outputs, device)
    given.Data.SetValue(0)
    assert [np.ravel(value).tolist() for value in outputs.values()] == [[1, 2], [1, 2]]


def test_outputs_must_be_of_the_graph(device):
    x = Variable.InputVariable([1], DataType.Float)
    inputs = {x: Value.CreateBatch([1], [1], device)}
    with pytest.raises(ValueError, match=r"'other'.*not part of this graph"):
        CNTKLib.Negate(x).Evaluate(inputs, {CNTKLib.Log(x, "other"): None}, device)
    with pytest.raises(ValueError, match="at least one"):
        CNTKLib.Negate(x).Evaluate(inputs, {}, device)
