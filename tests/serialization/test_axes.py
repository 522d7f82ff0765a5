import numpy as np

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DataType, DeviceDescriptor, Variable
from tests.support.graphs import outputs_of
from tests.support.scenarios import parameter


def test_the_kinds_of_dynamic_axis(same_as_cntk):
    def scenario(api, device):
        axes = api.Axis(""), api.Axis("items", False), api.Axis.DefaultBatchAxis(), api.Axis(0)
        return [(x.IsBatchAxis(), x.IsSequenceAxis(), x.IsOrdered) for x in axes]

    same_as_cntk(scenario)


def test_unique_names_are_numbered_from_one():
    Axis("turn2")
    assert [Axis.NewUniqueDynamicAxis("turn").Name for _ in range(3)] == ["turn", "turn1", "turn3"]


def test_a_sequence_axis_without_a_name_goes_both_ways(same_as_cntk):
    def scenario(api, device):
        cpu = DeviceDescriptor.CPUDevice
        x = Variable.InputVariable([2], DataType.Float, "x", [Axis(""), Axis.DefaultBatchAxis()])
        ours = CNTKLib.PastValue(CNTKLib.Times(parameter(cntk_bridge, cpu, [2, 2]), x))
        theirs = api.Function.Load(ours.Save(), device)
        again = cntk_bridge.Function.Load(theirs.Save(), cpu)
        axes = [[(a.Name, a.IsOrdered) for a in f.Output.DynamicAxes] for f in (theirs, again)]
        np.testing.assert_array_equal(*(outputs_of(cntk_bridge, f, cpu) for f in (ours, again)))
        return axes, outputs_of(api, theirs, device)

    same_as_cntk(scenario)
