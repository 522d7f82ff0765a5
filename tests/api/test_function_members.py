import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, DictionaryValue, Function, SizeT, Variable
from tests.support.graphs import described, outputs_of
from tests.support.scenarios import parameter, throws


def ratio(api, device):
    lib = api.CNTKLib
    x = api.Variable.InputVariable([2], api.DataType.Float, "x")
    left, right = lib.Negate(x, "twin"), lib.Times(parameter(api, device, [2, 2], 1, "w"), x, "twin")
    block = lib.ElementDivide(left, right)
    block.RootFunction.SetName("ratio")
    return lib.Plus(block, lib.Log(right, "twin"), "top")


def test_finding(same_as_cntk):
    def scenario(api, device):
        top = ratio(api, device)
        found = [
            [x.OpName for x in top.FindAllWithName(name, nested)]
            for name in ("twin", "top", "ratio", "x", "")
            for nested in (False, True)
        ]
        return (
            found,
            top.FindByName("absent"),
            top.FindByName("ratio").IsBlock,
            throws(lambda: top.FindByName("twin")),
        )

    same_as_cntk(scenario)


def test_blocks(same_as_cntk):
    def scenario(api, device):
        top = ratio(api, device)
        block = top.FindByName("ratio")
        pairs = [
            (inner.Kind, inner.Shape, outer.Owner.OpName) for inner, outer in block.BlockArgumentsMapping()
        ]
        refusals = [throws(x.BlockRoot) for x in (top, top.RootFunction)]
        return pairs, block.BlockRoot().OpName, block.BlockRoot().IsPrimitive, refusals

    same_as_cntk(scenario)


def test_naming(same_as_cntk):
    def scenario(api, device):
        f = api.CNTKLib.Negate(api.Variable.InputVariable([2], api.DataType.Float))
        f.SetName("whole")
        names = [f.Name, f.RootFunction.Name, f.Output.Name, f.FindByName("whole")]
        f.RootFunction.SetName("root")
        return names, f.Name, f.FindByName("root").Name, f.Output.Name, throws(lambda: f.SetName("again"))

    same_as_cntk(scenario)


def test_combining_with_repeats(same_as_cntk):
    def scenario(api, device):
        top = ratio(api, device)
        both = api.Function.Combine([top, top.Arguments[0], top], "all")
        return described(both), described(both.Clone(api.ParameterCloningMethod.Clone, {}))

    same_as_cntk(scenario)


def test_attributes_and_versions(same_as_cntk):
    def scenario(api, device):
        top = ratio(api, device)
        times = top.FindAllWithName("twin")[1]
        hot = api.CNTKLib.OneHotOp(top, 3, False, api.Axis(1)).RootFunction
        found = [dict(sorted(x.Attributes().items())) for x in (top, times, hot)]
        return found, top.CurrentVersion, times.CurrentVersion, api.Function.MaxNumOutputs

    same_as_cntk(scenario)


def test_attributes_are_a_typed_copy(device):
    times = ratio(cntk_bridge, device).FindAllWithName("twin")[1]
    assert [type(x) for _, x in sorted(times.Attributes().items())] == [int, SizeT]
    times.Attributes()["outputRank"] = 5
    assert times.Attributes()["outputRank"] == 1


def test_custom_attributes_are_cloned_and_saved(device):
    top = ratio(cntk_bridge, device)
    for name in ("top", "ratio"):
        top.FindByName(name).GetCustomAttributes().Add("tag", DictionaryValue(name))
    copies = [top.Clone(), Function.Load(top.Save(), device)]
    top.RootFunction.ResetCustomAttributes()
    assert top.RootFunction.GetCustomAttributes() == {} == top.GetCustomAttributes()
    for copy in copies:
        assert [copy.FindByName(x).GetCustomAttributes()["tag"] for x in ("top", "ratio")] == ["top", "ratio"]


def test_combine_needs_an_operand():
    with pytest.raises(ValueError, match="at least one"):
        Function.Combine([])


def test_a_graph_5000_deep_trains_clones_and_saves(device):
    x = Variable.InputVariable([2], DataType.Float, "x")
    w = cntk_bridge.Parameter([2], DataType.Float, 0.0, device, "w")
    top = CNTKLib.Minus(x, w)
    for _ in range(5000):
        top = CNTKLib.Negate(top)
    loss = CNTKLib.Square(top)
    learner = CNTKLib.SGDLearner([w], cntk_bridge.TrainingParameterScheduleDouble(0.5, 1))
    batch = {x: cntk_bridge.Value.CreateBatch([2], [3, 4], device)}
    CNTKLib.CreateTrainer(top, loss, [learner]).TrainMinibatch(batch, False, device)
    assert w.Value().__array__().tolist() == [3, 4]
    copy = Function.Load(top.Clone(cntk_bridge.ParameterCloningMethod.Freeze).Save(), device)
    assert len(copy.FindAllWithName("")) == 5001
    assert (
        outputs_of(cntk_bridge, copy, device)[0] == outputs_of(cntk_bridge, CNTKLib.Minus(x, w), device)[0]
    ).all()
