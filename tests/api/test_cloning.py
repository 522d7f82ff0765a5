import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, Function, ParameterCloningMethod, Value, Variable
from tests.support.graphs import by_name, described, outputs_of
from tests.support.scenarios import parameter, throws, view

METHODS = ["Share", "Clone", "Freeze"]


def network(api, device):
    """`scaled` is a block with an operand that is a constant."""
    lib = api.CNTKLib
    x, y = (api.Variable.InputVariable([2], api.DataType.Float, name) for name in "xy")
    w, c = parameter(api, device, [2, 2], 1, "w"), api.Constant(view(api, device, [2], [4, 5]), "c")
    scaled = lib.ElementDivide(lib.Times(w, x, "product"), c)
    scaled.RootFunction.SetName("scaled")
    return lib.Minus(lib.ElementTimes(y, lib.Times(w, scaled, "again"), "gated"), x, "top")


def kept(clone, original):
    return [(x.Name, x.Uid in {y.Uid for y in original.Inputs}) for x in clone.Inputs]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("member", ["Clone", "CloneFlattened"])
def test_methods(same_as_cntk, member, method):
    def scenario(api, device):
        top = network(api, device)
        clone = getattr(top, member)(api.ParameterCloningMethod[method], *[{}] * (member == "Clone"))
        answer = [described(clone), kept(clone, top), outputs_of(api, clone, device)]
        top.Parameters()[0].SetValue(view(api, device, [2, 2], [1, 2, 3, 4]))
        top.Constants()[0].SetValue(view(api, device, [2], [7, 8]))
        found = [len(clone.FindAllWithName(name, True)) for name in ("scaled", "product")]
        return answer, found, outputs_of(api, clone, device)

    same_as_cntk(scenario)


def fresh(api, name):
    return api.Variable.InputVariable([2], api.DataType.Float, name)


REPLACEMENTS = {
    "input": lambda api, v: {v["x"]: fresh(api, "z")},
    "input by itself": lambda api, v: {v["x"]: v["x"]},
    "input by another input": lambda api, v: {v["x"]: v["y"]},
    "swapped inputs": lambda api, v: {v["x"]: v["y"], v["y"]: v["x"]},
    "input by a graph": lambda api, v: {v["x"]: api.CNTKLib.Negate(fresh(api, "z")).Output},
    "input by a graph of itself": lambda api, v: {v["x"]: api.CNTKLib.Negate(v["x"]).Output},
    "inner by an input": lambda api, v: {v["scaled"]: fresh(api, "z")},
    "inner by an earlier inner": lambda api, v: {v["again"]: v["product"]},
    "inner by a graph of an input": lambda api, v: {v["scaled"]: api.CNTKLib.Negate(v["y"]).Output},
    "constant by an input": lambda api, v: {v["c"]: fresh(api, "z")},
    "stranger": lambda api, v: {fresh(api, "a"): fresh(api, "b")},
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", REPLACEMENTS)
def test_replacements(same_as_cntk, case, method):
    def scenario(api, device):
        top = network(api, device)
        variables = by_name(top.Inputs) | {
            x: top.FindByName(x).Output for x in ("product", "scaled", "again")
        }
        replacements = REPLACEMENTS[case](api, variables)
        clone = top.Clone(api.ParameterCloningMethod[method], replacements)
        return described(clone), kept(clone, top), outputs_of(api, clone, device)

    same_as_cntk(scenario)


def test_a_graph_can_be_applied_to_its_own_output(device):
    x = fresh(cntk_bridge, "x")
    once = CNTKLib.Square(x)
    twice = once.Clone(ParameterCloningMethod.Share, {x: once})
    assert twice.Arguments == [x]
    np.testing.assert_allclose(
        outputs_of(cntk_bridge, twice, device), np.square(outputs_of(cntk_bridge, once, device))
    )


def test_a_blocks_own_constant_can_become_an_input(device):
    x = fresh(cntk_bridge, "x")
    leaky = CNTKLib.LeakyReLU(CNTKLib.Negate(x), 0.5)
    (slope,) = [c for c in leaky.Constants() if np.asarray(c.Value()) == 0.5]
    clone = leaky.Clone(ParameterCloningMethod.Share, {slope: x})
    (x,) = clone.Arguments
    for function in (clone, Function.Load(clone.Save(), device), clone.CloneFlattened()):
        outputs = {function.Output: None}
        function.Evaluate({function.Arguments[0]: Value.CreateBatch([2], [3, -2], device)}, outputs, device)
        assert np.ravel(outputs[function.Output]).tolist() == [-9, 2]


def test_a_replacement_must_fit(device):
    top = network(cntk_bridge, device)
    with pytest.raises(ValueError, match=r"Times 'product'.*\[3\]"):
        top.Clone(
            ParameterCloningMethod.Share,
            {by_name(top.Inputs)["x"]: Variable.InputVariable([3], DataType.Float)},
        )
    with pytest.raises(ValueError, match="Share, Clone or Freeze"):
        top.Clone(ParameterCloningMethod.Invalid)


def test_flattening_a_block_at_the_root(same_as_cntk):
    def scenario(api, device):
        flat = api.CNTKLib.ElementDivide(fresh(api, "x"), fresh(api, "y")).CloneFlattened()
        return described(flat), outputs_of(api, flat, device)

    same_as_cntk(scenario)


def test_placeholders(same_as_cntk):
    def scenario(api, device):
        lib = api.CNTKLib
        first, second = lib.PlaceholderVariable("first"), lib.PlaceholderVariable("second")
        w = api.Parameter([3, -1], api.DataType.Float, lib.GlorotUniformInitializer(), device, "w")
        top = lib.Times(w, lib.ElementDivide(first, lib.Exp(second)), "top")
        steps = [top.Output.Shape, [x.Name for x in top.Placeholders()]]
        steps.append(throws(lambda: top.ReplacePlaceholder(fresh(api, "x"))))
        same = top.ReplacePlaceholders({first: fresh(api, "x")})
        steps += [same.Uid == top.Uid, [x.Name for x in top.Placeholders()]]
        top.ReplacePlaceholder(fresh(api, "y"))
        steps.append(throws(lambda: top.ReplacePlaceholders({first: fresh(api, "z")})))
        return steps, described(top), outputs_of(api, top, device)

    same_as_cntk(scenario)


def test_a_clone_has_placeholders_of_its_own(same_as_cntk):
    def scenario(api, device):
        lib = api.CNTKLib
        layer = lib.Times(parameter(api, device, [2, 2], 1, "w"), lib.PlaceholderVariable("p"))
        inner = layer.Clone(api.ParameterCloningMethod.Share, {}).ReplacePlaceholder(fresh(api, "x"))
        outer = layer.Clone(api.ParameterCloningMethod.Share, {layer.Placeholders()[0]: inner.Output})
        return len(layer.Placeholders()), described(outer), outputs_of(api, outer, device)

    same_as_cntk(scenario)


def test_a_replacement_that_does_not_fit_leaves_the_placeholder(device):
    hole = CNTKLib.PlaceholderVariable()
    top = CNTKLib.Times(parameter(cntk_bridge, device, [2, 2]), CNTKLib.Negate(hole))
    with pytest.raises(ValueError, match="Times"):
        top.ReplacePlaceholder(Variable.InputVariable([3], DataType.Float))
    assert top.Placeholders() == [hole]
    assert top.ReplacePlaceholder(fresh(cntk_bridge, "x")).Output.Shape == (2,)
