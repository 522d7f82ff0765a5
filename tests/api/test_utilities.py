import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DataType, NDShape, Parameter, TraceLevel, Utils, Variable, VariableKind
from tests.support.graphs import outputs_of
from tests.support.scenarios import view


def facts(x):
    axes = [axis.Name for axis in x.DynamicAxes]
    return x.Name, x.Kind, x.Shape, x.DataType, axes, x.IsSparse, x.NeedsGradient, x.IsInitialized()


def test_making_variables(same_as_cntk):
    def scenario(api, device):
        lib, double, batch = api.CNTKLib, api.DataType.Double, [api.Axis.DefaultBatchAxis()]
        made = [
            lib.InputVariable([2], double),
            lib.InputVariable([2], double, batch),
            lib.InputVariable([2], double, "x"),
            lib.InputVariable([2], double, True),
            lib.InputVariable([2], True, double),
            lib.InputVariable([2], True, double, "x", batch),
            lib.InputVariable([2], True, double, True, "x", []),
            lib.PlaceholderVariable(),
            lib.PlaceholderVariable("p"),
            lib.PlaceholderVariable([2]),
            lib.PlaceholderVariable([2], batch),
            lib.PlaceholderVariable([2], "p", batch),
            lib.PlaceholderVariable([2], double, "p"),
            api.Variable.PlaceholderVariable([2, 3], batch),
            lib.OutputVariable([2], double, batch),
            lib.OutputVariable([2], double, batch, "o"),
            lib.OutputVariable([2], double, batch, False, "o"),
        ]
        return [*map(facts, made)]

    same_as_cntk(scenario)


def test_arguments_out_of_order_are_refused():
    with pytest.raises(TypeError, match=r"InputVariable takes \(shape, .*'x' does not fit"):
        CNTKLib.InputVariable([2], DataType.Float, [], "x")


def test_names_and_sizes(same_as_cntk):
    def scenario(api, device):
        lib, types = api.CNTKLib, [api.DataType[x] for x in ("Float", "Double", "Float16", "Int8", "Int16")]
        return (
            [(lib.DataTypeName(x), lib.DataTypeSize(x)) for x in types],
            [lib.VariableKindName(x) for x in api.VariableKind],
            [lib.DeviceKindName(x) for x in api.DeviceKind],
            [lib.IsSparseStorageFormat(x) for x in api.StorageFormat],
            lib.GetTraceLevel(),
        )

    same_as_cntk(scenario)


def test_the_full_constructor(device):
    value = view(cntk_bridge, device, [2], [3, 4])
    w = Variable([2], VariableKind.Parameter, DataType.Float, value, True, [], False, "w", "weights")
    x = Variable(
        [2], VariableKind.Input, DataType.Float, None, False, [Axis.DefaultBatchAxis()], False, "x", "in"
    )
    assert isinstance(w, Parameter) and (w.Uid, x.Uid, x.IsInput) == ("weights", "in", True)
    product, plain = (
        outputs_of(cntk_bridge, f, device)[0] for f in (CNTKLib.ElementTimes(w, x), CNTKLib.Alias(x))
    )
    np.testing.assert_allclose(product, plain * np.tile([3, 4], 3), rtol=1e-6)
    for shape, kind, given, axes in [
        ([3], VariableKind.Parameter, value, []),
        ([2], VariableKind.Constant, None, []),
        ([2], VariableKind.Input, value, []),
        ([2], VariableKind.Constant, value, x.DynamicAxes),
    ]:
        with pytest.raises(ValueError, match=kind.name):
            Variable(shape, kind, DataType.Float, given, False, axes, False, "", "")


def test_a_variable_that_stands_for_nothing():
    assert not Variable().IsInitialized()
    with pytest.raises(ValueError, match="stands for nothing"):
        CNTKLib.Negate(Variable())


def test_an_output_without_a_function_cannot_run(device):
    with pytest.raises(ValueError, match="no Function computes"):
        CNTKLib.Negate(CNTKLib.OutputVariable([2], DataType.Float, [])).Save()


def test_the_time_stamp_follows_the_value(device):
    w = Parameter([2], DataType.Float, 0.0, device)
    stamps = [w.CurrentValueTimeStamp, w.CurrentValueTimeStamp]
    w.Value().SetValue(1)
    stamps.append(w.CurrentValueTimeStamp)
    w.RecordValueUpdate()
    assert [*stamps, w.CurrentValueTimeStamp] == [1, 1, 2, 3]
    with pytest.raises(ValueError, match="no value of its own"):
        _ = Variable.InputVariable([2], DataType.Float).CurrentValueTimeStamp


def test_equality(device):
    f = CNTKLib.Negate(x := Variable.InputVariable([2], DataType.Float))
    same = [(NDShape([2, 3]), [2, 3]), (Axis(1), Axis(1)), (device, device), (f, f.Output)]
    different = [(NDShape([2]), NDShape([2, 1])), (Axis(1), Axis("1")), (x, f.Output)]
    assert [CNTKLib.AreEqual(*pair) for pair in same + different] == [True] * 4 + [False] * 3
    assert [CNTKLib.AreNotEqual(*pair) for pair in same + different] == [False] * 4 + [True] * 3


def test_settings():
    threads = Utils.GetMaxNumCPUThreads()
    try:
        Utils.SetMaxNumCPUThreads(1)
        Utils.SetMaxNumCPUThreads(0)
        Utils.SetTraceLevel(TraceLevel.Info)
        assert (CNTKLib.GetMaxNumCPUThreads(), CNTKLib.GetTraceLevel()) == (1, TraceLevel.Info)
    finally:
        CNTKLib.SetMaxNumCPUThreads(threads)
        CNTKLib.SetTraceLevel(TraceLevel.Warning)
    with pytest.raises(ValueError, match="cannot be -1"):
        Utils.SetMaxNumCPUThreads(-1)
