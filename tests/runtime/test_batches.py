import numpy as np

from cntk_bridge import Axis, CNTKLib, DataType, NDShape, Value
from tests.support.formulas import cases, fixed, scenario_of
from tests.support.scenarios import STATIC, Operand, evaluate

FREE = NDShape.FreeDimension


def folded(c, x, *sample):
    """As Keras's TimeDistributed: the last axis of each sample goes into the batch."""
    return c.ToBatch(c.Reshape(c.UnpackBatch(x, ""), [*sample, FREE]))


unfolded = folded


def running_sum(c, x):
    before = c.PlaceholderVariable(x.Output.Shape, x.Output.DynamicAxes)
    total = c.Plus(x, c.PastValue(before))
    total.ReplacePlaceholders({before: total.Output})
    return total


@cases(
    folded=(lambda c, x: c.Tanh(folded(c, x, 3)), fixed([3, 2])),
    gathered=(lambda c, x: c.Softmax(folded(c, x, 6)), fixed([2])),
    there_and_back=(
        lambda c, x, w: unfolded(c, c.Sigmoid(c.Times(w, folded(c, x, 3))), 4, 2),
        [3, 2],
        Operand([4, 3], STATIC),
    ),
    beside_the_input=(lambda c, x: c.ElementTimes(x, unfolded(c, c.Sin(folded(c, x, 3)), 3, 2)), [3, 2]),
    two_folds=(
        lambda c, x, y: c.ElementTimes(folded(c, x, 3), folded(c, y, 3)),
        fixed([3, 2]),
        fixed([3, 2]),
    ),
    twice=(lambda c, x: unfolded(c, c.Cos(folded(c, c.Sin(folded(c, x, 2, 3)), 2)), 2, 3, 2), [2, 3, 2]),
    mean=(lambda c, x: c.ReduceMean(folded(c, x, 3), c.DefaultBatchAxis), fixed([3, 2])),
    sequences=(
        lambda c, x: unfolded(c, c.SequenceLast(running_sum(c, c.ToSequence(folded(c, x, 2, 3), "t"))), 2, 2),
        [2, 3, 2],
    ),
)
def test_a_batch_of_another_length(same_as_cntk, case):
    same_as_cntk(scenario_of(*case))


def test_the_length_follows_the_input(device):
    x = CNTKLib.InputVariable([3, 2], DataType.Float, "x", [Axis.DefaultBatchAxis()])
    sums = CNTKLib.ReduceSum(folded(CNTKLib, x, 3), Axis(0))
    for samples in (2, 1, 5, 2):
        data = np.arange(6 * samples, dtype="f")
        found = evaluate(sums, {x: Value.CreateBatch([3, 2], data, device)}, device)
        assert np.ravel(found).tolist() == data.reshape(-1, 3).sum(1).tolist()
