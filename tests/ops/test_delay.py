import pytest

from cntk_bridge import CNTKLib, Constant, DataType, DeviceDescriptor, Value, Variable
from tests.support.scenarios import STATIC, Operand, evaluate_all
from tests.support.sequences import of_a_sequence


@pytest.mark.parametrize(("shape", "state"), [([1], [2]), ([2], [2, 1]), ([2], [1, 3])], ids=str)
@pytest.mark.parametrize("delay", ["PastValue", "FutureValue"])
def test_the_operand_broadcasts_to_the_initial_state(same_as_cntk, delay, shape, state):
    def build(api, x, initial):
        return getattr(api.CNTKLib, delay)(x, initial)

    same_as_cntk(of_a_sequence(build, shape, Operand(state, STATIC)))


def test_an_offset_of_zero_gives_the_operand(same_as_cntk):
    def scenario(api, device):
        x = api.Variable.InputVariable([1], DataType.Float)
        data = {x: api.Value.CreateBatchOfSequences([1], [[1.0, 2.0, 3.0], [4.0]], device)}
        return [evaluate_all(f(x, 0), data, device) for f in (api.CNTKLib.PastValue, api.CNTKLib.FutureValue)]

    same_as_cntk(scenario)


def test_a_loop_needs_a_sequence():
    one = Constant([1], DataType.Float, 1.0)
    count = CNTKLib.Plus(one, CNTKLib.PlaceholderVariable([1], DataType.Float, ""))
    count.ReplacePlaceholder(CNTKLib.PastValue(count))
    with pytest.raises(ValueError, match="no sequence enters the loop"):
        evaluate_all(count, {}, DeviceDescriptor.CPUDevice)


def test_a_loop_needs_an_offset():
    x, before = Variable.InputVariable([1], DataType.Float), CNTKLib.PlaceholderVariable()
    total = CNTKLib.Plus(x, before)
    total.ReplacePlaceholder(CNTKLib.PastValue(total, 0))
    device = DeviceDescriptor.CPUDevice
    with pytest.raises(ValueError, match="a loop needs an offset of at least 1"):
        evaluate_all(total, {x: Value.CreateSequence([1], [1, 2], device)}, device)
